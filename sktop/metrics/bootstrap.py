"""A Bayesian bootstrap with an added row.

The rows, or their groups, get random exponential weights (Rubin's Bayesian bootstrap), and one row
is added: the worst possible one for the lower bound, the best for the upper. For a plain proportion
that is exactly Clopper and Pearson's interval. Unlike the ordinary bootstrap it does not shrink to
a point when no error was seen, and it allows for a true threshold that lies beyond every row.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.stats import rankdata

from sktop.typing import Array, Floats, Indices

# From the weight of the flagged positives and negatives, of shape (resamples, falling thresholds),
# to a metric's values. The last threshold flags every row.
CurveMetric = Callable[[Floats, Floats], Floats]

# Resamples are drawn in blocks of about this many weights.
_BLOCK = 1 << 20


class Interval(NamedTuple):
    """A measured value and the ends of its confidence interval."""

    estimate: float
    low: float
    high: float


class Cells:
    """Rows merged wherever all models agree on their values, to be reweighted as one.

    `values` holds what each model says of each row, as far as the metric can tell. One model's
    exact `scores` show how alike the rows of a group are. The weights must be positive.
    """

    def __init__(
        self,
        values: list[Array],
        scores: Array,
        weights: Floats | None,
        groups: Indices | None = None,
    ) -> None:
        self.unit = 1.0 if weights is None else weights.max()
        weights = np.ones(len(scores)) if weights is None else weights / self.unit
        key = np.zeros(len(weights), dtype=np.int64)
        for column in values:
            distinct = np.unique(column)
            key = key * len(distinct) + np.searchsorted(distinct, column)
        _, first, cell = np.unique(key, return_index=True, return_inverse=True)
        self.values = [column[first] for column in values]
        if groups is None:
            # A gamma variable with the mean and variance of the sum of the rows' random weights.
            mean = np.maximum(np.bincount(cell, weights), 1e-300)
            self.scale = np.maximum(np.bincount(cell, weights**2) / mean, 1e-300)
            self.shape = mean / self.scale
            self.added_weight, self.n_groups = 1.0, 0
        else:
            self.by_group = sparse.csr_array((weights, (cell, groups)))
            self.added_weight = _design_effect(scores, weights, groups)
            self.n_groups = self.by_group.shape[1]

    def draw(self, group_weights: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return random weights of the cells, and of the added row, with a row for each draw.

        The added row is as heavy as the heaviest real one, times the design effect.
        """
        size = len(group_weights)
        if self.n_groups:
            weights = (self.by_group @ group_weights[:, : self.n_groups].T).T
        else:
            weights = rng.gamma(self.shape, self.scale, (size, len(self.shape)))
        return self.unit * weights, self.unit * rng.exponential(self.added_weight, (size, 1))


def _design_effect(scores: Array, weights: Floats, groups: Indices) -> float:
    """Return how many rows tell as much about the mean rank as one independent row does."""
    ranks = rankdata(scores)
    residuals = weights * (ranks - np.average(ranks, weights=weights))
    if ranks.min() == ranks.max():  # nothing shows that a group is more than one row repeated
        residuals = weights
    return max(float(np.sum(np.bincount(groups, residuals) ** 2) / np.sum(residuals**2)), 1.0)


class Resampler(NamedTuple):
    """The settings of an interval. Given two models, its methods bound their difference."""

    level: float
    n_resamples: int
    rng: np.random.Generator

    def mean_bounds(self, cells: Cells) -> tuple[float, float]:
        """Return the interval of the share of true values."""
        ends = []
        for [(weights, added)] in self.draws(cells):
            total = weights.sum(axis=1) + added[:, 0]
            hits = [weights @ hit for hit in cells.values]
            ends.append([[hit / total, (hit + added[:, 0]) / total] for hit in hits])
        return self.bounds(ends)

    def curve_bounds(
        self, curve_metric: CurveMetric, positives: Cells, negatives: Cells
    ) -> tuple[float, float]:
        """Return the interval of a metric of the ROC staircase for which higher is better."""
        ends: list[list[list[Floats]]] = []
        for draws in self.draws(positives, negatives):
            (positive_weights, added_positive), (negative_weights, added_negative) = draws
            ends.append([])
            for ranks in zip(positives.values, negatives.values, strict=True):
                thresholds = np.unique(np.concatenate(ranks))[::-1]
                tp = _flagged(positive_weights, ranks[0], thresholds)
                fp = _flagged(negative_weights, ranks[1], thresholds)
                # The added rows come first and last, in the wrong order or in the right one.
                worst = curve_metric(_add_last(tp, added_positive), fp + added_negative)
                best = curve_metric(tp + added_positive, _add_last(fp, added_negative))
                ends[-1].append([worst, best])
        return self.bounds(ends)

    def draws(self, *classes: Cells) -> Iterator[list[tuple[Floats, Floats]]]:
        """Yield blocks of resamples, as the result of `Cells.draw` for each class."""
        n_groups = max(cells.n_groups for cells in classes)
        block = max(_BLOCK // (n_groups + sum(len(cells.values[0]) for cells in classes)), 1)
        for start in range(0, self.n_resamples, block):
            shared = self.rng.exponential(size=(min(block, self.n_resamples - start), n_groups))
            yield [cells.draw(shared, self.rng) for cells in classes]

    def bounds(self, ends: Sequence[ArrayLike]) -> tuple[float, float]:
        """Return the interval from blocks of each model's values with its worst and best row."""
        (low, high), *baseline = np.concatenate(ends, axis=2)
        for worst, best in baseline:
            low, high = low - best, high - worst
        tail = (1 - self.level) / 2
        return float(np.quantile(low, tail)), float(np.quantile(high, 1 - tail))


def _flagged(weights: Floats, ranks: Array, thresholds: Array) -> Floats:
    """Return the weight at or above each threshold, between those of no row and of all."""
    order = np.argsort(-ranks)
    running = np.pad(np.cumsum(weights[:, order], axis=1), [(0, 0), (1, 0)])
    return running[:, [0, *np.searchsorted(-ranks[order], -thresholds, "right"), len(ranks)]]


def _add_last(flagged: Floats, added: Floats) -> Floats:
    return np.hstack([flagged[:, :-1], flagged[:, -1:] + added])
