"""One interface to the rows of arrays, sparse matrices and frames, with checks on them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pyarrow, is_into_dataframe, is_into_series
from numpy.typing import NDArray
from scipy import sparse

from sktop.data.arrays import holds_text, to_numpy
from sktop.data.checks import warn
from sktop.typing import Array, Floats, Indices, Matrix

# A pass over all rows reads about this many values at a time.
_BLOCK_VALUES = 1 << 20
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class Rows:
    """An array, a CSR matrix or a data frame, of which no whole copy is made.

    Parameters
    ----------
    data : ndarray, CSR matrix or data frame
        A memory-mapped array stays on disk.
    sparse_blocks : CSR matrix, optional
        Beside an encoded table, its sparse blocks, such as the words of its texts.
    """

    def __init__(self, data: Matrix, sparse_blocks: Matrix = None) -> None:
        self.data, self.sparse = data, sparse_blocks
        self.is_sparse = sparse.issparse(data)
        self.is_frame = is_into_dataframe(data)
        self.is_mapped = isinstance(data, np.ndarray) and _is_mapped(data)
        self.shape: tuple[int, ...] = tuple(data.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, indices: Indices) -> Matrix:
        """Return a copy of some rows, in the container that holds the data."""
        if self.is_sparse:
            return self.data[indices]
        if self.is_frame:
            return nw.from_native(self.data, eager_only=True)[indices].to_native()
        if self.data.flags.c_contiguous:  # on any other layout, take() copies the whole array
            return np.asarray(self.data.take(indices, axis=0))
        return np.asarray(self.data[indices])

    def take_sparse(self, indices: Indices) -> sparse.csr_array | None:
        """Return some rows of the sparse blocks, or None if there are none."""
        return None if self.sparse is None else self.sparse[indices]

    def blocks(self, indices: Indices | None = None) -> Iterator[Matrix]:
        """Yield some rows, or else all, in blocks of bounded size."""
        indices = np.arange(len(self)) if indices is None else indices
        values = self.data.nnz if self.is_sparse else int(np.prod(self.shape))
        size = max(1, _BLOCK_VALUES * len(self) // max(values, 1))
        for start in range(0, len(indices), size):
            yield self.take(indices[start : start + size])


def _is_mapped(array: object) -> bool:
    """Return whether an array is memory-mapped, or a view of one that is."""
    while array is not None and not isinstance(array, np.memmap):
        array = getattr(array, "base", None)
    return array is not None


def as_rows(X: Matrix) -> Rows:
    """Wrap any supported container, whatever its rows hold."""
    if sparse.issparse(X):
        if X.ndim != 2:
            raise ValueError(f"A sparse X must have two dimensions; got shape {X.shape}.")
        return Rows(X.tocsr())
    if (pa := get_pyarrow()) is not None and isinstance(X, pa.Table | pa.RecordBatch):
        return Rows(_without_views(pa.table(X)))
    if is_into_dataframe(X):
        return Rows(nw.to_native(X, pass_through=True))
    if is_into_series(X):
        data = nw.from_native(X, series_only=True).to_numpy()
    elif isinstance(X, list | tuple):
        data = _from_list(X)
    elif np.ma.isMaskedArray(X):
        data = np.ma.filled(X.astype(np.float64), np.nan)
    elif getattr(X, "is_sparse", False) or getattr(X, "is_sparse_csr", False):
        raise TypeError("X is a sparse torch tensor. Pass a scipy sparse matrix, or X.to_dense().")
    elif any(kind.__name__ == "Dataset" for kind in type(X).__mro__):
        data = np.empty(())  # numpy would load every item
    else:
        data = to_numpy(X)
    if data.ndim == 0:
        raise TypeError(
            f"X must be an array, a data frame, a sparse matrix or a list of rows; got "
            f"{type(X).__name__}. For data that is loaded row by row, pass an array of paths or "
            "indices, with train_transform and eval_transform."
        )
    return Rows(data)


def _without_views(table: Matrix) -> Matrix:
    """Return an Arrow table without the view types, of which Arrow cannot take rows."""
    pa = get_pyarrow()
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    for j, dtype in enumerate(table.schema.types):
        if dtype in plain:
            table = table.set_column(j, table.field(j).name, table.column(j).cast(plain[dtype]))
        elif pa.types.is_dictionary(dtype) and dtype.value_type in plain:
            coded = pa.dictionary(pa.int32(), plain[dtype.value_type])
            table = table.set_column(j, table.field(j).name, table.column(j).cast(coded))
    return table


def _from_list(rows: Sequence[object]) -> Array:
    try:
        return np.asarray(rows, dtype=object if holds_text(rows) else None)
    except ValueError:  # rows of unequal length
        return np.fromiter(rows, dtype=object, count=len(rows))


def sample_of(n_rows: int, size: int) -> NDArray[np.intp]:
    """Return the same sorted random rows every time. Even steps could fall in with a period."""
    if size >= n_rows:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def column_ranges(blocks: Iterable[Array], n_columns: int) -> Floats:
    """Return each column's least and greatest number, or NaN, and its count of gaps."""
    least, most, n_gaps = np.repeat([[np.nan], [np.nan], [0]], n_columns, axis=1)
    for block in blocks:
        least, most = np.fmin(least, np.fmin.reduce(block)), np.fmax(most, np.fmax.reduce(block))
        n_gaps += np.isnan(block).sum(axis=0)
    return np.array([least, most, n_gaps])


