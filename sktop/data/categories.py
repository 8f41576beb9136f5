"""Columns of categories, which become codes."""

import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from sktop.data.column import NUMBERS, Column, fold
from sktop.data.kind import Content, Graph, Kind, TrainingRows
from sktop.data.missing import MISSING_IN_ONNX, is_blank
from sktop.data.privacy import MIN_COUNT, PERSONAL_VALUE, count_individuals, is_storable
from sktop.typing import Array, Floats

MAX_CATEGORIES = 100_000
UNSEEN = -1
_FEW_VALUES = 50  # so few name nobody, even if they are emails
_NAMEABLE = (str, bytes, *NUMBERS)
_NUMBER = re.compile(r"[-+]?(\d{1,40}(\.\d*)?|\.\d+)(e[-+]?\d{1,3})?")
_INTERVAL = re.compile(r"([(\[])([^,]+), ?([^,]+)([)\]])")


def _spell_number(text: str) -> str:
    """Give a number one spelling: whole ones exactly, others as float32 holds them."""
    if not _NUMBER.fullmatch(text) or not abs(value := float(text)) < 1e38:
        return text
    if text.lstrip("+-").isdecimal():
        return str(int(text))
    return str(int(value)) if value.is_integer() else str(np.float32(value))


def spell_interval(text: str) -> str:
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


def caseless_key(text: str) -> str:
    return _tidy_key(text).casefold()


def _loose_key(text: str) -> str:
    is_word = text.isascii() and text[:1].isalpha()  # most are, and need less work
    text = fold(text if is_word else spell_interval(_spell_number(caseless_key(text))))
    return {"true": "1", "false": "0"}.get(text, text)


def _float32_key(text: str) -> str:
    text = _loose_key(text)
    is_number = _NUMBER.fullmatch(text) and abs(float(text)) < 1e38
    return str(np.float32(text)) if is_number else text


@dataclass
class Categories(Kind):
    """Text and categoricals. A value's code is its position in `names`, or `UNSEEN`.

    A value that is spelt otherwise than in fit is matched where only one category fits it.

    Attributes
    ----------
    names : list of str
        The sorted categories.
    aliases : list of str
        Their other spellings that fit saw often enough to store, for the ONNX file.
    """

    tag, name, takes_strings = "categories", "category", True

    names: list[str]
    aliases: list[str] = field(default_factory=list)

    @classmethod
    def learn(
        cls,
        column: Column,
        training: TrainingRows,
        key: Callable[[str], str] = _tidy_key,
        *,
        declared: bool = False,
    ) -> Self:
        """Keep the values that are common enough in the training rows to be stored.

        Of spellings that have the same `key`, the commonest is the name. Values that look personal
        are left out, unless the user has `declared` them to be categories, or their dtype does.
        """
        _check_types(column)
        n_values, texts = len(column.values), column.texts
        counts = count_individuals(column.codes[training.rows], n_values, training.groups)
        common = np.flatnonzero(column.is_present & (counts >= MIN_COUNT)).tolist()
        if n_values > _FEW_VALUES and not (declared or column.is_category):
            common = [i for i in common if not PERSONAL_VALUE.search(texts[i])]
        ranked = sorted((-counts[i], texts[i]) for i in common)[:MAX_CATEGORIES]
        names = {key(name): name for _, name in reversed(ranked)}
        self = cls(sorted(names.values()))
        is_common = is_storable(column.codes, n_values, training.all_groups)
        others = {texts[i] for i in np.flatnonzero(is_common)}.difference(self.names)
        self.aliases = sorted(name for name in others if self._match(name, column) >= 0)
        return self

    @property
    def content(self) -> Content | None:
        return "codes"

    def encode(self, column: Column) -> Floats:
        """Return each row's code."""
        _check_types(column)
        if not self.names:
            return column.per_row(np.where(column.is_present, UNSEEN, np.nan))
        known = self._index(str)
        codes = [known[x] if x in known else self._match(x, column) for x in self._spell(column)]
        if UNSEEN in codes and column.holds(NUMBERS):
            self._check_numbers(column.values[codes.index(UNSEEN)], column)
        return column.per_row(codes)

    def _check_numbers(self, unseen: object, column: Column) -> None:
        """Raise if numbers are unseen only because the column has changed its dtype."""
        # Zeros alone stand in for missing values, as in the row with which MAPIE probes a model.
        if self._holds_words and any(column.values):
            raise ValueError(
                f"Column {column.name!r} held categories such as {self.names[0]!r} in fit, but now "
                f"holds numbers such as {unseen} that match none. Give it the dtype that it had."
            )
        if self._holds_long_ids and any(
            isinstance(x, float | np.floating) and abs(float(x)) >= 2**53 for x in column.values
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
        codes = self.encode(Column.of(None, likely))
        return {
            **dict(zip(likely, codes.tolist(), strict=True)),
            **dict.fromkeys(MISSING_IN_ONNX, math.nan),
            **self._index(str),
        }

    def identify(self, values: Array) -> Floats:
        codes = Categories.encode(self, Column.of(None, values))
        return np.where(codes >= 0, codes, np.nan)

    def detail(self) -> str:
        noun = "category" if len(self.names) == 1 else "categories"
        return f"{len(self.names):,} {noun}" if self.names else "no value repeats enough"

    def is_usable(self) -> bool:
        return bool(self.names)

    def to_onnx(self, graph: Graph, name: str) -> str | None:
        return graph.look_up(graph.input(name, object), self.spellings(), UNSEEN)

    def _spell(self, column: Column) -> list[str]:
        return column.texts

    def _match(self, name: str, column: Column) -> float:
        if is_blank(name):
            return math.nan
        # Only float32 may stand for a whole number near it: neighbouring ids are different ids.
        loosest = _float32_key if column.values.dtype == np.float32 else _loose_key
        if loosest(name) not in self._index(loosest):
            return UNSEEN
        for key in (_tidy_key, caseless_key, _loose_key, loosest):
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


def _check_types(column: Column) -> None:
    """Raise unless the values have names. In a categorical dtype, all have."""
    for found in column.types:
        has_name = issubclass(found, _NAMEABLE) or found.__name__ == "Interval"
        if found is np.timedelta64 or not (has_name or column.is_category):
            raise column.unsupported(found)
