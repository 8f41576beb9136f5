"""Columns of dates and times, which become seconds since 1970."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sktop.data.checks import warn
from sktop.data.frames import Column, is_blank
from sktop.data.rows import Indices

_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=UTC)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")


@dataclass
class Dates:
    """Datetimes, dates, periods and ISO text. A time without a zone counts as UTC."""

    has_zone: bool

    @classmethod
    def learn(cls, column: Column, used: Indices) -> Self | None:
        """Return the fitted kind if every value is a date, or else None."""
        try:
            return cls(_seconds(column)[1])
        except ValueError:
            return None

    def encode(self, column: Column) -> NDArray[np.float64]:
        """Return each row's seconds since 1970."""
        try:
            seconds, has_zone = _seconds(column)
        except ValueError as error:
            raise ValueError(
                f"Column {column.name!r} held dates in fit, but {error}. Convert it with "
                "pd.to_datetime and its format, or write its dates as 2024-01-31."
            ) from None
        if has_zone != self.has_zone and not np.isnan(seconds).all():
            warn(
                f"Column {column.name!r} has {'a' if has_zone else 'no'} time zone, unlike in fit, "
                "so its hours may be shifted: times without a zone count as UTC. Give it as in fit."
            )
        return column.spread(seconds)


def _seconds(column: Column) -> tuple[NDArray[np.float64], bool]:
    """Return the seconds of a column's values, and whether any has a time zone."""
    if column.values.dtype.kind == "M":
        return column.values.astype("datetime64[us]").astype(np.int64) / 1e6, column.has_zone
    moments = [None if is_blank(value) else read_date(value) for value in column.values.tolist()]
    seconds = [
        np.nan if x is None else (x - (_EPOCH_UTC if x.tzinfo else _EPOCH)).total_seconds()
        for x in moments
    ]
    return np.array(seconds), any(x is not None and x.tzinfo for x in moments)


def read_date(value: Any) -> datetime:
    """Return a value as a datetime, or raise a ValueError."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str) and _ISO.fullmatch(text := value.strip()):
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
    elif isinstance(value, np.datetime64):
        return value.astype("datetime64[us]").item()
    elif isinstance(value, date):
        return value if isinstance(value, datetime) else datetime(*value.timetuple()[:3])
    elif type(value).__name__ == "Period":
        return value.start_time
    raise ValueError(f"{value!r} is not an ISO date")
