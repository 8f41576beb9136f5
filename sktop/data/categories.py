"""Columns of categories, which become codes."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sktop.data.checks import warn
from sktop.data.frames import Column, fold, is_blank, odd_value
from sktop.data.misread import warn_if_misread
from sktop.data.numbers import NUMBERS
from sktop.data.rows import Indices

MAX_CATEGORIES = 100_000
UNSEEN = -1
_MISSING = ("", "nan", "None", "<NA>")  # as str() writes a missing value
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?")
_INTERVAL = re.compile(r"([(\[])([^,]+), ?([^,]+)([)\]])")


def spell(value: Any) -> str:
    """Return a category's name. 3 and 3.0 are one: a missing value turns one into the other."""
    if isinstance(value, float | np.floating):
        return str(int(value) if float(value).is_integer() else float(value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split())


def _caseless(text: str) -> str:
    return _tidy(text).casefold()


def _number(text: str) -> str:
    """Give a number one spelling: whole ones exactly, others as float32 holds them."""
    if not _NUMBER.fullmatch(text) or not abs(value := float(text)) < 1e38:
        return text
    if text.lstrip("+-").isdecimal():
        return str(int(text))
    return str(int(value)) if value.is_integer() else str(np.float32(value))


def _band(text: str) -> str:
    """Give an interval one spelling: pandas writes its ends as integers or as floats."""
    band = _INTERVAL.fullmatch(text)
    return f"{band[1]}{_number(band[2])},{_number(band[3])}{band[4]}" if band else text


def _bare(text: str) -> str:
    text = fold(_band(_number(_caseless(text))))
    return {"true": "1", "false": "0"}.get(text, text)


def _rounded(text: str) -> str:
    text = _bare(text)
    is_number = _NUMBER.fullmatch(text) and abs(float(text)) < 1e38
    return str(np.float32(text)) if is_number else text


@dataclass
class Categories:
    """Text and categoricals. A value's code is its position in `names`, or -1.

    A value that is spelt otherwise than in fit is matched where only one category fits it.
    """

    names: list[str]

    @classmethod
    def learn(cls, column: Column, used: Indices) -> Self | None:
        """Keep the values that occur at least twice. Return None unless the values can be names."""
        if (
            not (column.is_category or column.holds((str, bytes, *NUMBERS)))
            or column.values.dtype.kind == "m"
        ):
            return None
        counts: Counter[str] = Counter()
        for value, count in zip(column.values, column.counts(used).tolist(), strict=True):
            if count:
                counts[spell(value)] += count
        warn_if_misread(column.name, counts, is_category=column.is_category)
        repeated = sorted(name for name, count in counts.items() if count > 1)
        return cls(sorted(sorted(repeated, key=counts.__getitem__, reverse=True)[:MAX_CATEGORIES]))

    def encode(self, column: Column) -> NDArray[np.float64]:
        """Return each row's code."""
        if not column.is_category:
            for kind in column.types:
                if not issubclass(kind, (str, bytes, *NUMBERS)) and kind.__name__ != "Interval":
                    raise self._wrong_type(column, kind)
        known = self._index(str)
        names = self._spell(column)
        codes = [known[x] if x in known else self._match(x, column) for x in names]
        if UNSEEN in codes and self._holds_words and column.holds(NUMBERS):
            warn(
                f"Column {column.name!r} held categories such as {self.names[0]!r} in fit, but now "
                f"holds numbers such as {names[codes.index(UNSEEN)]} that match none. They count "
                "as unseen. Read the column with the dtype that it had in fit."
            )
        return column.spread(codes)

    def spellings(self) -> dict[str, float]:
        """Return the codes of the likeliest spellings, for a reader that can only look text up."""
        likely = [x for name in self.names for x in (name.upper(), name.lower())]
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
        rounded = [_rounded] if column.values.dtype == np.float32 else []
        for key in (_tidy, _caseless, _bare, *rounded):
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
        return bool(self.names) and not any(_NUMBER.fullmatch(_bare(x)) for x in self.names)

    def _wrong_type(self, column: Column, kind: type) -> Exception:
        if column.values.dtype.kind != "M" and not hasattr(kind, "year"):
            return odd_value(column.name, kind)
        return ValueError(
            f"Column {column.name!r} held categories in fit, but now holds dates. Pass it as text, "
            "as in fit, or fit again on the dates."
        )


class ExactCategories(Categories):
    """The categories of a model saved in format 1, which knew each by one spelling."""

    def _spell(self, column: Column) -> list[str]:
        if column.holds(NUMBERS) and not column.is_category:
            return [spell(float(value)) for value in column.values]
        return [str(x) if isinstance(x, bytes) else spell(x) for x in column.values]

    def _match(self, name: str, column: Column) -> float:
        return UNSEEN if column.holds(str) else self._index(_band).get(_band(name), UNSEEN)
