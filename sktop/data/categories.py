"""Columns of categories, which become codes."""

import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sktop.data.frames import Column, fold, is_blank, unsupported_type
from sktop.data.numbers import NUMBERS
from sktop.data.parsing import mostly
from sktop.typing import Floats, Indices, Mask

MAX_CATEGORIES = 100_000
UNSEEN = -1
# A saved model must not name individuals, so it holds only values that so many rows share. Where
# there are many groups, each is taken for an individual, and groups are counted in place of rows.
_MIN_COUNT = 3
_MANY_GROUPS = 50
# A column of more than a few values, most of whose rows hold rare ones, is of identifiers or free
# text. Only its placeholders and stock phrases are kept.
_FEW_VALUES = 50
_MIN_COUNT_AMONG_IDS = 10
_FLOATS = (float, np.floating)
_NAMEABLE = (str, bytes, *NUMBERS)
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+")
_MISSING = ("", "nan", "None", "<NA>")  # as str() writes a missing value
_NUMBER = re.compile(r"[-+]?(\d{1,40}(\.\d*)?|\.\d+)(e[-+]?\d{1,3})?")
_INTERVAL = re.compile(r"([(\[])([^,]+), ?([^,]+)([)\]])")


def count_individuals(codes: Indices, n_values: int, groups: Indices | None) -> NDArray[np.intp]:
    """Return in how many rows each code occurs, or in how many groups if there are many."""
    if groups is not None and np.count_nonzero(np.bincount(groups)) >= _MANY_GROUPS:
        pairs = np.unique(groups.astype(np.int64) * (n_values + 1) + codes + 1)
        codes = pairs % (n_values + 1) - 1
    return np.bincount(codes + 1, minlength=n_values + 1)[1:]


def is_storable(codes: Indices, n_values: int, groups: Indices | None) -> Mask:
    """Return whether each value is common enough to be saved, given each row's code or -1."""
    return count_individuals(codes, n_values, groups) >= _MIN_COUNT


