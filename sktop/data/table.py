"""The columns of a fit's X."""

from collections.abc import Mapping

import numpy as np
from narwhals.dependencies import is_into_dataframe, is_into_series
from scipy.sparse import issparse

from sktop.data.dates import Dates
from sktop.data.frames import Table as Table
from sktop.data.frames import open_table
from sktop.data.rows import Rows, as_rows
from sktop.typing import Floats, Matrix


def read_table(X: Matrix, columns: Mapping[str | int, str] | None = None) -> Table | None:
    """Return X's columns, or None if X is no dense table."""
    rows = rows_or_none(X)
    return None if rows is None or rows.is_sparse or len(rows.shape) != 2 else open_table(rows)


def date_columns(table: Table) -> dict[str | int, Floats]:
    """Return each column of dates by its name, as seconds, with NaN where one is missing."""
    found = {}
    for j in np.flatnonzero(np.logical_not(table.are_numbers())).tolist():
        try:
            column = table.column(j)
            dates = Dates.learn(column)
        except (TypeError, ValueError):  # not dates; the model says so if it needs them to be
            continue
        if dates is not None:
            found[column.name] = dates.encode(column)
    return found


def read_times(table: Table | None, name: str | int) -> Floats:
    """Return a column of dates or numbers as numbers in the same order, with NaN for a gap."""
    if table is None or name not in table.names():
        raise ValueError(f"time_ordered={name!r} is not among X's columns.")
    column = table.column(table.names().index(name))
    dates = Dates.learn(column)
    return column.per_row(column.values) if dates is None else dates.encode(column)


def rows_or_none(X: Matrix) -> Rows | None:
    """Return X's rows, or None for input that only a wrapped classifier can read."""
    is_known = isinstance(X, list | tuple | np.ndarray) or issparse(X)
    if not is_into_dataframe(X):
        return as_rows(X) if is_known or is_into_series(X) else None
    names = open_table(rows := as_rows(X)).names()
    return rows if len(set(names)) == len(names) else None
