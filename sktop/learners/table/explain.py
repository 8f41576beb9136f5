"""Dividing a row's score among its raw columns, by integrated gradients over the features.

The straight path starts at features of zero, which lie amid the training rows (Sundararajan, Taly
and Yan, 2017).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sktop.data.columns import TableEncoder
from sktop.data.rows import Rows, sample_of
from sktop.learners.table.features import Bag, Features
from sktop.learners.table.network import MeanScore
from sktop.modules.decision import positive_score
from sktop.typing import Floats, Indices

_ROWS_AT_ONCE = 128
_STEPS = 4
_SUMMARY_ROWS = 500
# Sparse input gets the rows for this many filled cells, as most of its columns are seldom filled.
_SUMMARY_CELLS = 50_000


class Summary(NamedTuple):
    """The contributions to some training rows, for each column that has a feature.

    Attributes
    ----------
    means : ndarray
        The mean contribution, from which explanations are measured.
    sizes : ndarray
        The mean distance from it.
    """

    means: Floats
    sizes: Floats


@dataclass(frozen=True)
class Explainer:
    """Explains the score of the class `flagged` against the rest, or else of each row's best."""

    module: MeanScore
    encoder: TableEncoder
    flagged: int | None

    @cached_property
    def columns(self) -> Indices:
        """The columns that have a feature."""
        return np.union1d(self.module.encoding.sources(), self._sparse_sources)

    @cached_property
    def _sparse_sources(self) -> Indices:
        return self.encoder.sources(self.module.encoding.sparse_columns.numpy())

    def explain(self, rows: Rows, summary: Summary | None) -> tuple[Floats, Floats]:
        """Return the contributions (rows, columns), and each row's score without them."""
        means = np.zeros(len(self.columns)) if summary is None else summary.means
        values, bases = np.zeros(rows.shape), np.empty(len(rows))
        for batch, parts, base in self._batches(rows, np.arange(len(rows)), _STEPS):
            values[batch[:, None], self.columns] = parts.toarray() - means
            bases[batch] = base + means.sum()
        return values, bases

    def summarize(self, rows: Rows, training: Indices, codes: Indices) -> Summary:
        """Describe a sample of the training rows, and more of the class that is flagged."""
        size = _SUMMARY_ROWS
        if rows.is_sparse:
            size = int(np.clip(_SUMMARY_CELLS * len(rows) / max(rows.data.nnz, 1), size, 8 * size))
        typical = chosen = training[sample_of(len(training), size)]
        if self.flagged is not None:
            rare = training[codes[training] == self.flagged]
            chosen = np.concatenate([typical, rare[sample_of(len(rare), size // 2)]])
        # One step will do for a mean over rows.
        parts = sparse.vstack([parts for _, parts, _ in self._batches(rows, chosen, 1)], "csr")
        # Each best class has a different score, so those share no mean.
        means = np.ravel(parts[: len(typical)].mean(axis=0)) * (self.flagged is not None)
        centres = means[parts.indices]
        beyond = np.bincount(
            parts.indices, np.abs(parts.data - centres) - np.abs(centres), len(means)
        )
        return Summary(means, np.maximum(np.abs(means) + beyond / len(chosen), 0))

    def _batches(
        self, rows: Rows, indices: Indices, n_steps: int
    ) -> Iterator[tuple[Indices, Any, Floats]]:
        """Yield rows, their parts as a CSR matrix over `columns`, and their scores at zero."""
        layer = self.module.encoding
        # The feature of a pair of columns gives each of them half.
        pairs = np.searchsorted(self.columns, layer.sources()).ravel()
        halves = np.full(len(pairs), 0.5), pairs, np.arange(0, len(pairs) + 1, 2)
        owners = sparse.csr_array(halves, shape=(layer.n_dense, len(self.columns)))
        sparse_owners = np.searchsorted(self.columns, self._sparse_sources)
        for start in range(0, len(indices), _ROWS_AT_ONCE):
            batch = indices[start : start + _ROWS_AT_ONCE]
            features = layer.encode(rows.take(batch), rows.take_sparse(batch))
            dense, of_bag, base, score = self._integrate(features, n_steps)
            parts = sparse.csr_array(dense) @ owners
            if isinstance(bag := features.sparse, Bag):
                cells = of_bag, sparse_owners[bag.columns.numpy()], bag.starts.numpy()
                parts = parts + sparse.csr_array(cells, shape=parts.shape)
            # What the few steps miss is shared out by size, so an unused column keeps its 0.
            sizes = abs(parts).sum(axis=1)
            missed = (score - base - parts.sum(axis=1)) / np.where(sizes > 0, sizes, 1)
            parts.data += np.abs(parts.data) * missed.repeat(np.diff(parts.indptr))
            yield batch, parts, score - parts.sum(axis=1)

    def _integrate(self, features: Features, n_steps: int) -> list[Floats]:
        """Return the dense and the sparse features' parts, and the scores at the path's ends."""
        dense, bag = features
        values = bag.values if isinstance(bag, Bag) else dense.new_zeros(0)
        with torch.no_grad():
            scores = self.module.score(features)
            at_zero = self.module.score(Features(torch.zeros_like(dense[:, :1]), None))
        best = scores.argmax(dim=1, keepdim=True)

        def explained(scores: Tensor) -> Tensor:
            if self.flagged is not None:
                return positive_score(scores, self.flagged)
            if scores.shape[1] == 2:  # as in decision_function, each stands against the other
                scores = scores - scores.flip(1)
            return scores.gather(1, best)[:, 0]

        slopes = [torch.zeros_like(dense), torch.zeros_like(values)]
        nodes, weights = np.polynomial.legendre.leggauss(n_steps)
        for node, weight in zip(((nodes + 1) / 2).tolist(), (weights / 2).tolist(), strict=True):
            point = [(part * node).requires_grad_() for part in (dense, values)]
            scaled = bag._replace(values=point[1]) if isinstance(bag, Bag) else None
            total = explained(self.module.score(Features(point[0], scaled))).sum()
            found = torch.autograd.grad(total, point, allow_unused=True, materialize_grads=True)
            for slope, gradient in zip(slopes, found, strict=True):
                slope.add_(gradient, alpha=weight)
        parts = slopes[0].mul_(dense).sum(dim=0), slopes[1] * values
        return [
            x.numpy(force=True)
            for x in (*parts, explained(at_zero.expand_as(scores)), explained(scores))
        ]
