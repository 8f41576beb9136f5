"""One raw column, whatever library it came from, and how its values are spelt."""

import re
import unicodedata
from dataclasses import dataclass, replace
from datetime import time, timedelta
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sktop.data.missing import is_blank, is_missing
from sktop.typing import Array, Floats, Indices, Label, Mask

NUMBERS = (Real, Decimal, np.bool_)
_IGNORED = re.compile(r"[\s\0\u0300-\u036f\u200b\ufeff]")  # spaces, and accents once decomposed
_PLAIN_MARKS = str.maketrans("‘’“”‐–—−", "''\"\"----")


@dataclass
class Column:
    """A column as its values, and each row's position among them (-1 where it is missing).

    Values are distinct, so that each text is parsed once; only datetime64 and values without a
    hash, such as lists, may repeat. `is_category` says that the dtype is categorical. With a
    `zone`, the values are datetime64 in UTC.
    """

    name: Label
    values: Array
    codes: Indices
    is_category: bool = False
    zone: str | None = None

    @classmethod
    def of(cls, name: Label, cells: Array | list[Label]) -> Self:
        """Factorize one cell for each row."""
        if isinstance(cells, np.ndarray):
            if cells.dtype.kind == "M":
                return cls(name, cells, np.arange(len(cells))).only(~np.isnat(cells))
            if cells.dtype.kind in "biufm":
                return cls(name, *np.unique(cells, return_inverse=True)).only(cells == cells)
            cells = cells.tolist()
        try:
            code_of = dict.fromkeys(cells, -1)
        except TypeError:
            is_filled = np.array([not is_missing(cell) for cell in cells])
            return cls(name, _objects(cells), np.arange(len(cells))).only(is_filled)
        values = [x for x in code_of if isinstance(x, str) or not is_missing(x)]
        code_of.update(zip(values, range(len(values)), strict=True))
        codes = np.fromiter(map(code_of.__getitem__, cells), np.int32, len(cells))
        return cls(name, _objects(values), codes)

    def only(self, is_kept: Mask) -> Self:
        """Return the column with all other rows missing, and without their values."""
        if is_kept.all():
            return self
        codes = np.where(is_kept, self.codes, -1)
        occurs = np.bincount(codes + 1, minlength=len(self.values) + 1)[1:] > 0
        new_codes = np.append(occurs.cumsum() - 1, -1)
        return replace(self, values=self.values[occurs], codes=new_codes[codes])

    @cached_property
    def types(self) -> set[type]:
        """The types of the values."""
        return set(map(type, self.values if self.values.dtype == object else self.values[:1]))

    def holds(self, types: type | tuple[type, ...]) -> bool:
        """Return whether every value is an instance of `types`."""
        return all(issubclass(found, types) for found in self.types)

    @cached_property
    def is_present(self) -> Mask:
        """Whether each value is more than blank text."""
        if self.values.dtype != object:
            return np.ones(len(self.values), dtype=bool)
        return np.array([not is_blank(value) for value in self.values], dtype=bool)

    @cached_property
    def texts(self) -> list[str]:
        """The values as strings."""
        return self.values.tolist() if self.types == {str} else list(map(spell, self.values))

    def counts(self, rows: Indices) -> Indices:
        """Return how often each value occurs in some rows. Blank text counts as missing."""
        counts = np.bincount(self.codes[rows] + 1, minlength=len(self.values) + 1)[1:]
        return counts * self.is_present

    def per_row(self, numbers: ArrayLike) -> Floats:
        """Return each row's number, given one for each value. A missing row gets NaN."""
        return np.append(np.asarray(numbers, dtype=np.float64), np.nan).take(self.codes)

    def unsupported(self, found: type) -> Exception:
        """Return the error for a type of value that this column cannot have."""
        if issubclass(found, time | timedelta | np.timedelta64):
            return ValueError(
                f"Column {self.name!r} holds durations or times of day. Convert it to a number, "
                "such as seconds with .dt.total_seconds(), or join a time with its date."
            )
        if found is np.datetime64 or hasattr(found, "year"):
            return ValueError(
                f"Column {self.name!r} holds dates, where numbers or strings are expected. Convert "
                "it to those, or fit on it as dates."
            )
        return TypeError(
            f"Column {self.name!r} holds a {found.__name__}, but each value of the X argument must "
            "be a string, a real number or a date, or all must be vectors. Convert it, or drop it."
        )


def _objects(values: list[Label]) -> Array:
    return np.fromiter(values, dtype=object, count=len(values))


def spell(value: Label) -> str:
    """Return a value as text. 3 and 3.0 are one: a missing value turns one into the other."""
    if isinstance(value, float | np.floating):
        return str(int(value) if float(value).is_integer() else float(value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def fold(text: str) -> str:
    """Return text without case, spaces, accents and a final stop, in plain quotes and dashes."""
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text).translate(_PLAIN_MARKS)
    return _IGNORED.sub("", text.casefold()).removesuffix(".")
