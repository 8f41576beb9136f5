"""From a numeric table to features of a bounded size, whatever the columns' scales."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn

from sktop.learners.table.target_encoding import find, keys_of
from sktop.migrations import upgrade
from sktop.typing import Array

# A smooth value bends towards this many interquartile ranges.
_SMOOTH_LIMIT = 3.0
# Stands for NaN in a comparison. It is exact in float32, and no column will hold it.
_MISSING_CODE = -(2.0**100)
# The layer's arrays with their number of dimensions. The names are part of the saved format.
ARRAYS = {
    **dict.fromkeys(("cycle_columns", "cycle_units", "cycle_lengths"), 1),
    **{"split_columns": 1, "split_lows": 3, "split_widths": 3, "split_centres": 3},
    **dict.fromkeys(("bin_columns", "bin_lows", "bin_widths"), 1),
    **dict.fromkeys(("onehot_columns", "onehot_codes", "centres"), 1),
    **{"target_columns": 2, "target_bounds": 1, "target_keys": 1, "target_tables": 3},
    **dict.fromkeys(("smooth_columns", "smooth_centres", "smooth_scales"), 1),
    **dict.fromkeys(("sparse_columns", "sparse_scales", "sparse_gain"), 1),
}


class Bag(NamedTuple):
    """Sparse features of some rows, in the layout of a CSR matrix."""

    columns: Tensor
    values: Tensor
    starts: Tensor


class Features(NamedTuple):
    """The encoded rows: dense features (members or 1, rows, features), and the sparse ones."""

    dense: Tensor
    sparse: Bag | Tensor | None


def _columns(x: Tensor, columns: Tensor) -> Tensor:
    """Return ``x[..., columns]``, in a quarter of the time that indexing takes."""
    return x.gather(-1, columns.expand(*x.shape[:-1], -1))


def with_cycles(x: Tensor, columns: Tensor, units: Tensor, lengths: Tensor) -> Tensor:
    """Put each date's place in its cycles, such as the weekday, in front of the columns."""
    if not len(columns):
        return x
    count = (_columns(x, columns) / units).floor()
    return torch.cat([count - (count / lengths).floor() * lengths, x], dim=-1)