def check_table(rows: Rows) -> None:
    """Raise unless the rows form a table with at least one row and one column."""
    shape = rows.shape
    if len(shape) == 1 and len(rows) and isinstance(rows.data[0], Mapping):
        raise ValueError("X is a list of dicts. Make it a data frame first: pd.DataFrame(X).")
    if len(shape) == 1 and any(isinstance(value, str) for value in rows.data[:100]):
        raise ValueError(
            "Expected a 2D table, got a 1D array of text instead. Pass it as a column: "
            "df[['text']], or pd.DataFrame({'text': texts}). Your own module needs "
            "train_transform and eval_transform to read text."
        )
    if len(shape) == 1:
        raise ValueError(
            "Expected a 2D array, got a 1D array instead. Reshape your data with X.reshape(-1, 1) "
            "if it is one column, or X.reshape(1, -1) if it is one row."
        )
    if len(shape) > 2:
        raise ValueError(
            f"X has shape {shape}, but the built-in network takes tables. Flatten it with "
            "X.reshape(len(X), -1), or pass your own module."
        )
    check_not_empty(shape)


def check_not_empty(shape: tuple[int, ...]) -> None:
    """Raise if there are no rows, or no columns."""
    for size, what in zip(shape, ("sample", "feature"), strict=False):
        if size == 0:
            raise ValueError(
                f"Found array with 0 {what}(s) (shape={shape}) while a minimum of 1 is required."
            )


def check_numbers(
    rows: Rows, names: Sequence[str] | None, *, allow_nan: bool, active: Indices | None = None
) -> None:
    """Raise, naming the column, at a value of the active rows that a network cannot take."""
    kind = rows.data.dtype.kind
    if kind == "c":
        raise ValueError("Complex data not supported. Give real and imaginary parts a column each.")
    if kind not in "biuf":
        raise ValueError(
            f"X has dtype {rows.data.dtype}, where numbers are expected. Convert it to numbers, "
            "or pass train_transform and eval_transform with your own module."
        )
    if kind != "f":
        return
    limit = min(_FLOAT32_MAX, float(np.finfo(rows.data.dtype).max))
    values = rows.data.data if rows.is_sparse else rows.data
    extremes = (np.fmin, np.fmax) if allow_nan else (np.minimum, np.maximum)
    if all(abs(extreme.reduce(values, None, initial=0)) <= limit for extreme in extremes):
        return
    for block in rows.blocks(active):
        values = block.data if rows.is_sparse else block
        bad = np.abs(values) > limit if allow_nan else ~(np.abs(values) <= limit)
        if not bad.any():
            continue
        first = int(bad.argmax())
        where = "X"
        if len(rows.shape) == 2:
            column = int(block.indices[first]) if rows.is_sparse else first % rows.shape[1]
            where = f"Column {column if names is None else names[column]!r} of X"
        raise ValueError(f"{where} contains {_describe_bad_value(float(values.flat[first]))}")


def _describe_bad_value(value: float) -> str:
    if np.isnan(value):
        return "NaN, which your own module cannot take. Impute it, as with SimpleImputer."
    if np.isinf(value):
        return "infinity. Replace it with a finite number, or with NaN if the value is missing."
    return f"{value:g}, which is too large for float32. Rescale it, or take its logarithm."


def warn_if_float32_merges(rows: Rows, names: Sequence[str] | None) -> None:
    """Warn of a column whose values differ by less than float32 can tell."""
    if rows.is_sparse or len(rows.shape) != 2 or rows.data.dtype == np.float32:
        return
    sample = np.sort(rows.take(np.arange(0, len(rows), len(rows) // 1000 + 1)), axis=0)
    n_steps, n_steps_in_float32 = (
        np.count_nonzero(values[1:] != values[:-1], axis=0)
        for values in (sample, sample.astype(np.float32))
    )
    large = np.abs(sample[len(sample) // 2].astype(np.float64)) > 2**24
    for column in np.flatnonzero(large & (n_steps_in_float32 < 0.9 * n_steps))[:1].tolist():
        warn(
            f"Column {column if names is None else names[column]!r} has large values with small "
            "differences, which your module's float32 rounds away. Subtract their offset first, "
            "as StandardScaler does."
        )
