"""Random reweightings of test rows, and the bounds that they put on a metric. Internal.

The rows, or their groups, get random exponential weights (the Bayesian bootstrap), and one more
row is imagined: the worst possible one for the lower bound, the best for the upper. For a plain
proportion that is exactly Clopper and Pearson's interval. Unlike the ordinary bootstrap it does not
shrink to a point when no error was seen, and it knows that the true threshold may lie beyond every
row.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import rankdata

Floats = NDArray[np.float64]
# From the weight of the flagged positives and negatives, of shape (resamples, falling thresholds),
# to a metric's values. The last threshold flags every row.
Reader = Callable[[Floats, Floats], Floats]

# Resamples are drawn in blocks of about this many weights.
_BLOCK = 1 << 20


class Cells:
    """Rows merged wherever all models agree on their values, to be reweighted as one.

    Parameters
    ----------
    values : list of ndarray
        What each model says of each row, as far as the metric can tell.
    scores : ndarray
        One model's finest values, which show how alike the rows of a group are.
    weights : ndarray or None
        Positive row weights.
    groups : ndarray or None
        Each row's group code.
    """

    def __init__(
        self,
        values: list[NDArray[Any]],
        scores: NDArray[Any],
        weights: Floats | None,
        groups: NDArray[np.intp] | None = None,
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
            self.imagined, self.n_groups = 1.0, 0
        else:
            self.by_group = sparse.csr_array((weights, (cell, groups)))
            self.imagined = _design_effect(scores, weights, groups)
            self.n_groups = self.by_group.shape[1]

    def draw(self, group_weights: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return random weights of the cells, and of the imagined row, with a row for each draw.

        The imagined row is as heavy as the heaviest real one, times the design effect.
        """
        size = len(group_weights)
        if self.n_groups:
            weights = (self.by_group @ group_weights[:, : self.n_groups].T).T
        else:
            weights = rng.gamma(self.shape, self.scale, (size, len(self.shape)))
        return self.unit * weights, self.unit * rng.exponential(self.imagined, (size, 1))


def _design_effect(scores: NDArray[Any], weights: Floats, groups: NDArray[np.intp]) -> float:
    """Return how many rows tell as much about the mean rank as one independent row does."""
    ranks = rankdata(scores)
    spread = weights * (ranks - np.average(ranks, weights=weights))
    if ranks.min() == ranks.max():  # nothing shows that a group is more than one row repeated
        spread = weights
    return max(float(np.sum(np.bincount(groups, spread) ** 2) / np.sum(spread**2)), 1.0)


class Resampler(NamedTuple):
    """The settings of an interval. Given two models, its methods bound their difference."""

    level: float
    n_resamples: int
    rng: np.random.Generator

    def mean_bounds(self, cells: Cells) -> tuple[float, float]:
        """Return the interval of the share of true values."""
        ends = []
        for [(weights, extra)] in self._draws(cells):
            total = weights.sum(axis=1) + extra[:, 0]
            hits = [weights @ hit for hit in cells.values]
            ends.append([[hit / total, (hit + extra[:, 0]) / total] for hit in hits])
        return self._bounds(ends)

    def curve_bounds(self, read: Reader, positives: Cells, negatives: Cells) -> tuple[float, float]:
        """Return the interval of a metric of the ROC staircase for which higher is better."""
        ends: list[Any] = []
        for (caught, extra), (false, rival) in self._draws(positives, negatives):
            ends.append([])
            for ranks in zip(positives.values, negatives.values, strict=True):
                cuts = np.unique(np.concatenate(ranks))[::-1]
                tp, fp = _flagged(caught, ranks[0], cuts), _flagged(false, ranks[1], cuts)
                # The imagined rows come first and last, in the wrong order or in the right one.
                worst = read(_add_last(tp, extra), fp + rival)
                best = read(tp + extra, _add_last(fp, rival))
                ends[-1].append([worst, best])
        return self._bounds(ends)

    def _draws(self, *classes: Cells) -> Iterator[list[tuple[Floats, Floats]]]:
        n_groups = max(cells.n_groups for cells in classes)
        block = max(_BLOCK // (n_groups + sum(len(cells.values[0]) for cells in classes)), 1)
        for start in range(0, self.n_resamples, block):
            shared = self.rng.exponential(size=(min(block, self.n_resamples - start), n_groups))
            yield [cells.draw(shared, self.rng) for cells in classes]

    def _bounds(self, ends: list[Any]) -> tuple[float, float]:
        """Return the interval from blocks of each model's values with its worst and best row."""
        (low, high), *baseline = np.concatenate(ends, axis=2)
        for worst, best in baseline:
            low, high = low - best, high - worst
        tail = (1 - self.level) / 2
        return float(np.quantile(low, tail)), float(np.quantile(high, 1 - tail))


def _flagged(weights: Floats, ranks: NDArray[Any], cuts: NDArray[Any]) -> Floats:
    """Return the weight at or above each cut, between those of no row and of all."""
    order = np.argsort(-ranks)
    running = np.pad(np.cumsum(weights[:, order], axis=1), [(0, 0), (1, 0)])
    return running[:, [0, *np.searchsorted(-ranks[order], -cuts, "right"), len(ranks)]]


def _add_last(flagged: Floats, extra: Floats) -> Floats:
    return np.hstack([flagged[:, :-1], flagged[:, -1:] + extra])
