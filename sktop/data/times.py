"""The order of rows in time, as the parameter `time_ordered` gives it."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series
from scipy.stats import rankdata

from sktop.data.dataset import Data
from sktop.data.dates import Dates
from sktop.data.labels import name_labels
from sktop.data.numbers import Numbers
from sktop.data.table import KIND_NAMES, Table, read_table
from sktop.typing import Floats

# Dates rise with the rows if their ranks correlate this well with those of sorted dates. That
# allows for rows that were logged late, but not for a table that is sorted by shop first.
_MIN_CORRELATION = 0.9


def check_time_ordered(choice: object) -> bool | str:
    """Return the parameter `time_ordered`, checked."""
    if isinstance(choice, bool | np.bool_):
        return bool(choice)
    if not (isinstance(choice, str) and choice):
        raise ValueError(
            f"time_ordered must be True, False or the name of a column; got {choice!r:.60}."
        )
    return choice


def with_times(data: Data, time_ordered: bool | str) -> Data:
    """Return the rows with their times: a named column's values, or else their positions."""
    if not isinstance(time_ordered, str):
        return replace(data, times=np.arange(len(data.codes), dtype=np.float64))
    times = read_times(data.table, time_ordered)
    if len(undated := data.active[np.isnan(times[data.active])]):
        raise ValueError(
            f"The time column {time_ordered!r} has missing values: {len(undated):,}, the first in "
            f"row {undated[0]}. Give these rows a time, or drop them."
        )
    return replace(data, times=times)


def check_order(data: Data, validation: Data | None, time_ordered: bool | str) -> None:
    """Raise if dates contradict the order of the rows, or the validation rows are not later."""
    clocks = _clocks(data, time_ordered)
    if time_ordered is True:
        # A column with one date says nothing of the order.
        varying = [name for name, dates in clocks.items() if np.ptp(dates) > 0]
        rising = [name for name in varying if _rises(clocks[name])]
        if varying and not rising:
            raise ValueError(
                "time_ordered=True needs the oldest row first, but the dates in "
                f"{name_labels(varying)} do not rise with the rows. Sort X and y by time, or name "
                "the column that orders them, of dates or numbers: time_ordered='name'."
            )
        clocks = {name: clocks[name] for name in rising}
    later = {} if validation is None else _clocks(validation, time_ordered)
    shared = [name for name in clocks if name in later]
    # Quantiles, since a few rows may have been logged late or dated wrongly.
    if shared and all(np.median(later[x]) < np.quantile(clocks[x], 0.95) for x in shared):
        raise ValueError(
            f"With time_ordered, X_val must be later than X, but by {name_labels(shared)} it is "
            "not. Pass the latest rows as X_val; or pass none, and fit takes them from X."
        )


def _clocks(data: Data, time_ordered: bool | str) -> dict[str | int, Floats]:
    """Return the known values of the time column, or else of each column or index of dates."""
    if isinstance(time_ordered, str):
        columns: dict[str | int, Floats] = {time_ordered: read_times(data.table, time_ordered)}
    else:
        tables = [data.table]
        if is_pandas_dataframe(data.X) or is_pandas_series(data.X):
            tables.append(read_table(data.X.index.to_frame().add_prefix("index level ")))
        columns = {name: x for t in tables if t is not None for name, x in date_columns(t).items()}
    known = {name: x[data.active][~np.isnan(x[data.active])] for name, x in columns.items()}
    return {name: values for name, values in known.items() if len(values)}


def _rises(dates: Floats) -> bool:
    ranks = rankdata(dates)
    return bool(np.corrcoef(ranks, np.sort(ranks))[0, 1] > _MIN_CORRELATION)


def date_columns(table: Table) -> dict[str | int, Floats]:
    """Return each column of dates by its name, as seconds, with NaN where one is missing."""
    found = {}
    for j in sorted({*np.flatnonzero(~table.is_number).tolist(), *table.declared}):
        with suppress(ValueError):  # not dates; the model says so if it needs them to be
            if dates := _find_dates(table, j):
                found[table.names[j]] = dates.instants(table.column(j))
    return found


def read_times(table: Table | None, name: str | int) -> Floats:
    """Return a column of dates or numbers as numbers in the same order, with NaN for a gap."""
    if table is None:
        raise ValueError(f"time_ordered={name!r} names a column, but X is no dense table.")
    j = table.position(name, "time_ordered")
    column = table.column(j)
    if dates := _find_dates(table, j):
        return dates.instants(column)
    try:
        return Numbers.learn(column).encode(column)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"time_ordered={name!r} needs dates or numbers, but that column holds values such as "
            f"{column.values[0]!r:.60}. Convert it with pd.to_datetime and its format."
        ) from error


def _find_dates(table: Table, j: int) -> Dates | None:
    """Return how a column of dates is read, whether or not the model is to use it."""
    declared = table.declared.get(j, "drop")
    if declared == "date" or declared not in KIND_NAMES:
        return Dates.learn(table.column(j), None if declared == "date" else declared)
    return Dates.infer(table.column(j))
