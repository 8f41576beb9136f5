"""Columns of dates and times, which become seconds since 1970 on the local clock."""

import re
from bisect import bisect
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import Any, NamedTuple, Self
from zoneinfo import ZoneInfo

import numpy as np

from sktop.data.frames import Column, zone_name
from sktop.data.parsing import choose_reading, clean_cell, mostly
from sktop.typing import Floats

# The zone of times that carry UTC offsets, such as +01:00, and no name of a zone.
OFFSETS = "offsets"

_EPOCH = datetime(1970, 1, 1)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_ISO_WITHOUT_ZONE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?")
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


@dataclass
class Dates:
    """Datetimes, dates, periods, and text that spells dates or times of day.

    Attributes
    ----------
    zone : str or None
        The name of the time zone whose clock is used, `OFFSETS`, or None for times without a zone.
    order : str or None
        Which field of 31/01/2024 comes first, if the text in fit showed it.
    has_utc : bool
        Whether any time in fit had an offset of zero.
    """

    zone: str | None = None
    order: str | None = None
    has_utc: bool = False

    @classmethod
    def learn(cls, column: Column) -> Self | None:
        """Return the kind if the values are dates, and raise if only most of them are."""
        if column.values.dtype.kind != "M" and not mostly(column, _is_date):
            return None
        try:
            times = _read_times(column, None)
        except ValueError as error:
            if column.is_category:
                return None
            raise ValueError(
                f"Column {column.name!r} holds dates, but {error}. Convert it with pd.to_datetime "
                "and its format, or to a categorical dtype if its values are codes."
            ) from None
        return cls(times.zone, times.order, bool((times.offsets == 0).any()))

    def encode(self, column: Column) -> Floats:
        """Return each row's seconds since 1970 on the local clock."""
        try:
            times = _read_times(column, self.order)
        except ValueError as error:
            raise ValueError(
                f"Column {column.name!r} held dates in fit, but {error}. Convert it with "
                "pd.to_datetime and its format, or write its dates as 2024-01-31."
            ) from None
        if np.isnan(times.clock).all():
            return column.per_row(times.clock)
        if (times.zone is None) != (self.zone is None):
            raise ValueError(
                f"Column {column.name!r} has {'a' if times.zone else 'no'} time zone, unlike in "
                "fit, so its local hours are unknown. Give it as in fit: see .dt.tz_localize."
            )
        if self.zone == OFFSETS and times.zone == "UTC" and not self.has_utc:
            raise ValueError(
                f"Column {column.name!r} is in UTC, but held local times in fit. Convert it to "
                "their time zone with .dt.tz_convert."
            )
        if self.zone in (None, OFFSETS, times.zone):
            return column.per_row(times.clock)
        utc = times.clock - times.offsets
        return column.per_row(utc + _offsets_at(utc, self.zone))


class _Times(NamedTuple):
    """A column's values in seconds as their own clock shows them, and that clock's UTC offsets."""

    clock: Floats
    offsets: Floats
    zone: str | None
    order: str | None


def _read_times(column: Column, order: str | None) -> _Times:
    if column.values.dtype.kind == "M":
        seconds = column.values.astype("datetime64[us]").astype(np.int64) / 1e6
        if column.zone is None:
            return _Times(seconds, np.empty(0), None, None)
        offsets = _offsets_at(seconds, column.zone)
        return _Times(seconds + offsets, offsets, column.zone, None)
    if column.types == {str} and all(map(_ISO_WITHOUT_ZONE.fullmatch, column.values)):
        with suppress(ValueError):  # numpy is ten times faster, but does not name a bad cell
            return _read_times(replace(column, values=column.values.astype("datetime64[us]")), None)
    order, moments = _to_datetimes(list(map(clean_cell, column.values.tolist())), order)
    if not any(x.tzinfo for x in moments if x):
        clock = [(x - _EPOCH).total_seconds() if x else np.nan for x in moments]
        return _Times(np.array(clock), np.empty(0), None, order)
    if naive := next((x for x in moments if x and not x.tzinfo), None):
        raise ValueError(f"'{naive}' has no time zone, unlike other cells")
    zones = {zone_name(x.tzinfo) or OFFSETS for x in moments if x}
    pairs = [(x.timestamp(), x.utcoffset().total_seconds()) if x else [np.nan] * 2 for x in moments]
    utc, offsets = np.transpose(pairs)
    return _Times(utc + offsets, offsets, zones.pop() if len(zones) == 1 else OFFSETS, order)


