"""The columns of a data frame or an array, and their names.

Frames are read through narwhals. Only pandas' numbers and coded strings are taken directly, which
halves the time of a prediction: narwhals spends 8 µs on each pandas column, and cannot factorize.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Self

import narwhals as nw
import numpy as np
from narwhals.dependencies import (
    is_into_dataframe,
    is_into_series,
    is_pandas_dataframe,
    is_pyarrow_table,
)
from scipy import sparse

from sktop.data.column import Column, fold
from sktop.data.labels import name_labels
from sktop.data.rows import Rows, as_rows
from sktop.typing import Floats, Indices, Label, Mask, Matrix

KIND_NAMES = ("number", "category", "text", "date", "drop")
# Numbers are copied this many at a time, which bounds the temporary memory.
_BLOCK_VALUES = 1 << 18
_CODED_DTYPES = ("category", "str", "string")  # of pandas
_NAMED_ZONE = re.compile(r"[A-Za-z]+(/[\w+-]+)*")


class Table(Rows):
    """Rows of two dimensions, each of whose columns is read at most once.

    Parameters
    ----------
    rows : Rows
    columns : dict, optional
        What the user says that some columns are.

    Attributes
    ----------
    declared : dict
        The same, by each column's position.
    active : ndarray of int
        The rows that count. The cells of other rows are taken to be missing.
    """

    def __init__(self, rows: Rows, columns: Mapping[str | int, str] | None = None) -> None:
        super().__init__(rows.data)
        if not isinstance(columns, Mapping | None):
            raise TypeError(f"columns must be a dict from names to kinds; got {columns!r:.100}.")
        self.columns = columns
        self.declared = {self.position(x, "columns"): kind for x, kind in (columns or {}).items()}
        self.active: Indices = np.arange(len(self))
        self._read: dict[int, Column] = {}
        self._is_pandas = is_pandas_dataframe(self.data)
        for j, kind in self.declared.items():
            if not (isinstance(kind, str) and (kind in KIND_NAMES or "%" in kind)):
                raise ValueError(
                    f"columns says that {self.names[j]!r} is {kind!r}, which is no kind of column. "
                    f"Use one of {KIND_NAMES}, or a strptime format such as '%d/%m/%Y'."
                )

    def only(self, active: Indices) -> Self:
        """Return the table in which only some rows count."""
        table = copy(self)
        table.active = active
        return table

    @cached_property
    def names(self) -> Sequence[Label]:
        """The columns' names, or their positions."""
        return _labels(self) if self.is_frame else range(self.shape[1])

    def position(self, key: str | int, parameter: str) -> int:
        """Return the position of the column that a parameter gives by its name or position."""
        if isinstance(key, bool) or not isinstance(key, str | Integral):
            raise TypeError(
                f"{parameter} takes the name or the position of one column of X, got {key!r:.60}."
            )
        if key in self.names:
            return self.names.index(key)
        if not isinstance(key, str):
            if not -self.shape[1] <= key < self.shape[1]:
                raise ValueError(f"{parameter}={key} is no position among X's {self.shape[1]}.")
            return int(key) % self.shape[1]
        if (names := column_names(self)) is None:
            raise ValueError(
                f"{parameter} names {key!r}, but X has no column names. Give the column's "
                "position; in a Pipeline, keep the names with set_output(transform='pandas')."
            )
        found = [j for j, name in enumerate(names) if fold(name) == fold(key)]
        if len(found) != 1:
            raise ValueError(
                f"{parameter} names {key!r}, which is not among X's columns, {name_labels(names)}."
            )
        return found[0]

    @cached_property
    def _frame(self) -> nw.DataFrame[Matrix]:
        return nw.from_native(self.data, eager_only=True)

    @cached_property
    def is_number(self) -> Mask:
        """Whether each column's dtype is one of numbers or booleans that numpy has."""
        if not self.is_frame:
            return np.full(self.shape[1], self.data.dtype.kind in "biuf")
        if self._is_pandas:
            return np.array([dtype.kind in "biuf" for dtype in self.data.dtypes], dtype=bool)
        # A wide frame has many columns of few dtypes, so each dtype is translated only once.
        dtypes = self.data.schema.types if is_pyarrow_table(self.data) else self.data.dtypes
        examples = dict(zip(dtypes, self.names, strict=True))
        found = {x: _is_number(self._frame.get_column(name).dtype) for x, name in examples.items()}
        return np.array([found[dtype] for dtype in dtypes], dtype=bool)

    def column(self, j: int) -> Column:
        """Return one column."""
        if j not in self._read:
            self._read[j] = self._read_column(j)
        if len(self.active) == len(self):
            return self._read[j]
        return self._read[j].only(np.bincount(self.active, minlength=len(self)) > 0)

    def _read_column(self, j: int) -> Column:
        name = self.names[j]
        if self.is_sparse:
            return Column.of(name, self.data[:, [j]].toarray()[:, 0])
        if not self.is_frame:
            return Column.of(name, self.data[:, j])
        if self._is_pandas and (cells := self.data[name].array).dtype.name in _CODED_DTYPES:
            codes, values = cells.factorize()
            return Column(name, np.asarray(values, object), codes, cells.dtype.name == "category")
        series = self._frame.get_column(name)
        dtype = series.dtype
        zone = getattr(dtype, "time_zone", None)
        if dtype == nw.Datetime and _NAMED_ZONE.fullmatch(zone or "UTC"):
            return replace(Column.of(name, series.to_numpy()), zone=zone)
        if dtype in (nw.List, nw.Array):
            return Column.of(name, list(series.to_numpy())).only(~series.is_null().to_numpy())
        is_category = dtype in (nw.Categorical, nw.Enum)
        # An array is quicker than a list, but would turn integers beside gaps into floats.
        is_exact = _is_number(dtype) and (dtype.is_float() or not series.null_count())
        if is_exact or dtype in (nw.String, nw.Object, nw.Date):
            return Column.of(name, series.to_numpy())
        return replace(Column.of(name, series.to_list()), is_category=is_category)

    def copy_numbers(self, is_copied: Mask, out: Floats) -> None:
        """Copy columns for which `is_number` holds into the same columns of `out`."""
        columns = slice(None) if is_copied.all() else np.flatnonzero(is_copied).tolist()
        step = max(_BLOCK_VALUES // self.shape[1], 1024)
        for start in range(0, len(out) if is_copied.any() else 0, step):
            rows = slice(start, start + step)
            if self._is_pandas:
                block = self.data.iloc[rows, columns].to_numpy(np.float64, na_value=np.nan)
            elif self.is_frame:
                block = self._frame[rows] if is_copied.all() else self._frame[rows, columns]
            else:
                block = self.data[rows, columns]
            out[rows, columns] = block

    def sparse_matrix(self) -> sparse.csr_array | None:
        """Return a sparse X, or a pandas frame of numbers in mostly sparse columns, or None."""
        if not (self._is_pandas and self.is_number.all()):
            return self.data if self.is_sparse else None
        is_sparse = np.array([getattr(x, "fill_value", None) in {0} for x in self.data.dtypes])
        if is_sparse.mean() <= 0.5:
            return None
        rest = self.data.iloc[:, ~is_sparse].to_numpy(np.float64, na_value=np.nan)
        parts = [sparse.coo_array(rest), self.data.iloc[:, is_sparse].sparse.to_coo()]
        order = np.argsort(np.argsort(is_sparse, kind="stable"))
        return sparse.csr_array(sparse.hstack(parts, format="csc", dtype=np.float64)[:, order])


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
        rows = as_rows(X)
        return rows if len(set(_labels(rows))) == rows.shape[1] else None
    is_known = isinstance(X, list | tuple | np.ndarray) or sparse.issparse(X) or is_into_series(X)
    is_dense_tensor = str(getattr(X, "layout", None)) == "torch.strided"
    return as_rows(X) if is_known or is_dense_tensor else None


def _is_number(dtype: nw.dtypes.DType) -> bool:
    is_too_wide = dtype in (nw.Decimal, nw.Int128, nw.UInt128)
    return dtype == nw.Boolean or (dtype.is_numeric() and not is_too_wide)


def _labels(frame: Rows) -> list[Label]:
    """Return a frame's names as they are. narwhals would refuse those that repeat."""
    names = frame.data.column_names if is_pyarrow_table(frame.data) else frame.data.columns
    return names if isinstance(names, list) else names.tolist()


def column_names(rows: Rows) -> list[str] | None:
    """Return a data frame's column names as strings, unless they merely count from 0."""
    names = _labels(rows) if rows.is_frame else []
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise ValueError(f"X has {count} columns named {name!r}. Give each a name of its own.")
    return None if names == list(range(len(names))) else list(map(str, names))


def _names_match(given: list[str], names: list[str]) -> bool:
    """Return whether names are equal but for case, spaces and accents, with no swap hidden."""
    if given == names:
        return True
    folded = list(map(fold, names))
    return list(map(fold, given)) == folded and len(set(folded)) == len(folded)


def check_columns(rows: Rows, names: list[str] | None, n_columns: int, owner: str) -> None:
    """Raise if the rows' columns are not the ones that were seen in fit."""
    given = column_names(rows)
    if names is None and given is not None and all(map(str.isdigit, given)):
        names = [str(j) for j in range(n_columns)]  # numbered columns may have been reordered
    if names is not None and given is not None and not _names_match(given, names):
        parts = {
            "Feature names unseen at fit time": sorted(set(given) - set(names)),
            "Feature names seen at fit time, yet now missing": sorted(set(names) - set(given)),
        }
        detail = "".join(
            f"{title}:\n" + "".join(f"- {name}\n" for name in found[:20])
            for title, found in parts.items()
            if found
        )
        if not detail:
            now, before = next(
                pair for pair in zip(given, names, strict=True) if len(set(pair)) > 1
            )
            detail = (
                "Feature names must be in the same order as they were in fit.\n"
                f"Column {now!r} stands where {before!r} stood.\n"
            )
        raise ValueError(
            f"The feature names should match those that were passed during fit.\n{detail}"
            "Pass the columns of feature_names_in_, in that order."
        )
    if len(rows.shape) < 2 or rows.shape[1] != n_columns:
        raise ValueError(
            f"X has {rows.shape[1] if len(rows.shape) > 1 else 'no'} features, but {owner} is "
            f"expecting {n_columns} features as input. Pass the columns that were seen in fit."
        )
