"""Warnings about text that is taken for categories, and is likely to be something else."""

import re
from collections import Counter
from typing import Any

from sktop.data.checks import warn
from sktop.data.dates import read_date

_AMOUNT = r"[-+−]?[$€£¥]?\s?[-+−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?\s?[%$€£¥]?"
_NUMBER = re.compile(rf"{_AMOUNT}|\({_AMOUNT}\)")
_WITH_UNIT = re.compile(r"[-+−]?\d[\d.,]*\s?(?P<unit>[^\W\d]{1,8}(/\w{1,3})?|°\w?)")
_CODE = re.compile(r"[A-Z]{1,2}\d[\d.]*")  # among numbers, these show that all are codes
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"([a-z]{3,9},? )?"  # a weekday
    r"(\d{4}([-/.])\d\d?\3\d\d?|\d\d?([-/.])\d\d?\4\d{4}|\d\d?/\d\d?/\d\d|\d\d([-.])\d\d\5\d\d"
    rf"|\d\d?[-. ]*{_MONTH}[-, ]*\d\d(\d\d)?|{_MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}})"
    r"([T, ]+\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_SAMPLED = 1000
_MOST = 0.75


def warn_if_misread(name: Any, counts: Counter[str], *, is_category: bool) -> None:
    """Warn, with the remedy, if a column's values look like dates, numbers, text or ids."""
    values = [text.strip() for text, _ in counts.most_common(_SAMPLED)]
    single = sum(count == 1 for count in counts.values()) / max(counts.total(), 1)
    is_varied = len(counts) > 20

    are_codes = is_category or sum(bool(_CODE.fullmatch(text)) for text in values) > 1

    def most(pattern: re.Pattern[str]) -> list[re.Match[str]]:
        found = list(filter(None, map(pattern.fullmatch, values)))
        return found if len(found) >= _MOST * len(values) else []

    if not is_category and most(_DATE) and (odd := next(filter(_is_not_iso, counts), None)):
        warn(
            f"Column {name!r} looks like dates, but {odd!r} is not an ISO date (2024-01-31), so "
            "its values are treated as categories. Convert it with pd.to_datetime and its format."
        )
    elif not are_codes and (numbers := most(_NUMBER)):
        warn(
            f"Column {name!r} holds numbers written as text, such as {numbers[0][0]!r}. They are "
            "treated as categories, without their order. Convert the column to numbers, as with "
            "pd.to_numeric or read_csv's decimal and thousands, or to a categorical dtype if they "
            "are codes."
        )
    elif (
        is_varied
        and not is_category
        and 0 < len({found["unit"] for found in most(_WITH_UNIT)}) <= 3
    ):
        warn(
            f"Column {name!r} holds numbers with a unit, such as {most(_WITH_UNIT)[0][0]!r}. They "
            "are treated as categories, without their order. Convert it to numbers of one unit, as "
            "with pd.to_numeric(column.str.extract(r'([-\\d.]+)')[0])."
        )
    elif is_varied and single > 0.5 and sum(len(x.split()) for x in values) >= 4 * len(values):
        warn(
            f"Column {name!r} looks like free text, of which only whole values that repeat are "
            "used. To learn from its words, give it a TfidfVectorizer in a ColumnTransformer."
        )
    elif is_varied and single > 0.9:
        warn(
            f"Column {name!r} has {len(counts):,} different values in {counts.total():,} rows, "
            "like an identifier. Only values that repeat are used. Drop it, or if it is text, "
            "give it a TfidfVectorizer in a ColumnTransformer."
        )


def _is_not_iso(text: str) -> bool:
    try:
        read_date(text)
    except ValueError:
        return True
    return False
