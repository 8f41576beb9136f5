"""Features that stay sparse: the encoder's sparse blocks, or the columns of a sparse matrix."""

from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from sktop.data.rows import Rows
from sktop.learners.table.families.base import Arrays, take_columns
from sktop.learners.table.families.smooth import SCALE_SLACK
from sktop.typing import Indices

# Columns of sparse input that are filled this often are encoded like those of a dense table.
_DENSE_SHARE = 0.9
_MAX_DENSE_COLUMNS = 256
_ROWS_AT_ONCE = 10_000


class Bag(NamedTuple):
    """Sparse features of some rows, in the layout of a CSR matrix."""

    columns: Tensor
    values: Tensor
    starts: Tensor


class SparseFeatures(Arrays):
    """``gain * asinh(x / scale)``, which keeps the zeros. `columns` are the encoder's outputs."""

    columns: Tensor
    scales: Tensor
    gain: Tensor

    @classmethod
    def of_blocks(cls, rows: Rows, training: Indices) -> Self:
        """Learn one scale for all of the sparse blocks beside a table."""
        values, width = rows.sparse[training].data, rows.sparse.shape[1]
        scale = np.exp(np.log(values).sum() / max(len(values), 1))
        gain = max(len(values) / len(training), 1.0) ** -0.5
        return cls(
            columns=rows.shape[1] + np.arange(width), scales=np.full(width, scale), gain=[gain]
        )

    @classmethod
    def of_matrix(cls, rows: Rows, training: Indices) -> tuple[Self, Indices]:
        """Learn the features of a sparse matrix. Also return the columns to treat as dense."""
        n_columns = rows.shape[1]
        counts, log_sums = np.zeros(n_columns), np.zeros(n_columns)
        for start in range(0, len(training), _ROWS_AT_ONCE):
            block = rows.take(training[start : start + _ROWS_AT_ONCE])
            block.sum_duplicates()
            block.eliminate_zeros()
            counts += np.bincount(block.indices, minlength=n_columns)
            log_sizes = np.log(np.abs(block.data.astype(np.float64)))
            log_sums += np.bincount(block.indices, log_sizes, minlength=n_columns)
        dense = np.flatnonzero(counts >= _DENSE_SHARE * len(training))
        dense = np.sort(dense[np.argsort(-counts[dense], kind="stable")[:_MAX_DENSE_COLUMNS]])
        others = np.setdiff1d(np.flatnonzero(counts), dense)
        # Geometric means of the filled cells, of each column and of all.
        own = np.exp(log_sums[others] / counts[others])
        common = np.exp(log_sums[others].sum() / max(counts[others].sum(), 1))
        scales = np.clip(common, own / SCALE_SLACK, own * SCALE_SLACK)
        gain = max(counts[others].sum() / len(training), 1.0) ** -0.5
        return cls(columns=others, scales=scales, gain=[gain]), dense

    def forward(self, x: Tensor) -> Tensor:
        """Return the features of a dense batch of all the encoder's outputs."""
        return self._squash(take_columns(x, self.columns).to(self.scales.dtype), self.scales)

    def bag(self, matrix: csr_array) -> Bag:
        """Return the features of a matrix that has these columns alone."""
        columns, starts = (torch.from_numpy(x).long() for x in (matrix.indices, matrix.indptr))
        values = torch.from_numpy(matrix.data.astype(np.float64, copy=False))
        return Bag(columns, self._squash(values, self.scales[columns]), starts)

    def _squash(self, values: Tensor, scales: Tensor) -> Tensor:
        return (torch.asinh(values / scales) * self.gain).nan_to_num(0.0)


def select_columns(matrix: csr_array, columns: Indices) -> csr_array:
    """Return some sorted columns. scipy would take memory for each of a matrix's millions."""
    place = np.searchsorted(columns, matrix.indices)
    kept = np.flatnonzero(
        columns.take(place, mode="clip") == matrix.indices if len(columns) else []
    )
    parts = matrix.data[kept], place[kept], np.searchsorted(kept, matrix.indptr)
    return csr_array(parts, (matrix.shape[0], len(columns)))