def spell(value: Any) -> str:
    """Return a category's name. 3 and 3.0 are one: a missing value turns one into the other."""
    if isinstance(value, _FLOATS):
        return str(int(value) if float(value).is_integer() else float(value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _spell_number(text: str) -> str:
    """Give a number one spelling: whole ones exactly, others as float32 holds them."""
    if not _NUMBER.fullmatch(text) or not abs(value := float(text)) < 1e38:
        return text
    if text.lstrip("+-").isdecimal():
        return str(int(text))
    return str(int(value)) if value.is_integer() else str(np.float32(value))


def _spell_interval(text: str) -> str:
    """Give an interval one spelling: pandas writes its ends as integers or as floats."""
    interval = _INTERVAL.fullmatch(text)
    return (
        f"{interval[1]}{_spell_number(interval[2])},{_spell_number(interval[3])}{interval[4]}"
        if interval
        else text
    )


# Each of the following keys takes more spellings for one than the key before it does.
def _tidy_key(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split())


def _caseless_key(text: str) -> str:
    return _tidy_key(text).casefold()


def _loose_key(text: str) -> str:
    is_word = text.isascii() and text[:1].isalpha()  # most are, and need less work
    text = fold(text if is_word else _spell_interval(_spell_number(_caseless_key(text))))
    return {"true": "1", "false": "0"}.get(text, text)


def _float32_key(text: str) -> str:
    text = _loose_key(text)
    is_number = _NUMBER.fullmatch(text) and abs(float(text)) < 1e38
    return str(np.float32(text)) if is_number else text


@dataclass
class Categories:
    """Text and categoricals. A value's code is its position in `names`, or `UNSEEN`.

    A value that is spelt otherwise than in fit is matched where only one category fits it.

    Attributes
    ----------
    names : list of str
        The sorted categories.
    aliases : list of str
        Their other spellings that fit saw often enough to store, for the ONNX file.
    """

    names: list[str]
    aliases: list[str] = field(default_factory=list)

    @classmethod
    def learn(cls, column: Column, training: Indices, groups: Indices | None) -> Self:
        """Keep the values that are common enough in the training rows to be stored."""
        for kind in column.types:
            if kind is np.timedelta64 or not (column.is_category or issubclass(kind, _NAMEABLE)):
                raise unsupported_type(column.name, kind)
        n_values, codes = len(column.values), column.codes[training]
        if n_values > _FEW_VALUES and mostly(column, lambda cell: _EMAIL.fullmatch(str(cell))):
            return cls([])
        counts = count_individuals(codes, n_values, None if groups is None else groups[training])
        counts *= column.is_present
        n_rows = column.counts(training)
        are_ids = n_values > _FEW_VALUES and n_rows[counts < _MIN_COUNT].sum() > n_rows.sum() / 2
        least = _MIN_COUNT_AMONG_IDS if are_ids else _MIN_COUNT
        commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= least)]
        spelt = sorted(zip(-counts[commonest], map(spell, column.values[commonest]), strict=True))
        # Of spellings that differ only in spaces or in Unicode form, the commonest is the name.
        names = {_tidy_key(name): name for _, name in reversed(spelt[:MAX_CATEGORIES])}
        self = cls(sorted(names.values()))
        is_common = count_individuals(column.codes, n_values, groups) >= least
        others = set(map(spell, column.values[is_common])).difference(names.values())
        self.aliases = sorted(name for name in others if self._match(name, column) >= 0)
        return self

    def encode(self, column: Column) -> Floats:
        """Return each row's code."""
        if not column.is_category:
            for kind in column.types:
                if not issubclass(kind, _NAMEABLE) and kind.__name__ != "Interval":
                    raise self._wrong_type(column, kind)
        if not self.names:
            return column.per_row(np.where(column.is_present, UNSEEN, np.nan))
        known = self._index(str)
        names = self._spell(column)
        codes = [known[x] if x in known else self._match(x, column) for x in names]
        if UNSEEN in codes and column.holds(NUMBERS):
            self._check_numbers(column.values[codes.index(UNSEEN)], column)
        return column.per_row(codes)

    def _check_numbers(self, unseen: Any, column: Column) -> None:
        """Raise if numbers are unseen only because the column has changed its dtype."""
        # Zeros alone stand in for missing values, as in the row with which MAPIE probes a model.
        if self._holds_words and any(column.values):
            raise ValueError(
                f"Column {column.name!r} held categories such as {self.names[0]!r} in fit, but now "
                f"holds numbers such as {unseen} that match none. Give it the dtype that it had."
            )
        if self._holds_long_ids and any(
            isinstance(x, _FLOATS) and abs(float(x)) >= 2**53 for x in column.values
        ):
            raise ValueError(
                f"Column {column.name!r} held long whole numbers as categories in fit, but now "
                "holds floats, which have lost their last digits. One missing value makes pandas "
                "do that. Read the column as text or as 'Int64'."
            )

    def spellings(self) -> dict[str, float]:
        """Return the codes of the likeliest spellings, for a reader that can only look text up."""
        likely = [x for name in self.names for x in (name.upper(), name.lower())] + self.aliases
        likely += [f"{name}.0" for name in self.names if name.lstrip("-").isdecimal()]
        codes = self.encode(Column(None, np.array(likely, dtype=object), np.arange(len(likely))))
        return {
            **dict(zip(likely, codes.tolist(), strict=True)),
            **dict.fromkeys(_MISSING, math.nan),
            **self._index(str),
        }

    def _spell(self, column: Column) -> list[str]:
        return column.values.tolist() if column.types == {str} else list(map(spell, column.values))

    def _match(self, name: str, column: Column) -> float:
        if is_blank(name):
            return math.nan
        # Only float32 may stand for a whole number near it: neighbouring ids are different ids.
        loosest = _float32_key if column.values.dtype == np.float32 else _loose_key
        if loosest(name) not in self._index(loosest):
            return UNSEEN
        for key in (_tidy_key, _caseless_key, _loose_key, loosest):
            if (code := self._index(key).get(key(name))) is not None:
                return code
        return UNSEEN

    def _index(self, key: Callable[[str], str]) -> dict[str, int]:
        """Return the code of each key; one that several categories share stands for none."""
        if key not in self._indices:
            index: dict[str, int] = {}
            for code, name in enumerate(map(key, self.names)):
                index[name] = UNSEEN if name in index else code
            self._indices[key] = index
        return self._indices[key]

    @cached_property
    def _indices(self) -> dict[Callable[[str], str], dict[str, int]]:
        return {}

    @cached_property
    def _holds_words(self) -> bool:
        return bool(self.names) and not any(_NUMBER.fullmatch(_loose_key(x)) for x in self.names)

    @cached_property
    def _holds_long_ids(self) -> bool:
        digits = (name.lstrip("-") for name in self.names if len(name) < 40)
        return any(x.isdecimal() and int(x) != float(x) for x in digits)

    def _wrong_type(self, column: Column, kind: type) -> Exception:
        if column.values.dtype.kind != "M" and not hasattr(kind, "year"):
            return unsupported_type(column.name, kind)
        return ValueError(
            f"Column {column.name!r} held categories in fit, but now holds dates. Pass it as text, "
            "as in fit, or fit again on the dates."
        )


class ExactCategories(Categories):
    """Categories that match by one exact spelling only. Only loaded models have them."""

    def _spell(self, column: Column) -> list[str]:
        if column.holds(NUMBERS) and not column.is_category:
            return [spell(float(value)) for value in column.values]
        return [str(x) if isinstance(x, bytes) else spell(x) for x in column.values]

    def _match(self, name: str, column: Column) -> float:
        return (
            UNSEEN
            if column.holds(str)
            else self._index(_spell_interval).get(_spell_interval(name), UNSEEN)
        )