class FeatureLayer(nn.Module):
    """The fixed input layer of the built-in network. It computes in float64.

    The cycles of dates count as further columns, in front of the table's. The dense features are
    about centred, those of a missing number are 0, and they come in this order:

    - *supervised bins*: 0 below a split that a decision tree chose, and 1 above it;
    - the *piecewise-linear encoding* (Gorishniy and others, 2022): a rise from 0 to 1 across each
      quantile bin;
    - *one-hot* categories, and missing indicators, whose code is NaN;
    - the *target encoding* of a value or a pair of values: a log count, and the classes' log odds;
    - a number's *smooth* value ``z / sqrt(1 + (z / 3)²)``, for ``z = (x - median) / IQR``.

    Supervised bins and the target encoding are learnt from labels, so they differ between members.
    A word, or a column of sparse input, becomes ``gain * asinh(x / scale)``, which keeps its zeros.

    Parameters
    ----------
    arrays : dict of ndarray
        This class's buffers. One that is left out is empty.
    """

    cycle_columns: Tensor
    cycle_units: Tensor
    cycle_lengths: Tensor
    split_columns: Tensor
    split_lows: Tensor
    split_widths: Tensor
    split_centres: Tensor
    bin_columns: Tensor
    bin_lows: Tensor
    bin_widths: Tensor
    onehot_columns: Tensor
    onehot_codes: Tensor
    centres: Tensor
    target_columns: Tensor
    target_bounds: Tensor
    target_keys: Tensor
    target_tables: Tensor
    smooth_columns: Tensor
    smooth_centres: Tensor
    smooth_scales: Tensor
    sparse_columns: Tensor
    sparse_scales: Tensor
    sparse_gain: Tensor

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        super().__init__()
        for name, n_dimensions in ARRAYS.items():
            array = np.asarray(arrays.get(name, np.empty([0] * n_dimensions)), order="C")
            dtype = torch.int64 if name.endswith(("columns", "bounds")) else torch.float64
            self.register_buffer(name, torch.tensor(array, dtype=dtype))
        # Keys are exact in float64 alone, so they are no buffer, which ``float()`` would round.
        keys = self.target_keys
        del self.target_keys
        self.target_keys = keys
        self.n_tables = max(len(self.split_lows), len(self.target_tables), 1)
        self.n_target_features = len(self.target_columns) * self.target_tables.shape[2]
        self.n_dense = len(self.split_columns) + len(self.centres)
        self.n_dense += self.n_target_features + len(self.smooth_columns)
        self.n_sparse = len(self.sparse_columns)
        self._most_keys = int(np.diff(self.target_bounds.numpy()).max(initial=0))
        # Of a sparse batch, only the columns with dense features are made dense. A column's place
        # is its position among the sparse ones, or -2 minus that among the dense ones, or else -1.
        dense, others = np.unique(self.sources()), self.sparse_columns.numpy()
        last = max(dense.max(initial=-1), others.max(initial=-1))
        self._dense_columns, self._place = dense, np.full(last + 2, -1, dtype=np.int32)
        self._place[others] = np.arange(len(others))
        self._place[dense] = -2 - np.arange(len(dense))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade(state, "feature_layer"))

    def arrays(self) -> dict[str, Array]:
        """Return what builds this layer again."""
        arrays = {name: getattr(self, name).numpy(force=True) for name in ARRAYS}
        return {**arrays, "target_tables": arrays["target_tables"].astype(np.float32)}  # exactly

    def _inputs(self) -> NDArray[np.int64]:
        """Return the two columns of each dense feature, with cycles counted as columns."""
        before = torch.cat([self.split_columns, self.bin_columns, self.onehot_columns])
        pairs = self.target_columns.reshape(-1, 2).repeat_interleave(self.target_tables.shape[2], 0)
        twice = [columns[:, None].expand(-1, 2) for columns in (before, self.smooth_columns)]
        return torch.cat([twice[0], pairs, twice[1]]).numpy()

    def sources(self) -> NDArray[np.int64]:
        """Return each dense feature's two columns of the table: one twice, unless of a pair."""
        inputs, dates = self._inputs(), self.cycle_columns.numpy()
        return np.concatenate([dates, np.arange(inputs.max(initial=0) + 1)])[inputs]

    def groups(self) -> NDArray[np.intp]:
        """Number the dense features' groups: a number's bins, a target encoding, or one alone."""
        names, stop = -1 - np.arange(self.n_dense), self.n_dense - len(self.smooth_columns)
        names[: self.n_binned] = self._inputs()[: self.n_binned, 0]
        encodings, width = slice(stop - self.n_target_features, stop), self.target_tables.shape[2]
        names[encodings] = names[encodings][:: max(width, 1)].repeat(width)
        return np.unique(names, return_inverse=True)[1]

    @property
    def n_binned(self) -> int:
        """The number of leading features that are bins, not counting 0/1 columns."""
        columns, counts = np.unique(self.bin_columns.numpy(), return_counts=True)
        is_binned = (counts > 1) | np.isin(columns, self.smooth_columns.numpy())
        return len(self.split_columns) + int(counts[is_binned].sum())

    def span(self, *, bins: bool, smooth: bool) -> tuple[int, int]:
        """Return the range of the dense features with or without the numbers' two forms."""
        stop = self.n_dense - (0 if smooth else len(self.smooth_columns))
        return 0 if bins else self.n_binned, stop

    def forward(self, x: Tensor) -> Features:
        """Encode a dense batch of shape (rows, columns)."""
        dense = self.dense(x[None])
        if not self.n_sparse:
            return Features(dense, None)
        values = _columns(x, self.sparse_columns).to(dense.dtype)
        return Features(dense, self._squash(values, self.sparse_scales))

    def encode(
        self,
        batch: Any,
        words: Any = None,
        n_parts: int = 1,
        tables: tuple[Tensor, Tensor] | None = None,
        float32: bool = False,
    ) -> Features:
        """Encode an array with any `words` of its free text, or a CSR matrix, which stays sparse.

        With several parts, the batch holds each member's rows in turn. The rest is as in `dense`.
        """
        shape = (n_parts, batch.shape[0] // n_parts)
        if words is not None or not (sparse.issparse(batch) or self.n_sparse):
            x = torch.from_numpy(np.asarray(batch, dtype=np.float64))
            dense = self.dense(x.reshape(*shape, x.shape[1]), tables, float32)
            return Features(dense, None if words is None else self.bag(words))
        batch = batch if sparse.issparse(batch) else sparse.csr_array(batch)
        batch.sum_duplicates()
        place = self._place.take(batch.indices, mode="clip")
        n_columns, cells = len(self._dense_columns), np.flatnonzero(place < -1)
        table = np.zeros((batch.shape[0], n_columns))
        rows = np.searchsorted(batch.indptr, cells, side="right") - 1
        table[rows, -2 - place[cells]] = batch.data[cells]
        x = torch.from_numpy(table).view(*shape, n_columns)
        dense = self.dense(x, tables, float32, is_subset=n_columns < batch.shape[1])
        if not self.n_sparse:
            return Features(dense, None)
        kept = np.flatnonzero(place >= 0)
        parts = batch.data[kept], place[kept], np.searchsorted(kept, batch.indptr)
        return Features(dense, self.bag(sparse.csr_array(parts, (batch.shape[0], self.n_sparse))))

    def bag(self, matrix: sparse.csr_array) -> Bag:
        """Return the sparse features of a matrix that has the sparse columns alone."""
        columns = torch.from_numpy(matrix.indices).long()
        starts = torch.from_numpy(matrix.indptr).long()
        values = torch.from_numpy(matrix.data.astype(np.float64, copy=False))
        return Bag(columns, self._squash(values, self.sparse_scales[columns]), starts)

    def dense(
        self,
        x: Tensor,
        tables: tuple[Tensor, Tensor] | None = None,
        float32: bool = False,
        is_subset: bool = False,
    ) -> Tensor:
        """Return the dense features of rows (members or 1, rows, columns).

        `tables` has other tables of the target encoding, and which one to read for each row.
        With `float32`, the finished features are float32. With `is_subset`, x has only the columns
        that have dense features.
        """
        x = x.to(torch.promote_types(x.dtype, self.centres.dtype))
        x = with_cycles(x, self.cycle_columns, self.cycle_units, self.cycle_lengths)
        dtype = torch.float32 if float32 else self.centres.dtype

        def read(columns: Tensor, table: Tensor = x) -> Tensor:
            if is_subset:
                columns = torch.from_numpy(np.searchsorted(self._dense_columns, columns.numpy()))
            return _columns(table, columns)

        def bins(columns: Tensor, lows: Tensor, widths: Tensor, centres: Tensor) -> Tensor:
            rises = (read(columns).to(lows.dtype) - lows).div_(widths).to(dtype).clamp_(0, 1)
            return rises.sub_(centres.to(dtype)).nan_to_num_(0.0)

        parts, n_bins = [], len(self.bin_columns)
        if len(self.split_columns):
            parts.append(
                bins(self.split_columns, self.split_lows, self.split_widths, self.split_centres)
            )
        parts.append(bins(self.bin_columns, self.bin_lows, self.bin_widths, self.centres[:n_bins]))
        if len(self.onehot_columns):
            codes = read(self.onehot_columns, x.masked_fill(x.isnan(), _MISSING_CODE))
            is_hot = codes == self.onehot_codes.nan_to_num(_MISSING_CODE)
            parts.append(is_hot.to(dtype).sub_(self.centres[n_bins:].to(dtype)))
        if self.n_target_features:
            first, second = self.target_columns.unbind(dim=1)
            keys = keys_of(read(first).double(), read(second).double(), first != second)
            parts.append(self._target_encoding(keys, tables).to(dtype))
        if len(self.smooth_columns):
            z = read(self.smooth_columns).to(self.smooth_centres.dtype).sub_(self.smooth_centres)
            z = z.div_(self.smooth_scales).clamp_(-1e6, 1e6).to(dtype).nan_to_num_(0.0)
            parts.append(z / (1 + (z / _SMOOTH_LIMIT).square()).sqrt())
        size = max(self.n_tables, x.shape[0])
        return torch.cat([part.expand(size, -1, -1) for part in parts], dim=-1)

    def _target_encoding(self, keys: Tensor, tables: tuple[Tensor, Tensor] | None) -> Tensor:
        values, chosen = tables or (self.target_tables, torch.arange(self.n_tables)[:, None])
        found = find(keys, self.target_keys.to(keys.device), self.target_bounds, self._most_keys)
        cells = chosen.to(found.device)[..., None] * values.shape[1] + found
        return nn.functional.embedding(cells, values.flatten(0, 1)).flatten(2)

    def _squash(self, values: Tensor, scales: Tensor) -> Tensor:
        return (torch.asinh(values / scales) * self.sparse_gain).nan_to_num(0.0)
