"""One interface to the rows of arrays, sparse matrices and frames, read a batch at a time."""

from collections.abc import Iterator
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pyarrow, is_into_dataframe, is_into_series
from numpy.typing import NDArray
from scipy import sparse

from sktop.data.labels import holds_text, to_numpy

Indices = NDArray[np.integer]

# A pass over all rows reads about this many values at a time.
_BLOCK_VALUES = 1 << 20


class Rows:
    """An array, a CSR matrix or a data frame, of which no whole copy is made.

    Parameters
    ----------
    data : ndarray, CSR matrix or data frame
        A memory-mapped array stays on disk.
    words : CSR matrix, optional
        Beside an encoded table, the TF-IDF features of its columns of free text.
    """

    def __init__(self, data: Any, words: Any = None) -> None:
        self.data, self.words = data, words
        self.is_sparse = sparse.issparse(data)
        self.is_frame = is_into_dataframe(data)
        self.is_mapped = isinstance(data, np.ndarray) and _is_mapped(data)
        self.shape: tuple[int, ...] = tuple(data.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, indices: Indices) -> Any:
        """Return a copy of some rows, in the container that holds the data."""
        if self.is_sparse:
            return self.data[indices]
        if self.is_frame:
            return nw.from_native(self.data, eager_only=True)[indices].to_native()
        if self.data.flags.c_contiguous:  # on any other layout, take() copies the whole array
            return np.asarray(self.data.take(indices, axis=0))
        return np.asarray(self.data[indices])

    def take_words(self, indices: Indices) -> Any:
        """Return some rows of `words`, or None if there is no free text."""
        return None if self.words is None else self.words[indices]

    def blocks(self) -> Iterator[Any]:
        """Yield all rows in order, in blocks of bounded size."""
        values = self.data.nnz if self.is_sparse else int(np.prod(self.shape))
        size = max(1, _BLOCK_VALUES * len(self) // max(values, 1))
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, min(start + size, len(self))))


def _is_mapped(array: Any) -> bool:
    """Return whether an array is memory-mapped, or a view of one that is."""
    while array is not None and not isinstance(array, np.memmap):
        array = getattr(array, "base", None)
    return array is not None


def as_rows(X: Any) -> Rows:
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


def _without_views(table: Any) -> Any:
    """Return an Arrow table without the view types, of which Arrow cannot take rows."""
    pa = get_pyarrow()
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    for j, dtype in enumerate(table.schema.types):
        if dtype in plain:
            table = table.set_column(j, table.field(j).name, table.column(j).cast(plain[dtype]))
    return table


def _from_list(rows: list[Any] | tuple[Any, ...]) -> NDArray[Any]:
    try:
        return np.asarray(rows, dtype=object if holds_text(rows) else None)
    except ValueError:  # rows of unequal length
        return np.fromiter(rows, dtype=object, count=len(rows))
