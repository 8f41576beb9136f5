"""Confidence intervals of the metrics, and of the difference between two models.

The rows, or their groups, get random exponential weights (Rubin's Bayesian bootstrap), and one row
is added: the worst possible one for the lower bound, the best for the upper. For a plain proportion
that is exactly Clopper and Pearson's interval. Unlike the ordinary bootstrap it does not shrink to
a point when no error was seen, and it allows for a true threshold that lies beyond every row.
"""

from collections.abc import Callable, Iterator
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.stats import rankdata
from sklearn.utils import check_random_state

from sktop.data.groups import check_groups
from sktop.metrics import binary
from sktop.metrics.binary import mirror, threshold_within
from sktop.metrics.inputs import Sample, check_binary, check_multiclass
from sktop.metrics.multiclass import macro_topk, topk_accuracy, true_ranks
from sktop.thresholds import check_rate
from sktop.typing import Array, Floats, Mask

# From the weight of the flagged positives and negatives, of shape (resamples, falling thresholds),
# to a metric's values. The last threshold flags every row.
CurveMetric = Callable[[Floats, Floats], Floats]

# Resamples are drawn in blocks of about this many weights.
_BLOCK = 1 << 20
_MIN_GROUPS = 10
_MAX_RESAMPLES = 1_000_000
_METRICS = (
    binary.tpr_at_fpr,
    binary.fpr_at_tpr,
    binary.precision_at_recall,
    binary.recall_at_precision,
    binary.recall_at_top,
    binary.mean_tpr,
    binary.mean_fpr,
    topk_accuracy,
    macro_topk,
)
# One model's scores of the positives and of the negatives.
ModelScores = tuple[Sample, Sample]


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


def _design_effect(scores: Array, weights: Floats, groups: NDArray[np.intp]) -> float:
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
        for [(weights, added)] in self._draws(cells):
            total = weights.sum(axis=1) + added[:, 0]
            hits = [weights @ hit for hit in cells.values]
            ends.append([[hit / total, (hit + added[:, 0]) / total] for hit in hits])
        return self._bounds(ends)

    def curve_bounds(
        self, curve_metric: CurveMetric, positives: Cells, negatives: Cells
    ) -> tuple[float, float]:
        """Return the interval of a metric of the ROC staircase for which higher is better."""
        ends: list[Any] = []
        for draws in self._draws(positives, negatives):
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


def _flagged(weights: Floats, ranks: Array, thresholds: Array) -> Floats:
    """Return the weight at or above each threshold, between those of no row and of all."""
    order = np.argsort(-ranks)
    running = np.pad(np.cumsum(weights[:, order], axis=1), [(0, 0), (1, 0)])
    return running[:, [0, *np.searchsorted(-ranks[order], -thresholds, "right"), len(ranks)]]


def _add_last(flagged: Floats, added: Floats) -> Floats:
    return np.hstack([flagged[:, :-1], flagged[:, -1:] + added])


def _best_recall(tp: Floats, allowed: Mask) -> Floats:
    return tp.max(axis=1, where=allowed, initial=0) / tp[:, -1]


def _tpr_at_fpr(fpr: float, tp: Floats, fp: Floats) -> Floats:
    return _best_recall(tp, fp <= fpr * fp[:, -1:])


def _recall_at_precision(precision: float, tp: Floats, fp: Floats) -> Floats:
    return _best_recall(tp, tp >= precision * (tp + fp))


def _recall_at_top(share: float, tp: Floats, fp: Floats) -> Floats:
    flagged = tp + fp
    return _best_recall(tp, flagged <= share * flagged[:, -1:])


def _precision_at_recall(recall: float, tp: Floats, fp: Floats) -> Floats:
    point = np.arange(len(tp)), np.argmax(tp >= recall * tp[:, -1:], axis=1)
    return tp[point] / (tp[point] + fp[point])


def _mean_tpr(low: float, high: float, tp: Floats, fp: Floats) -> Floats:
    share_of_range = np.clip((high - fp / fp[:, -1:]) / (high - low), 0, 1)
    return np.sum(np.diff(tp, prepend=0) * share_of_range, axis=1) / tp[:, -1]


