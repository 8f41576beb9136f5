"""From row indices to the built-in network's features."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sktop.data.rows import Rows
from sktop.learners.table.families.sparse import Bag
from sktop.learners.table.features import FeatureLayer, Features
from sktop.training.devices import to_device
from sktop.training.task import Job, with_replayed
from sktop.typing import Indices

# A dense table in memory is encoded once, if that takes no more than this.
_CACHE_BYTES = 1 << 28
_ENCODED_VALUES_AT_ONCE = 1 << 17
_VALUES_FOR_THREADS = 1 << 20  # smaller pieces left two threads hardly faster than one


class TableLoader:
    """Gives the built-in network the features of each member's rows.

    The fit's own rows come with the layer whose target encoding is cross-fitted.
    """

    def __init__(
        self,
        rows: Rows,
        encoding: FeatureLayer,
        device: torch.device,
    ) -> None:
        self.rows, self.encoding, self.device = rows, encoding, device
        self._cache: Tensor | None = None
        small = encoding.n_members * len(rows) * encoding.n_dense * 4 <= _CACHE_BYTES
        # Sparse input gives all features at once, whereas sparse blocks come beside a table.
        was_fitted_sparse = encoding.n_sparse and rows.sparse is None
        if small and not (rows.is_sparse or rows.is_mapped or was_fitted_sparse):
            self._cache = self._dense(np.arange(len(rows))[None])

    def _encode(self, indices: Indices) -> Features:
        batch, blocks = self.rows.take(indices.ravel()), self.rows.take_sparse(indices.ravel())
        return self.encoding.encode(batch, blocks, torch.float32, indices)

    def _dense(self, indices: Indices) -> Tensor:
        # In pieces, which keeps the float64 temporaries in the processor's cache.
        n_members, n_dense = max(len(indices), self.encoding.n_members), self.encoding.n_dense
        dense = torch.empty(n_members, indices.shape[1], n_dense, dtype=torch.float32)
        n_values = _ENCODED_VALUES_AT_ONCE if torch.get_num_threads() == 1 else _VALUES_FOR_THREADS
        size = max(64, n_values // max(n_members * n_dense, 1))
        for start in range(0, indices.shape[1], size):
            dense[:, start : start + size] = self._encode(indices[:, start : start + size]).dense
        return dense

    def load(self, job: Job, ahead: Any, replayed: Indices | None = None) -> Features:
        """Return the features of a job's rows, followed by the replayed ones."""
        indices = with_replayed(job[0], replayed)
        sparse: Bag | Tensor | None = None
        if self._cache is not None:
            flat = indices + np.arange(len(self._cache))[:, None] * len(self.rows)
            dense = self._cache.flatten(0, 1).index_select(0, torch.from_numpy(flat.ravel()))
            if self.encoding.sparse is not None:
                sparse = self.encoding.sparse.bag(self.rows.take_sparse(indices.ravel()))
        elif not self.encoding.n_sparse:
            dense = self._dense(indices)
        else:
            dense, sparse = self._encode(indices)
        if isinstance(sparse, Bag):
            shifts = torch.arange(len(indices)) * self.encoding.n_sparse
            filled = sparse.starts[:: indices.shape[1]].diff()
            parts = (
                sparse.columns + shifts.repeat_interleave(filled),
                sparse.values.float(),
                sparse.starts,
            )
            sparse = Bag(*(to_device(part, self.device) for part in parts))
        dense = dense.view(*indices.shape, self.encoding.n_dense)
        return Features(to_device(dense, self.device), sparse)

    def prefetch(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, None]]:
        """Yield each job with what was loaded ahead for it: nothing."""
        return ((job, None) for job in jobs)
