"""Dividing a row's score among its raw columns, by integrated gradients over the features.

The straight path starts at features of zero, which lie amid the training rows (Sundararajan, Taly
and Yan, 2017).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sktop.data.encoder import TableEncoder
from sktop.data.rows import Rows, sample_of
from sktop.learners.table.families.sparse import Bag
from sktop.learners.table.features import Features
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


class Contributions(NamedTuple):
    """The parts of some rows' scores.

    Attributes
    ----------
    by_column : ndarray or CSR matrix of shape (rows, columns)
    by_sparse_feature : CSR matrix of shape (rows, sparse features)
        The share of each sparse feature, such as a word, in the part of its column.
    bases : ndarray of shape (rows,)
        The scores without the columns' parts.
    """

    by_column: Floats | sparse.csr_array
    by_sparse_feature: sparse.csr_array
    bases: Floats


@dataclass(frozen=True)
class Explainer:
    """Explains the score of the class `flagged` against the rest, or else of each row's best."""

    module: MeanScore
    encoder: TableEncoder
    flagged: int | None

    @cached_property
    def columns(self) -> Indices:
        """The columns of X that have a feature."""
        return np.union1d(self._dense_sources[self._credit.indices], self._sparse_sources)

    @cached_property
    def _credit(self) -> sparse.csr_array:
        return self.module.encoding.credit()

    @cached_property
    def _dense_sources(self) -> Indices:
        return self.encoder.sources(self.module.encoding.columns.numpy())

    @cached_property
    def sparse_outputs(self) -> Indices:
        """The encoder's output that each sparse feature reads."""
        features = self.module.encoding.sparse
        return np.empty(0, np.intp) if features is None else features.columns.numpy()

    @cached_property
    def _sparse_sources(self) -> Indices:
        return self.encoder.sources(self.sparse_outputs)

    def explain(self, rows: Rows, summary: Summary | None) -> Contributions:
        """Return the contributions of all of X's columns, measured from any summary's means."""
        means = np.zeros(len(self.columns)) if summary is None else summary.means
        batches = list(self._batches(rows, np.arange(len(rows)), _STEPS))
        values = np.zeros((len(rows), self.encoder.n_columns))
        values[:, self.columns] = sparse.vstack([x.by_column for x in batches]).toarray()
        values[:, self.columns] -= means
        bases = np.concatenate([x.bases for x in batches]) + means.sum()
        by_feature = sparse.vstack([x.by_sparse_feature for x in batches], "coo")
        # The words of a text share their column's mean, which would otherwise pass for a reason.
        owners = np.searchsorted(self.columns, self._sparse_sources)[by_feature.col]
        cells = by_feature.row.astype(np.int64) * len(means) + owners
        _, cell, n_features = np.unique(cells, return_inverse=True, return_counts=True)
        by_feature.data -= means[owners] / n_features[cell]
        return Contributions(values, by_feature.tocsr(), bases)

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
        parts = sparse.vstack([x.by_column for x in self._batches(rows, chosen, 1)], "csr")
        # Each best class has a different score, so those share no mean.
        means = np.ravel(parts[: len(typical)].mean(axis=0)) * (self.flagged is not None)
        centres = means[parts.indices]
        beyond = np.bincount(
            parts.indices, np.abs(parts.data - centres) - np.abs(centres), len(means)
        )
        return Summary(means, np.maximum(np.abs(means) + beyond / len(chosen), 0))

    def _batches(self, rows: Rows, indices: Indices, n_steps: int) -> Iterator[Contributions]:
        """Yield the contributions to batches of rows, as CSR matrices over `columns`."""
        layer, credit = self.module.encoding, self._credit
        owners = np.searchsorted(self.columns, self._dense_sources[credit.indices])
        shape = layer.n_dense, len(self.columns)
        credit = sparse.csr_array((credit.data, owners, credit.indptr), shape)
        sparse_owners = np.searchsorted(self.columns, self._sparse_sources)
        for start in range(0, len(indices), _ROWS_AT_ONCE):
            batch = indices[start : start + _ROWS_AT_ONCE]
            features = layer.encode(rows.take(batch), rows.take_sparse(batch))
            dense, of_bag, base, score = self._integrate(features, n_steps)
            parts = sparse.csr_array(dense) @ credit
            by_feature = sparse.csr_array((len(batch), layer.n_sparse))
            if isinstance(bag := features.sparse, Bag):
                columns, starts = bag.columns.numpy(), bag.starts.numpy()
                by_feature = sparse.csr_array(
                    (of_bag, columns, starts), by_feature.shape, copy=True
                )
                parts = parts + sparse.csr_array(
                    (of_bag, sparse_owners[columns], starts), parts.shape
                )
            # What the few steps miss is shared out by size, so an unused column keeps its 0.
            sizes = abs(parts).sum(axis=1)
            missed = (score - base - parts.sum(axis=1)) / np.where(sizes > 0, sizes, 1)
            parts.data += np.abs(parts.data) * missed.repeat(np.diff(parts.indptr))
            yield Contributions(parts, by_feature, score - parts.sum(axis=1))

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
