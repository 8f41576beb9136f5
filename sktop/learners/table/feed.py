"""From row indices to the built-in network's features."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sktop.data.rows import Indices, Rows
from sktop.learners.table.features import Bag, FeatureLayer, Features
from sktop.training.devices import to_device
from sktop.training.recipe import Job, with_carried

# A dense table in memory is encoded once, if that takes no more than this.
_CACHE_BYTES = 1 << 27
_ENCODED_VALUES_AT_ONCE = 1 << 17


class TableFeed:
    """Gives the built-in network the features of each member's rows."""

    def __init__(self, rows: Rows, encoding: FeatureLayer, device: torch.device) -> None:
        self.rows, self.encoding, self.device = rows, encoding, device
        self._cache: Tensor | None = None
        small = len(rows) * encoding.n_dense * 4 <= _CACHE_BYTES
        if small and not (rows.is_sparse or rows.is_mapped or encoding.n_wide):
            self._cache = self._dense(np.arange(len(rows)))

    def _dense(self, indices: Indices) -> Tensor:
        # In pieces, which keeps the float64 temporaries in the processor's cache.
        dense = torch.empty(len(indices), self.encoding.n_dense, dtype=torch.float32)
        size = max(1, _ENCODED_VALUES_AT_ONCE // max(self.encoding.n_dense, 1))
        for start in range(0, len(indices), size):
            batch = self.rows.take(indices[start : start + size])
            dense[start : start + size] = self.encoding.encode(batch).dense
        return dense

    def load(self, job: Job, ahead: Any, carried: Indices | None = None) -> Features:
        """Return the features of a job's rows, followed by the carried ones."""
        indices = with_carried(job[0], carried)
        flat, wide = indices.ravel(), None
        if self._cache is not None:
            dense = self._cache.index_select(0, torch.from_numpy(flat))
        elif not self.encoding.n_wide:
            dense = self._dense(flat)
        else:
            dense, wide = self.encoding.encode(sparse.csr_matrix(self.rows.take(flat)))
        if isinstance(wide, Bag):
            shifts = torch.arange(len(indices)) * self.encoding.n_wide
            filled = wide.starts[:: indices.shape[1]].diff()
            parts = (
                wide.columns + shifts.repeat_interleave(filled),
                wide.values.float(),
                wide.starts,
            )
            wide = Bag(*(to_device(part, self.device) for part in parts))
        dense = dense.float().view(*indices.shape, self.encoding.n_dense)
        return Features(to_device(dense, self.device), wide)

    def prefetch(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, None]]:
        """Yield each job with what was loaded ahead for it: nothing."""
        return ((job, None) for job in jobs)
