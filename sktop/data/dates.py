"""Columns of dates and times, which become seconds since 1970 on the local clock."""

import re
from bisect import bisect
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache, partial
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

import numpy as np

from sktop.data.column import Column
from sktop.data.date_text import EPOCH, STANDARD_FORMATS, is_date, looks_like_a_time, to_datetimes
from sktop.data.kind import Content, Graph, Kind
from sktop.data.parsing import HANDFUL, clean_cell, mostly
from sktop.typing import Array, Floats, Label

# The zone of times that carry UTC offsets, such as +01:00, and no name of a zone.
OFFSETS = "offsets"

_ISO_WITHOUT_ZONE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?")
_SAYS_UTC = re.compile(r"Z$|UTC|GMT", re.IGNORECASE)
_YEAR_10000 = 253_402_300_800.0  # in seconds since 1970


class _Times(NamedTuple):
    """A column's values in seconds as their own clock shows them, and that clock's UTC offsets."""

    clock: Floats
    offsets: Floats
    zone: str | None
    order: str | None


@dataclass
class Dates(Kind):
    """Datetimes, dates, periods, and text that spells dates or times of day.

    Attributes
    ----------
    zone : str or None
        The name of the time zone whose clock is used, `OFFSETS`, or None for times without a zone.
    order : str or None
        Which field of 31/01/2024 comes first, if the text in fit showed it.
    has_utc : bool
        Whether any time in fit had an offset of zero.
    format : str or None
        The text's format for ``strptime``, if it needs one.
    middle_year : int
        A year of two digits is taken to be in the century nearest to this one.
    """

    tag, name = "dates", "date"

    zone: str | None = None
    order: str | None = None
    has_utc: bool = False
    format: str | None = None
    middle_year: int = 2000

    @classmethod
    def infer(cls, column: Column) -> Self | None:
        """Return the kind if the values are dates, and raise if they only look like dates."""
        if column.values.dtype.kind == "M":
            return cls.learn(column)
        errors = []
        for format in (None, *STANDARD_FORMATS):
            if mostly(column, partial(is_date, format=format)):
                try:
                    return cls.learn(column, format)
                except ValueError as error:
                    errors.append(error)
        if not errors and len(column.values) > HANDFUL and mostly(column, looks_like_a_time):
            example = next(filter(looks_like_a_time, column.values))
            errors.append(_not_dates(column, f"the format of {example!r} is unknown"))
        if errors and not column.is_category:
            raise errors[0]
        return None

    @classmethod
    def learn(cls, column: Column, format: str | None = None) -> Self:
        """Find how a column of dates is written, or raise at a cell that is none."""
        try:
            times = cls(format=format)._read(column)
        except (ValueError, re.error) as error:
            raise _not_dates(column, str(error)) from None
        has_utc = bool((times.offsets == 0).any())
        return cls(times.zone, times.order, has_utc, format, _middle_year(times.clock))

    @property
    def content(self) -> Content:
        return "times"

    def encode(self, column: Column) -> Floats:
        """Return each row's seconds since 1970 on the local clock."""
        try:
            times = self._read(column)
        except ValueError as error:
            raise ValueError(
                f"Column {column.name!r} held dates in fit, but {error}. Write it as in fit, or "
                "convert it with pd.to_datetime and its format."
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

    def instants(self, column: Column) -> Floats:
        """Return each row's seconds since 1970 in UTC, which rise even when the clocks go back."""
        times = self._read(column)
        return column.per_row(times.clock - times.offsets if times.zone else times.clock)

    def _read(self, column: Column) -> _Times:
        if column.values.dtype.kind == "M":
            seconds = column.values.astype("datetime64[us]").astype(np.int64) / 1e6
            if column.zone is None:
                return _Times(seconds, np.empty(0), None, None)
            offsets = _offsets_at(seconds, column.zone)
            return _Times(seconds + offsets, offsets, column.zone, None)
        is_plain_text = column.types == {str} and self.format is None
        if is_plain_text and all(map(_ISO_WITHOUT_ZONE.fullmatch, column.values)):
            with suppress(ValueError):  # numpy is ten times faster, but does not name a bad cell
                return self._read(replace(column, values=column.values.astype("datetime64[us]")))
        cells = list(map(clean_cell, column.values.tolist()))
        order, moments = to_datetimes(cells, self.order, self.format, self.middle_year)
        clock = [(x.replace(tzinfo=None) - EPOCH).total_seconds() if x else np.nan for x in moments]
        if not any(x.tzinfo for x in moments if x):
            return _Times(np.array(clock), np.empty(0), None, order)
        if naive := next((x for x in moments if x and not x.tzinfo), None):
            raise ValueError(f"'{naive}' has no time zone, unlike other cells")
        zones = {_zone_of(cell, x) for cell, x in zip(cells, moments, strict=True) if x}
        offsets = np.array([_offset_of(x) if x else np.nan for x in moments])
        return _Times(np.array(clock), offsets, zones.pop() if len(zones) == 1 else OFFSETS, order)

    def identify(self, values: Array) -> Floats:
        return self.encode(Column.of(None, values))

    def readable(self, column: Column) -> list[str]:
        is_typed = column.values.dtype.kind == "M"
        return np.datetime_as_string(column.values, "auto").tolist() if is_typed else column.texts

    def detail(self) -> str:
        zone = "the hour as written" if self.zone == OFFSETS else self.zone
        return ", ".join(filter(None, [self.format, self.order, zone]))

    def to_onnx(self, graph: Graph, name: str) -> str:
        """Add the zone's offset to seconds in UTC, by binary search among its changes."""
        if self.zone == OFFSETS:
            raise ValueError(
                f"Column {name!r} had UTC offsets in fit but no named time zone, so an ONNX file "
                "could not find its local hours. Name the zone, and fit again: "
                "pd.to_datetime(column, utc=True).dt.tz_convert('Europe/Paris')."
            )
        utc = graph.input(name, np.float64)
        starts, offsets = clock_changes(self.zone or "UTC")
        n_steps = len(starts).bit_length()  # at least one, or onnxruntime warns of an unused table
        padded = graph.constant(
            np.pad(starts, (0, 2**n_steps - len(starts)), constant_values=np.inf)
        )
        # ONNX has no assertion, but an index out of bounds stops the run, and names the node.
        is_beyond = graph.op("Greater", graph.op("Abs", utc), graph.constant(_YEAR_10000))
        message = f"{name!r} must be in seconds since 1970, but is beyond the year 9999"
        index = graph.cast(is_beyond, np.int64)
        position = graph.op("Gather", graph.constant([0]), index, name=message)
        for step in reversed(range(n_steps)):
            further = graph.op("Add", position, graph.constant(2**step))
            has_begun = graph.op("LessOrEqual", graph.op("Gather", padded, further), utc)
            position = graph.op("Where", has_begun, further, position)
        return graph.op("Add", utc, graph.op("Gather", graph.constant(offsets), position))


def _not_dates(column: Column, cause: str) -> ValueError:
    return ValueError(
        f"Column {column.name!r} is read as dates, but {cause}. Give its format, as in "
        f"columns={{{column.name!r}: '%d/%m/%Y %H:%M'}}, or say that it is 'category' or 'text'."
    )


def _middle_year(seconds: Floats) -> int:
    """Return the middle of the shortest span that holds all years, if centuries are ignored."""
    years = seconds[~np.isnan(seconds)].astype("datetime64[s]").astype("datetime64[Y]")
    years = np.unique((years.astype(np.int64) + 20) % 100) + 1950
    if not len(years):
        return 2000
    gaps = np.diff(years, append=years[0] + 100)
    return int(years[gaps.argmax()] - (100 - gaps.max()) // 2)


def _offset_of(moment: datetime) -> float:
    return (moment.utcoffset() or timedelta()).total_seconds()


def _zone_of(cell: Label, moment: datetime) -> str:
    """Return the name of a time's zone, or `OFFSETS`. In text, +00:00 may be London's winter."""
    if isinstance(cell, str):
        return "UTC" if _SAYS_UTC.search(cell) else OFFSETS
    name = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    return name or (
        "UTC" if moment.tzinfo and moment.tzinfo.utcoffset(None) == timedelta() else OFFSETS
    )


@cache
def clock_changes(name: str) -> tuple[Floats, Floats]:
    """Return the UTC times from which each offset of a zone holds, and the offsets, in seconds.

    The first time is minus infinity, and the changes of 1970 to 2100 follow. zoneinfo has no such
    table, so each week in which the offset changes is bisected.
    """
    zone, week = ZoneInfo(name), 7 * 86_400

    def offset_at(second: int) -> float:
        return _offset_of(datetime.fromtimestamp(second, zone))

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