def _rank(positives: Sample, negatives: Sample) -> tuple[Array, Array]:
    """Replace scores by ranks, with one for all negatives between two neighbouring positives."""
    thresholds = np.unique(positives.scores)
    positive_ranks, negative_ranks = (
        np.searchsorted(thresholds, rows.scores) + np.searchsorted(thresholds, rows.scores, "right")
        for rows in (positives, negatives)
    )
    return positive_ranks, negative_ranks


def _coarsen(positives: Sample, negatives: Sample, rate: float) -> tuple[Array, Array]:
    """Replace scores by ranks among the negatives on which a resample's threshold may fall."""
    weights = np.ones(len(negatives.scores)) if negatives.weights is None else negatives.weights
    unit = weights.max() / weights.sum()
    # Seven standard deviations of the resampled FPR, and fifteen rows for rates near 0 or 1.
    reach = 7 * np.sqrt(rate * (1 - rate) * unit) + 15 * unit
    scratch = Sample(negatives.scores.copy(), negatives.weights)
    top = threshold_within(scratch, max(rate - reach, 0) * negatives.total)
    bottom = threshold_within(scratch, (rate + reach) * negatives.total)
    near = negatives.scores <= top
    if bottom is not None:
        near &= negatives.scores >= bottom
    steps = np.unique(negatives.scores[near])
    # A positive scores above such a negative exactly if its rank is the higher.
    return np.searchsorted(steps, positives.scores), np.searchsorted(steps, negatives.scores)


def _cells(models: list[ModelScores], ranks: list[Any], groups: list[Any]) -> list[Cells]:
    return [
        Cells([rank[side] for rank in ranks], *models[0][side], groups[side]) for side in (0, 1)
    ]


def tpr_bounds(
    models: list[ModelScores], rate: float, resampler: Resampler, groups: Any = (None, None)
) -> tuple[float, float]:
    """Return the interval of the TPR at an FPR, or of its difference between two models."""
    # Groups can move the threshold further than `_coarsen` allows for.
    ranks = [_coarsen(*model, rate) if groups[0] is None else _rank(*model) for model in models]
    return resampler.curve_bounds(partial(_tpr_at_fpr, rate), *_cells(models, ranks, groups))


def _binary_bounds(
    metric: Any, given: dict[str, Any], scores: list[Any], groups: Any, resampler: Resampler
) -> tuple[float, float]:
    split = partial(
        check_binary,
        given["y_true"],
        pos_label=given["pos_label"],
        sample_weight=given["sample_weight"],
    )
    models = [split(score) for score in scores]
    sides: list[Any] = [None, None]
    if groups is not None:
        sides = [rows.scores.astype(np.intp) for rows in split(groups)]
        _check_enough(sides[0], "positive rows")
        _check_enough(sides[1], "negative rows")
    # With the classes swapped and the scores reversed, the TPR is one minus the FPR.
    is_mirrored = metric in (binary.fpr_at_tpr, binary.mean_fpr)
    if is_mirrored:
        models = [(mirror(negatives), mirror(positives)) for positives, negatives in models]
        sides.reverse()
    if metric in (binary.tpr_at_fpr, binary.fpr_at_tpr):
        rate = 1 - given["tpr"] if is_mirrored else given["fpr"]
        low, high = tpr_bounds(models, rate, resampler, sides)
    else:
        curve_metric = _curve_metric(metric, given, sum(rows.total for rows in models[0]))
        cells = _cells(models, [_rank(*model) for model in models], sides)
        low, high = resampler.curve_bounds(curve_metric, *cells)
    whole = 1.0 if len(models) == 1 else 0.0
    return (whole - high, whole - low) if is_mirrored else (low, high)


def _curve_metric(metric: Any, given: dict[str, Any], total: float) -> CurveMetric:
    if metric is binary.precision_at_recall:
        return partial(_precision_at_recall, given["recall"])
    if metric is binary.recall_at_precision:
        return partial(_recall_at_precision, given["precision"])
    if metric is binary.recall_at_top:
        return partial(_recall_at_top, given["top_fraction"] or given["k"] / total)
    if metric is binary.mean_tpr:
        return partial(_mean_tpr, *given["fpr_range"])
    low, high = given["tpr_range"]
    return partial(_mean_tpr, 1 - high, 1 - low)


