"""The columns of a fit's X, and the times among them."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from narwhals.dependencies import is_into_dataframe, is_into_series
from scipy.sparse import issparse

from sktop.data.dates import Dates
from sktop.data.frames import KIND_NAMES, has_distinct_names
from sktop.data.frames import Table as Table
from sktop.data.numbers import Numbers
from sktop.data.rows import Rows, as_rows
from sktop.typing import Floats, Matrix


def read_table(X: Matrix, columns: Mapping[str | int, str] | None = None) -> Table | None:
    """Return X's columns, or None if X is no dense table."""
    rows = rows_or_none(X)
    if rows is not None and not rows.is_sparse and len(rows.shape) == 2:
        return Table(rows, columns)
    if columns:
        raise ValueError(
            "columns is for a dense table whose columns have distinct names, which X is not. Pass "
            "such a table, or leave columns out."
        )
    return None


def rows_or_none(X: Matrix) -> Rows | None:
    """Return X's rows, or None for input that only a wrapped classifier can read."""
    if is_into_dataframe(X):
        return rows if has_distinct_names(rows := as_rows(X)) else None
    is_known = isinstance(X, list | tuple | np.ndarray) or issparse(X) or is_into_series(X)
    return as_rows(X) if is_known else None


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
