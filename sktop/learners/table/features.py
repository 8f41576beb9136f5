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

# A smooth value bends towards this many interquartile ranges.
_SMOOTH_LIMIT = 3.0
# Stands for NaN in a comparison. It is exact in float32, and no column will hold it.
_MISSING_CODE = -(2.0**100)
# The layer's arrays with their number of dimensions. The names are part of the saved format.
ARRAYS = {
    **dict.fromkeys(("cycle_columns", "cycle_units", "cycle_lengths"), 1),
    **{"step_columns": 1, "step_lows": 3, "step_widths": 3, "step_centres": 3},
    **dict.fromkeys(("ramp_columns", "ramp_lows", "ramp_widths"), 1),
    **dict.fromkeys(("flag_columns", "flag_codes", "centres"), 1),
    **{"rate_columns": 2, "rate_bounds": 1, "rate_keys": 1, "rate_tables": 3},
    **dict.fromkeys(("smooth_columns", "smooth_centres", "smooth_scales"), 1),
    **dict.fromkeys(("wide_columns", "wide_scales", "wide_gain"), 1),
}


class Bag(NamedTuple):
    """Sparse features of some rows, in the layout of a CSR matrix."""

    columns: Tensor
    values: Tensor
    starts: Tensor


class Features(NamedTuple):
    """The encoded rows: dense features (members or 1, rows, features), and the sparse ones."""

    dense: Tensor
    wide: Bag | Tensor | None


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
    step_columns: Tensor
    step_lows: Tensor
    step_widths: Tensor
    step_centres: Tensor
    ramp_columns: Tensor
    ramp_lows: Tensor
    ramp_widths: Tensor
    flag_columns: Tensor
    flag_codes: Tensor
    centres: Tensor
    rate_columns: Tensor
    rate_bounds: Tensor
    rate_keys: Tensor
    rate_tables: Tensor
    smooth_columns: Tensor
    smooth_centres: Tensor
    smooth_scales: Tensor
    wide_columns: Tensor
    wide_scales: Tensor
    wide_gain: Tensor

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        super().__init__()
        for name, n_dimensions in ARRAYS.items():
            array = np.asarray(arrays.get(name, np.empty([0] * n_dimensions)), order="C")
            dtype = torch.int64 if name.endswith(("columns", "bounds")) else torch.float64
            self.register_buffer(name, torch.tensor(array, dtype=dtype))
        # Keys are exact in float64 alone, so they are no buffer, which ``float()`` would round.
        keys = self.rate_keys
        del self.rate_keys
        self.rate_keys = keys
        self.n_tables = max(len(self.step_lows), len(self.rate_tables), 1)
        self.n_rates = len(self.rate_columns) * self.rate_tables.shape[2]
        self.n_dense = len(self.step_columns) + len(self.centres)
        self.n_dense += self.n_rates + len(self.smooth_columns)
        self.n_wide = len(self.wide_columns)
        self._most_keys = int(np.diff(self.rate_bounds.numpy()).max(initial=0))
        # A sparse batch is made dense in the narrow columns alone. A column's place is its position
        # among the wide ones, or -2 minus that among the narrow ones, or -1 if it is not used.
        self._narrow, wide = np.unique(self.sources()), self.wide_columns.numpy()
        last = max(self._narrow.max(initial=-1), wide.max(initial=-1))
        self._place = np.full(last + 2, -1, dtype=np.int32)
        self._place[wide] = np.arange(len(wide))
        self._place[self._narrow] = -2 - np.arange(len(self._narrow))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade(state, "feature_layer"))

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return what builds this layer again."""
        arrays = {name: getattr(self, name).numpy(force=True) for name in ARRAYS}
        return {**arrays, "rate_tables": arrays["rate_tables"].astype(np.float32)}  # exactly

    def _inputs(self) -> NDArray[np.int64]:
        """Return the two columns of each dense feature, with cycles counted as columns."""
        before = torch.cat([self.step_columns, self.ramp_columns, self.flag_columns])
        rates = self.rate_columns.reshape(-1, 2).repeat_interleave(self.rate_tables.shape[2], 0)
        twice = [columns[:, None].expand(-1, 2) for columns in (before, self.smooth_columns)]
        return torch.cat([twice[0], rates, twice[1]]).numpy()

    def sources(self) -> NDArray[np.int64]:
        """Return each dense feature's two columns of the table: one twice, unless of a pair."""
        inputs, dates = self._inputs(), self.cycle_columns.numpy()
        return np.concatenate([dates, np.arange(inputs.max(initial=0) + 1)])[inputs]

    def groups(self) -> NDArray[np.intp]:
        """Number the dense features' groups: a number's bins, a target encoding, or one alone."""
        names, rates = -1 - np.arange(self.n_dense), self.n_dense - len(self.smooth_columns)
        names[: self.n_binned] = self._inputs()[: self.n_binned, 0]
        firsts = names[rates - self.n_rates : rates][:: max(self.rate_tables.shape[2], 1)]
        names[rates - self.n_rates : rates] = firsts.repeat(self.rate_tables.shape[2])
        return np.unique(names, return_inverse=True)[1]

    @property
    def n_binned(self) -> int:
        """The number of leading features that are bins, not counting 0/1 columns."""
        columns, counts = np.unique(self.ramp_columns.numpy(), return_counts=True)
        is_binned = (counts > 1) | np.isin(columns, self.smooth_columns.numpy())
        return len(self.step_columns) + int(counts[is_binned].sum())

    def span(self, *, bins: bool, smooth: bool) -> tuple[int, int]:
        """Return the range of the dense features with or without the numbers' two forms."""
        stop = self.n_dense - (0 if smooth else len(self.smooth_columns))
        return 0 if bins else self.n_binned, stop

    def forward(self, x: Tensor) -> Features:
        """Encode a dense batch of shape (rows, columns)."""
        dense = self.dense(x[None])
        if not self.n_wide:
            return Features(dense, None)
        wide = _columns(x, self.wide_columns).to(dense.dtype)
        return Features(dense, self._squash(wide, self.wide_scales))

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
        if words is not None or not (sparse.issparse(batch) or self.n_wide):
            x = torch.from_numpy(np.asarray(batch, dtype=np.float64))
            dense = self.dense(x.reshape(*shape, x.shape[1]), tables, float32)
            return Features(dense, None if words is None else self.bag(words))
        batch = batch if sparse.issparse(batch) else sparse.csr_array(batch)
        batch.sum_duplicates()
        place = self._place.take(batch.indices, mode="clip")
        narrow, cells = np.zeros((batch.shape[0], len(self._narrow))), np.flatnonzero(place < -1)
        rows = np.searchsorted(batch.indptr, cells, side="right") - 1
        narrow[rows, -2 - place[cells]] = batch.data[cells]
        x = torch.from_numpy(narrow).view(*shape, len(self._narrow))
        dense = self.dense(x, tables, float32, is_narrow=len(self._narrow) < batch.shape[1])
        if not self.n_wide:
            return Features(dense, None)
        kept = np.flatnonzero(place >= 0)
        cells = batch.data[kept], place[kept], np.searchsorted(kept, batch.indptr)
        return Features(dense, self.bag(sparse.csr_array(cells, (batch.shape[0], self.n_wide))))

    def bag(self, wide: sparse.csr_array) -> Bag:
        """Return the sparse features of a matrix that has the wide columns alone."""
        columns, starts = (
            torch.from_numpy(wide.indices).long(),
            torch.from_numpy(wide.indptr).long(),
        )
        values = torch.from_numpy(wide.data.astype(np.float64, copy=False))
        return Bag(columns, self._squash(values, self.wide_scales[columns]), starts)

    def dense(
        self,
        x: Tensor,
        tables: tuple[Tensor, Tensor] | None = None,
        float32: bool = False,
        is_narrow: bool = False,
    ) -> Tensor:
        """Return the dense features of rows (members or 1, rows, columns).

        `tables` has other tables of the target encoding, and which one to read for each row.
        With `float32`, the finished features are float32.
        """
        x = x.to(torch.promote_types(x.dtype, self.centres.dtype))
        x = with_cycles(x, self.cycle_columns, self.cycle_units, self.cycle_lengths)
        dtype = torch.float32 if float32 else self.centres.dtype

        def read(columns: Tensor, table: Tensor = x) -> Tensor:
            if is_narrow:
                columns = torch.from_numpy(np.searchsorted(self._narrow, columns.numpy()))
            return _columns(table, columns)

        def bins(columns: Tensor, lows: Tensor, widths: Tensor, centres: Tensor) -> Tensor:
            rises = (read(columns).to(lows.dtype) - lows).div_(widths).to(dtype).clamp_(0, 1)
            return rises.sub_(centres.to(dtype)).nan_to_num_(0.0)

        parts, n_bins = [], len(self.ramp_columns)
        if len(self.step_columns):
            parts.append(
                bins(self.step_columns, self.step_lows, self.step_widths, self.step_centres)
            )
        parts.append(
            bins(self.ramp_columns, self.ramp_lows, self.ramp_widths, self.centres[:n_bins])
        )
        if len(self.flag_columns):
            codes = read(self.flag_columns, x.masked_fill(x.isnan(), _MISSING_CODE))
            is_hot = codes == self.flag_codes.nan_to_num(_MISSING_CODE)
            parts.append(is_hot.to(dtype).sub_(self.centres[n_bins:].to(dtype)))
        if self.n_rates:
            first, second = self.rate_columns.unbind(dim=1)
            keys = keys_of(read(first).double(), read(second).double(), first != second)
            parts.append(self._rates(keys, tables).to(dtype))
        if len(self.smooth_columns):
            z = read(self.smooth_columns).to(self.smooth_centres.dtype).sub_(self.smooth_centres)
            z = z.div_(self.smooth_scales).clamp_(-1e6, 1e6).to(dtype).nan_to_num_(0.0)
            parts.append(z / (1 + (z / _SMOOTH_LIMIT).square()).sqrt())
        size = max(self.n_tables, x.shape[0])
        return torch.cat([part.expand(size, -1, -1) for part in parts], dim=-1)

    def _rates(self, keys: Tensor, tables: tuple[Tensor, Tensor] | None) -> Tensor:
        values, chosen = tables or (self.rate_tables, torch.arange(self.n_tables)[:, None])
        found = find(keys, self.rate_keys.to(keys.device), self.rate_bounds, self._most_keys)
        cells = chosen.to(found.device)[..., None] * values.shape[1] + found
        return nn.functional.embedding(cells, values.flatten(0, 1)).flatten(2)

    def _squash(self, values: Tensor, scales: Tensor) -> Tensor:
        return (torch.asinh(values / scales) * self.wide_gain).nan_to_num(0.0)