def _to_datetimes(cells: list[Any], order: str | None) -> tuple[str | None, list[Any]]:
    """Return the order that fits the text, and each cell as a datetime or None."""
    moments = list(map(_read_cell, cells))
    matches = {i: x for i, x in enumerate(moments) if isinstance(x, re.Match)}
    texts = {match["day"]: match.string for match in matches.values()}
    if "" in texts and len({*texts, *(x for x in moments if isinstance(x, datetime))}) > 1:
        raise ValueError(f"{texts['']!r} has no day")
    order, days = choose_reading(texts, _parse_day, [order] if order else list(_ORDERS))
    for i, match in matches.items():
        moments[i] = datetime.combine(days[match["day"]], _parse_time(match))
    return order, moments


def _read_cell(cell: Any) -> Any:
    """Return a cell as a datetime, or text that is not ISO as a match of its day and its time."""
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


def _is_date(cell: Any) -> bool:
    try:
        found = _read_cell(cell)
    except ValueError:
        return False
    if not isinstance(found, re.Match):
        return True
    if found["offset"] and not found["day"]:  # a range, such as 09:00-17:00
        return False
    return bool(_DAY.fullmatch(found["day"])) and any(_parse_day(found["day"], x) for x in _ORDERS)


def _parse_day(text: str, order: str) -> date | None:
    if not _DAY.fullmatch(text):
        return None
    if not text:  # a time of day alone
        return _EPOCH
    text = re.sub(r"Q([1-4])", lambda quarter: f" {3 * int(quarter[1]) - 2}", text.upper())
    fields = re.findall(r"\d+|[A-Z]{3,}", text)
    for pattern in _ORDERS[order]:
        for spelt in {pattern, pattern.replace("%b", "%B")}:
            if spelt.count("%") == len(fields):
                with suppress(ValueError):
                    day = datetime.strptime(" ".join(fields).replace("SEPT ", "SEP "), spelt)
                    # strptime takes 65 for 2065, which is likelier a birth in 1965.
                    return None if "%y" in spelt and day.year >= 2050 else day
    return None


def _parse_time(match: re.Match[str]) -> time:
    if match["hour"] is None:
        return time()
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"].lower() == "pm" else 0)
    offset = match["offset"] or ""
    return time.fromisoformat(f"{hour:02}{match['rest']}{'Z' if offset.isalpha() else offset}")


@cache
def clock_changes(name: str) -> tuple[Floats, Floats]:
    """Return the UTC times from which each offset of a zone holds, and the offsets, in seconds.

    The first time is minus infinity, and the changes of 1970 to 2100 follow. zoneinfo has no such
    table, so each week in which the offset changes is bisected.
    """
    zone, week = ZoneInfo(name), 7 * 86_400

    def offset_at(second: int) -> float:
        return (datetime.fromtimestamp(second, zone).utcoffset() or timedelta()).total_seconds()

    starts, offsets = [-np.inf], [offset_at(0)]
    for end in range(week, 131 * 366 * 86_400, week):
        if offset_at(end) != offsets[-1]:
            seconds = range(end - week, end + 1)
            starts.append(
                seconds[bisect(seconds, False, key=lambda x: offset_at(x) != offsets[-1])]
            )
            offsets.append(offset_at(end))
    return np.array(starts), np.array(offsets)


def _offsets_at(utc: Floats, zone: str) -> Floats:
    starts, offsets = clock_changes(zone)
    return offsets[np.searchsorted(starts, utc, side="right") - 1]
