"""Columns of numbers, also where text spells them."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from sktop.data.column import NUMBERS, Column
from sktop.data.kind import Graph, Kind
from sktop.data.parsing import HANDFUL, choose_reading, clean_cell, mostly
from sktop.typing import Array, Floats, Label

Amount = tuple[float, str, str]  # see _split_amount

_CURRENCY = re.compile(r"[A-Z]{0,2}\$|[€£¥₹]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR")
_AMOUNT = re.compile(
    rf"(?P<sign>[-+−(]?)(?P<prefix>{_CURRENCY.pattern})?\s?(?P<inner_sign>[-−(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'’\s]*\d)?\.?(?:[eE][-+]?\d+)?)"
    r"\s?(?P<suffix>[%$€£¥₹]|°?[^\W\d]{1,8}(?:/\w{1,3})?|°)?(?P<end>[-)]?)"
)
# Codes have leading zeros or more digits than a float holds, or letters as in V57, 12B and 2nd.
_DIGIT_CODE = re.compile(r"0\d+|\d{16,}")
_LETTER_CODE = re.compile(rf"(?!{_CURRENCY.pattern})[A-Z]+-?\d[\d.]*|\d+([A-JLN-Z]|st|nd|rd|th)")
_POINT, _COMMA = "with a decimal point", "with a decimal comma"
# Whole digits are in one piece, in groups of three, or in India's groups of two and three.
_DIGITS = {
    _POINT: re.compile(
        r"(\d*|[1-9]\d{0,2}(?:[,'’\s]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d*))?([eE].+)?"
    ),
    _COMMA: re.compile(r"(\d*|[1-9]\d{0,2}(?:[.'’\s]\d{3})+)(?:,(\d*))?([eE].+)?"),
}
_WORDS = {"true": 1.0, "false": 0.0, "inf": np.inf, "-inf": -np.inf}


@dataclass
class Numbers(Kind):
    """Numbers, booleans, and text that spells numbers.

    Attributes
    ----------
    decimal : str or None
        How decimals are written, if the text in fit showed it.
    unit : str
        The currency or unit beside the numbers in fit. It is dropped, so "12%" is 12.
    """

    tag, name = "numbers", "number"

    decimal: str | None = None
    unit: str = ""

    @classmethod
    def infer(cls, column: Column) -> Self | None:
        """Return the kind if the values are numbers, and raise if only nearly all of them are."""
        if column.is_category or column.values.dtype.kind in "mM":
            return None
        if _holds_numbers(column):
            return cls()
        if not mostly(column, _is_number):
            return None
        cells = [cell for cell in map(clean_cell, column.values) if cell is not None]
        texts = [cell for cell in cells if isinstance(cell, str)]
        digit_codes = list(filter(_DIGIT_CODE.fullmatch, texts))
        repeats = np.bincount(column.codes + 1)[1:].max() > 2
        if (
            (texts and len(cells) <= HANDFUL and repeats)
            or len(digit_codes) > len(cells) / 100
            or sum(1 for text in texts if _LETTER_CODE.fullmatch(text)) > 1
        ):
            return None
        if digit_codes:
            raise _not_numbers(column, f"{digit_codes[0]!r} looks like a code")
        try:
            return cls.learn(column)
        except ValueError:
            units = {unit for _, _, unit in map(_split_amount, texts) if unit.isalpha()}
            n_others = sum(not _is_number(cell) for cell in cells)
            if n_others > len(cells) / 10 or len(units) > 5:  # as in 12 Oak and 7 Elm
                return None
            raise

    @classmethod
    def learn(cls, column: Column) -> Self:
        """Find how a column of numbers is written, or raise at a cell that is none."""
        if _holds_numbers(column):
            return cls()
        _check_types(column)
        cells = list(map(clean_cell, column.values))
        amounts = list(map(_split_amount, cells))
        units = Counter(unit for _, _, unit in amounts if unit)
        unit = units.most_common(1)[0][0] if units else ""
        # Nobody who writes dollars or pounds in front means 1.2 by $1,200.
        is_english = any(str(cell).startswith(("$", "£")) for cell in cells)
        try:
            decimal, _ = _parse_amounts(cells, amounts, None, unit, point_first=is_english)
            if unit and not _CURRENCY.fullmatch(unit):
                _require_unit(cells, amounts, unit)
        except ValueError as error:
            raise _not_numbers(column, str(error)) from None
        return cls(decimal, unit)

    def encode(self, column: Column) -> Floats:
        """Return each row's number."""
        if _holds_numbers(column) and self.unit != "%":
            return column.per_row(column.values)
        _check_types(column)
        cells = list(map(clean_cell, column.values.tolist()))
        amounts = list(map(_split_amount, cells))
        try:
            if self.unit == "%":  # a bare 0.12 might be 12%
                _require_unit(cells, amounts, self.unit)
            has_commas = any("," in x for x in cells if isinstance(x, str))
            _, numbers = _parse_amounts(cells, amounts, self.decimal, self.unit, not has_commas)
        except ValueError as error:
            raise ValueError(
                f"Column {column.name!r} held numbers in fit, but {error}. Write it as in fit: see "
                "read_csv's decimal, thousands and na_values."
            ) from None
        return column.per_row(numbers)

    def identify(self, values: Array) -> Floats:
        return self.encode(Column.of(None, values))

    def detail(self) -> str:
        return ", ".join(filter(None, [self.decimal, self.unit and f"in {self.unit}"]))

    def to_onnx(self, graph: Graph, name: str) -> str:
        return graph.input(name, np.float64)