def _topk_bounds(
    metric: Any, given: dict[str, Any], scores: list[Any], groups: Any, resampler: Resampler
) -> tuple[float, float]:
    data = [
        check_multiclass(given["y_true"], score, given["labels"], given["sample_weight"])
        for score in scores
    ]
    codes = data[0].codes
    weights = np.ones(len(codes)) if data[0].weights is None else data[0].weights
    if metric is macro_topk:
        weights = weights / np.maximum(np.bincount(codes, weights), 1e-300)[codes]
    kept = weights > 0
    if groups is not None:
        _check_enough(groups := groups[kept], "rows")
    ranks = [true_ranks(model)[kept] for model in data]
    hits = [rank <= given["k"] for rank in ranks]
    return resampler.mean_bounds(Cells(hits, ranks[0], weights[kept], groups))


def _check_enough(groups: NDArray[np.intp], what: str) -> None:
    if (found := len(np.unique(groups))) < _MIN_GROUPS:
        raise ValueError(
            f"The {what} come from {found} group(s), and an interval needs {_MIN_GROUPS} to "
            "tell how groups differ. Test on more groups, or use finer ones if those are "
            "independent."
        )


def confidence_interval(
    metric: Callable[..., float],
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    baseline: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    confidence_level: float = 0.95,
    n_resamples: int = 4000,
    random_state: int | np.random.RandomState | None = 0,
    **params: Any,
) -> Interval:
    """Return a metric with its confidence interval, or its difference between two models.

    The interval covers the chance in the choice of test rows, and with it that in the threshold. It
    does not cover the chance in training. It errs on the wide side. The result is the named tuple
    (estimate, low, high).

    Parameters
    ----------
    metric : callable
        Any binary metric of `sktop.metrics`, or `topk_accuracy` or `macro_topk`.
    y_true : array-like of shape (n_samples,)
        True labels.
    y_score : array-like
        Scores, as the metric takes them.
    baseline : array-like, optional
        Another model's scores of the same rows. The result is then the metric of `y_score` minus
        that of `baseline`, which is known more precisely than the two intervals suggest.
    groups : array-like of shape (n_samples,), optional
        Ids of rows that belong together, such as one customer's. Without them, rows must be
        independent.
    confidence_level : float, default=0.95
        The level of the two-sided interval.
    n_resamples : int, default=4000
        The number of random reweightings of the rows, at most a million.
    random_state : int, RandomState or None, default=0
        Seeds the reweightings.
    **params
        The metric's own parameters, such as ``fpr``, ``pos_label`` and ``sample_weight``.
    """
    if metric not in _METRICS:
        names = ", ".join(known.__name__ for known in _METRICS)
        raise ValueError(f"metric must be one of the functions {names}; got {metric!r}.")
    level = check_rate(confidence_level, "confidence_level", "(0, 1)")
    fewest = round(2 / (1 - level))
    if not isinstance(n_resamples, int | np.integer) or not fewest <= n_resamples <= _MAX_RESAMPLES:
        raise ValueError(
            f"n_resamples must be an integer of at least {fewest} at this confidence_level, and "
            f"at most {_MAX_RESAMPLES:,}; got {n_resamples!r}. The default is enough for most uses."
        )
    scores = [y_score] if baseline is None else [y_score, baseline]
    values = [metric(y_true, score, **params) for score in scores]
    estimate = values[0] - sum(values[1:])
    call = signature(metric).bind(y_true, y_score, **params)
    call.apply_defaults()
    seed = None if random_state is None else check_random_state(random_state).randint(2**31 - 1)
    resampler = Resampler(level, n_resamples, np.random.default_rng(seed))
    codes = check_groups(groups, np.shape(y_true)[0])
    bounds = _topk_bounds if metric in (macro_topk, topk_accuracy) else _binary_bounds
    low, high = bounds(metric, call.arguments, scores, codes, resampler)
    return Interval(estimate, max(min(low, estimate), -1.0), min(max(high, estimate), 1.0))
