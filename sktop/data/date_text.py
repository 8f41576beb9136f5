"""Dates that are written as text. Names of months are English, whatever the locale.

The patterns here are closed. A further spelling is a ``strptime`` format in `STANDARD_FORMATS`.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import partial

import numpy as np

from sktop.data.column import NUMBERS, spell
from sktop.data.parsing import choose_reading
from sktop.typing import Label

STANDARD_FORMATS = (
    "%Y-%m-%d %H:%M:%S %Z",  # databases and R
    "%a %b %d %H:%M:%S %Y",  # C
    "%a %b %d %H:%M:%S %Z %Y",  # Unix and Java
    "%a %b %d %H:%M:%S %z %Y",
    "%a, %d %b %Y %H:%M:%S %Z",  # mail
    "%d/%b/%Y:%H:%M:%S %z",  # web servers
    "%Y%m%dT%H%M%S%z",  # ISO 8601's basic format
    "%Y%m%dT%H%M%S",
    "%d-%b-%y %I.%M.%S %p",  # Oracle
    "%d-%b-%y %I.%M.%S.%f %p",
    "%d%b%Y:%H:%M:%S",  # SAS
)
EPOCH = datetime(1970, 1, 1)

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_DAY_AND_TIME = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?(?P<day>.*?)"
    r"(?:(?:^|[T, ]+)(?P<hour>[01]?\d|2[0-3])(?P<rest>:[0-5]\d(?::[0-5]\d(?:[.,]\d+)?)?)"
    r"\s?(?P<half>[ap]m)? ?(?P<offset>Z|UTC|GMT|[-+][01]\d(?::?[0-5]\d)?)?)?",
    re.IGNORECASE | re.DOTALL,
)
# The shapes of a day. They keep codes such as the version 1.2.10 or the band 10-20 from strptime.
_YEAR, _MONTH = r"(19|20)\d\d", r"[a-z]{3,9}\.?"
_DAY = re.compile(
    r"|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?\d{4}"
    r"|\d\d?/\d\d?/\d\d|\d\d([-.])\d\d\1\d\d"
    rf"|(\d\d?(st|nd|rd|th)?|\d{{4}})[-/. ]*{_MONTH}[-/, ]*\d\d(\d\d)?"
    rf"|{_MONTH}[- ]\d\d?(st|nd|rd|th)?[-, ]+\d{{4}}"
    rf"|{_YEAR}[-/]\d\d|\d\d?[-/]{_YEAR}|{_MONTH}[- ]{_YEAR}|{_MONTH}-\d\d"
    rf"|{_YEAR}[- ]?Q[1-4]|Q[1-4][- ]{_YEAR}",
    re.IGNORECASE,
)
# The formats of strptime for a day's fields, in any column and in each order.
_FORMATS = ("%Y %m %d", "%Y %m", "%m %Y", "%d %b %Y", "%d %b %y", "%b %d %Y", "%Y %b %d", "%b %Y")
_ORDERS = {
    "day first": (*_FORMATS, "%b %y", "%d %m %Y", "%d %m %y"),
    "month first": (*_FORMATS, "%b %y", "%m %d %Y", "%m %d %y"),
    "year first": (*_FORMATS, "%b %y", "%y %m %d"),
}
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {name[:size]: n for n, name in enumerate(_MONTHS, 1) for size in (3, 4, 9)}
# The fields that strptime would read through the locale.
_MONTH_NAME = re.compile(rf"(?<![a-z])({'|'.join(_MONTH_NUMBERS)})(?![a-z])", re.IGNORECASE)
_WEEKDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.IGNORECASE)
_HALF_DAY = re.compile(r"(?<![a-z])[ap]m\b", re.IGNORECASE)
_ZONE_LETTERS = re.compile(r"(?<![A-Za-z])[A-Z]{3,5}\b")
_CLOCK = re.compile(r"(?<!\d)([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d)?")
_ANY_DAY = re.compile(rf"(?<!\d){_YEAR}(\d{{3,4}})?(?!\d)|\d\d?[-/.]\w+[-/.]\d\d")


def to_datetimes(
    cells: list[Label], order: str | None, format: str | None, middle_year: int
) -> tuple[str | None, list[datetime | None]]:
    """Return the order of day and month that fits the text, and each cell as a datetime or None.

    Raise a ValueError that quotes a cell which does not fit.
    """
    found = [_read_cell(cell, format, middle_year) for cell in cells]
    texts = {x["day"]: x.string for x in found if isinstance(x, re.Match)}
    if "" in texts and len({*texts, *(x for x in found if isinstance(x, datetime))}) > 1:
        raise ValueError(f"{texts['']!r} has no day")
    parse = partial(_parse_day, middle_year=middle_year)
    order, days = choose_reading(texts, parse, [order] if order else list(_ORDERS))
    return order, [
        datetime.combine(days[x["day"]], _parse_time(x)) if isinstance(x, re.Match) else x
        for x in found
    ]


def is_date(cell: Label, format: str | None) -> bool:
    """Return whether a cell is a date, in a format or else in one of the known spellings."""
    try:
        found = _read_cell(cell, format, 2000)
    except ValueError:
        return False
    if not isinstance(found, re.Match):
        return True
    if found["offset"] and not found["day"]:  # a range, such as 09:00-17:00
        return False
    return any(_parse_day(found["day"], order, 2000) for order in _ORDERS)


def looks_like_a_time(cell: Label) -> bool:
    """Return whether a cell has a clock time and a day, in any spelling, and little else."""
    rest, n_clocks = _CLOCK.subn(" ", str(cell))
    return bool(n_clocks and _ANY_DAY.search(rest)) and len(re.findall(r"[^\W\d]+", rest)) <= 4


def _read_cell(
    cell: Label, format: str | None, middle_year: int
) -> datetime | re.Match[str] | None:
    """Return a cell as a datetime, or text that is not ISO as a match of its day and its time."""
    if format and isinstance(cell, (str, *NUMBERS)):
        with suppress(ValueError):
            return _strptime(spell(cell), format, middle_year)
        raise ValueError(f"{cell!r} does not fit the format {format!r}")
    if isinstance(cell, str):
        if _ISO.fullmatch(cell):
            with suppress(ValueError):
                return datetime.fromisoformat(cell)
        return _DAY_AND_TIME.fullmatch(cell)
    if cell is None or isinstance(cell, datetime):
        return cell
    if isinstance(cell, date):
        return datetime.combine(cell, time())
    if isinstance(cell, np.datetime64):
        return cell.astype("datetime64[us]").item()
    if type(cell).__name__ == "Period":
        return cell.start_time
    raise ValueError(f"{cell!r} is no date")


def _strptime(text: str, format: str, middle_year: int) -> datetime:
    """Parse as strptime does in English, with two-digit years within 50 of `middle_year`.

    Letters for a zone are ambiguous, so the clock is taken as written, unless they are UTC.
    """
    text, format = text.strip(), format.replace("%B", "%b").replace("%A", "%a")
    is_afternoon, is_utc = "%p" in format and "pm" in text.lower(), "%Z" in format and "UTC" in text
    if "%b" in format:
        text = _MONTH_NAME.sub(lambda name: f"<{_MONTH_NUMBERS[name[0].lower()]}>", text)
    for field, pattern in {"%a": _WEEKDAY, "%p": _HALF_DAY, "%Z": _ZONE_LETTERS}.items():
        if field in format:
            text, format = pattern.sub("<>", text), format.replace(field, "<>")
    moment = datetime.strptime(text, format.replace("%b", "<%m>"))
    year = middle_year - 50 + (moment.year - middle_year + 50) % 100
    return moment.replace(
        year=year if "%y" in format else moment.year,
        hour=moment.hour % 12 + 12 if is_afternoon else moment.hour,
        tzinfo=UTC if is_utc else moment.tzinfo,
    )


def _parse_day(text: str, order: str, middle_year: int) -> date | None:
    if not _DAY.fullmatch(text):
        return None
    if not text:  # a time of day alone
        return EPOCH
    text = re.sub(r"Q([1-4])", lambda quarter: f" {3 * int(quarter[1]) - 2}", text.upper())
    fields = re.findall(r"\d+|[A-Z]{3,}", text)
    for format in _ORDERS[order]:
        if format.count("%") == len(fields):
            with suppress(ValueError):
                return _strptime(" ".join(fields), format, middle_year)
    return None


def _parse_time(match: re.Match[str]) -> time:
    if match["hour"] is None:
        return time()
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"].lower() == "pm" else 0)
    offset = match["offset"] or ""
    return time.fromisoformat(f"{hour:02}{match['rest']}{'Z' if offset.isalpha() else offset}")