def _not_numbers(column: Column, cause: str) -> ValueError:
    return ValueError(
        f"Column {column.name!r} is read as numbers, but {cause}. Convert it, with NaN for "
        "missing values (see read_csv's decimal, thousands and na_values). If its values are "
        f"codes, pass columns={{{column.name!r}: 'category'}}."
    )


def _check_types(column: Column) -> None:
    for found in column.types:
        if found is np.timedelta64 or not issubclass(found, (str, bytes, *NUMBERS)):
            raise column.unsupported(found)


def _holds_numbers(column: Column) -> bool:
    return column.holds(NUMBERS) and np.timedelta64 not in column.types  # to numpy, an integer


def _split_amount(cell: Label) -> Amount:
    """Return a factor, the digits that it multiplies, and a unit: "-$5" gives (-1, "5", "$")."""
    if cell is None or isinstance(cell, NUMBERS):
        return np.nan if cell is None else float(cell), "1", ""
    match = _AMOUNT.fullmatch(cell) if isinstance(cell, str) else None
    if match is None:
        word = _WORDS.get(str(cell).lower())
        return (1.0, str(cell), "") if word is None else (word, "1", "")
    signs = match["sign"] + match["inner_sign"] + match["end"]
    if signs not in ("", "+", "-", "−", "()"):  # accountants write (5) or 5- for -5
        return 1.0, cell, ""
    unit = (match["prefix"] or "") + (match["suffix"] or "")
    is_plural = len(unit) > 2 and unit.endswith("s") and "/" not in unit
    return 1.0 if signs in ("", "+") else -1.0, match["digits"], unit[:-1] if is_plural else unit


def _parse_digits(text: str, decimal: str) -> float | None:
    match = _DIGITS[decimal].fullmatch(text)
    if match is None:
        return None
    whole = match[1] if match[1].isdecimal() else re.sub(r"\D", "", match[1])
    try:
        return float(f"{whole}.{match[2] or ''}{match[3] or ''}")
    except ValueError:
        return None


def _is_number(cell: Label) -> bool:
    if not isinstance(cell, str):
        return isinstance(cell, NUMBERS)
    if not _AMOUNT.fullmatch(cell):
        return False
    return any(_parse_digits(_split_amount(cell)[1], x) is not None for x in _DIGITS)


def _parse_amounts(
    cells: list[Label], amounts: list[Amount], decimal: str | None, unit: str, point_first: bool
) -> tuple[str | None, list[float]]:
    """Return how decimals are written, and the numbers. With `point_first`, a point wins a tie."""
    texts = {}
    for cell, (_, digits, found) in zip(cells, amounts, strict=True):
        if found not in ("", unit):
            raise ValueError(f"{cell!r} has the unit {found!r}, in place of {unit or 'none'}")
        texts[digits] = cell
    if decimal is None and point_first and None not in (_parse_digits(x, _POINT) for x in texts):
        decimal = _POINT
    decimal, values = choose_reading(texts, _parse_digits, [decimal] if decimal else list(_DIGITS))
    return decimal, [factor * values[digits] for factor, digits, _ in amounts]


def _require_unit(cells: list[Label], amounts: list[Amount], unit: str) -> None:
    for cell, (_, _, found) in zip(cells, amounts, strict=True):
        if not found and cell not in (None, 0, "0"):
            other = next((x for x, amount in zip(cells, amounts, strict=True) if amount[2]), unit)
            raise ValueError(f"{cell!r} lacks the unit of {other!r}")
