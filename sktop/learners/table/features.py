"""From a numeric table to features of a bounded size, whatever the columns' scales."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn


class Bag(NamedTuple):
    """Sparse features of some rows, in the layout of a CSR matrix."""

    columns: Tensor
    values: Tensor
    starts: Tensor


class Features(NamedTuple):
    """The encoded rows: dense features, and those that stay sparse."""

    dense: Tensor
    wide: Bag | Tensor | None


def _columns(x: Tensor, columns: Tensor) -> Tensor:
    """Return ``x[:, columns]``, in a quarter of the time that indexing takes."""
    return x.gather(1, columns.expand(x.shape[0], -1))


class FeatureLayer(nn.Module):
    """The fixed input layer of the built-in network. It computes in float64.

    There are three kinds of feature. A *ramp* rises from 0 to 1 across one bin of a number. A
    *flag* says whether a column equals a category's code, or is missing (code NaN). Both are
    centred, and a missing number's ramps are 0. A *wide* feature is a column of sparse input,
    ``gain * asinh(x / scale)``, which keeps zeros at zero.

    Parameters
    ----------
    arrays : dict of ndarray
        One array for each of this class's buffers.
    """

    ramp_columns: Tensor
    ramp_lows: Tensor
    ramp_widths: Tensor
    flag_columns: Tensor
    flag_codes: Tensor
    centres: Tensor
    wide_columns: Tensor
    wide_scales: Tensor
    wide_gain: Tensor

    def __init__(self, arrays: dict[str, NDArray[Any]]) -> None:
        super().__init__()
        for name, array in arrays.items():
            dtype = torch.int64 if name.endswith("columns") else torch.float64
            self.register_buffer(name, torch.tensor(np.asarray(array), dtype=dtype))
        # A sparse batch is made dense in these columns alone.
        ramps, flags = self.ramp_columns.numpy(), self.flag_columns.numpy()
        self._narrow = np.union1d(ramps, flags)
        self._narrow_ramps = torch.from_numpy(np.searchsorted(self._narrow, ramps))
        self._narrow_flags = torch.from_numpy(np.searchsorted(self._narrow, flags))
        wide = self.wide_columns.numpy()
        self._wide_position = np.full(wide.max(initial=-1) + 2, -1, dtype=np.int32)
        self._wide_position[wide] = np.arange(len(wide))

    @property
    def n_dense(self) -> int:
        return len(self.centres)

    @property
    def n_wide(self) -> int:
        return len(self.wide_columns)

    def group_sizes(self) -> NDArray[np.intp]:
        """Return the lengths of the runs of dense features: a number's ramps, or one flag."""
        ramps = np.unique(self.ramp_columns.numpy(), return_counts=True)[1]
        return np.concatenate([ramps, np.ones(len(self.flag_columns), dtype=np.intp)])

    def forward(self, x: Tensor) -> Features:
        """Encode a dense batch of shape (rows, columns)."""
        dense = self._dense(x, self.ramp_columns, self.flag_columns)
        if not self.n_wide:
            return Features(dense, None)
        wide = _columns(x, self.wide_columns).double()
        return Features(dense, self._squash(wide, self.wide_scales))

    def encode(self, batch: Any) -> Features:
        """Encode an array or a CSR matrix, which stays sparse."""
        if not sparse.issparse(batch):
            return self(torch.from_numpy(np.asarray(batch, dtype=np.float64)))
        batch.sum_duplicates()
        narrow = torch.from_numpy(batch[:, self._narrow].toarray().astype(np.float64))
        dense = self._dense(narrow, self._narrow_ramps, self._narrow_flags)
        if not self.n_wide:
            return Features(dense, None)
        position = self._wide_position.take(batch.indices, mode="clip")
        kept = np.flatnonzero(position >= 0)
        columns = torch.from_numpy(position[kept].astype(np.int64))
        values = torch.from_numpy(batch.data[kept].astype(np.float64, copy=False))
        starts = torch.from_numpy(np.searchsorted(kept, batch.indptr))
        return Features(
            dense, Bag(columns, self._squash(values, self.wide_scales[columns]), starts)
        )

    def _dense(self, x: Tensor, ramp_columns: Tensor, flag_columns: Tensor) -> Tensor:
        numbers, codes = _columns(x, ramp_columns), _columns(x, flag_columns)
        ramps = numbers.double().sub_(self.ramp_lows).div_(self.ramp_widths).clamp_(0, 1)
        flags = (codes == self.flag_codes) | (codes.isnan() & self.flag_codes.isnan())
        return torch.cat([ramps, flags.double()], dim=1).sub_(self.centres).nan_to_num_(0.0)

    def _squash(self, values: Tensor, scales: Tensor) -> Tensor:
        return (torch.asinh(values / scales) * self.wide_gain).nan_to_num(0.0)
