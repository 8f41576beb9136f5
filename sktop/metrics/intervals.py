"""Confidence intervals of metrics, and of the difference between two models."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from sktop.data.arrays import to_numpy
from sktop.data.groups import check_groups
from sktop.data.labels import check_labels, encode_labels
from sktop.data.weights import check_weights
from sktop.metrics import binary
from sktop.metrics.binary import mirror, threshold_within
from sktop.metrics.bootstrap import Cells, CurveMetric, Interval, Resampler
from sktop.metrics.inputs import Sample, check_binary, check_multiclass
from sktop.metrics.multiclass import macro_topk, topk_accuracy, true_ranks
from sktop.thresholds import check_rate
from sktop.typing import Array, Floats, Indices, Mask, Matrix, Params

_MIN_GROUPS = 10
_MAX_RESAMPLES = 1_000_000
# These are computed for thousands of resamples at once. Any other is called for each.
_FAST_METRICS = (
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
Metric = Callable[..., float]
# One model's scores of the positives and of the negatives.
ModelScores = tuple[Sample, Sample]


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


def _cells(
    models: list[ModelScores], ranks: list[tuple[Array, Array]], groups: Sequence[Indices | None]
) -> list[Cells]:
    return [
        Cells([rank[side] for rank in ranks], *models[0][side], groups[side]) for side in (0, 1)
    ]


def tpr_bounds(
    models: list[ModelScores],
    rate: float,
    resampler: Resampler,
    groups: Sequence[Indices | None] = (None, None),
) -> tuple[float, float]:
    """Return the interval of the TPR at an FPR, or of its difference between two models."""
    # Groups can move the threshold further than `_coarsen` allows for.
    ranks = [_coarsen(*model, rate) if groups[0] is None else _rank(*model) for model in models]
    return resampler.curve_bounds(partial(_tpr_at_fpr, rate), *_cells(models, ranks, groups))


def _binary_bounds(
    metric: Metric,
    given: Params,
    scores: list[Matrix],
    groups: Indices | None,
    resampler: Resampler,
) -> tuple[float, float]:
    split = partial(
        check_binary,
        given["y_true"],
        pos_label=given["pos_label"],
        sample_weight=given["sample_weight"],
    )
    models = [split(score) for score in scores]
    sides: list[Indices | None] = [None, None]
    if groups is not None:
        of_positives, of_negatives = (rows.scores.astype(np.intp) for rows in split(groups))
        _check_enough(of_positives, "positive rows")
        _check_enough(of_negatives, "negative rows")
        sides = [of_positives, of_negatives]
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


def _curve_metric(metric: Metric, given: Params, total: float) -> CurveMetric:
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
    metric: Metric,
    given: Params,
    scores: list[Matrix],
    groups: Indices | None,
    resampler: Resampler,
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


def _bounds_of_any_metric(
    metric: Metric,
    y_true: ArrayLike,
    scores: list[Matrix],
    sample_weight: ArrayLike | None,
    groups: Indices | None,
    resampler: Resampler,
) -> tuple[float, float]:
    """Return the interval of a metric that is called on each resample, through its weights."""
    labels = check_labels(y_true, name="y_true")
    weights = check_weights(sample_weight, len(labels))
    weights = np.ones(len(labels)) if weights is None else weights
    (classes, codes), kept = encode_labels(labels), np.flatnonzero(weights)
    arrays = [to_numpy(score) for score in scores]
    # Which added row is the worst is known only for two classes and one score a row.
    is_binary = len(classes) == 2 and arrays[0].ndim == 1
    parts = [kept[codes[kept] == code] for code in (0, 1)] if is_binary else [kept]
    cells = []
    for rows in parts:
        members = None if groups is None else groups[rows]
        if members is not None:
            _check_enough(members, "rows of one class" if is_binary else "rows")
        cells.append(Cells([rows], arrays[0][rows] if is_binary else rows, weights[rows], members))

    def least_and_most(model: int, row_weights: Floats, added: Floats) -> list[float]:
        if not is_binary:
            return 2 * [metric(labels, scores[model], sample_weight=row_weights)]
        # A row of each class is added at the ends of the scores, in one order and in the other.
        extremes = np.sort(arrays[model])[[0, -1]]
        measure = partial(metric, sample_weight=np.r_[row_weights, added])
        both = np.r_[labels, classes]
        return sorted(measure(both, np.r_[arrays[model], x]) for x in (extremes, extremes[::-1]))

    ends = []
    for draws in resampler.draws(*cells):
        drawn, added = (np.hstack(of_classes) for of_classes in zip(*draws, strict=True))
        row_weights = np.zeros((len(drawn), len(labels)))
        row_weights[:, np.concatenate(parts)] = drawn
        resamples = list(zip(row_weights, added, strict=True))
        found = [[least_and_most(i, *x) for x in resamples] for i in range(len(scores))]
        ends.append(np.swapaxes(found, 1, 2))
    return resampler.bounds(ends)


def _check_enough(groups: Indices, what: str) -> None:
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
    n_resamples: int | None = None,
    random_state: int | np.random.RandomState | None = 0,
    **params: Any,
) -> Interval:
    """Return a metric with its confidence interval, or its difference between two models.

    The interval covers the chance in the choice of test rows, and with it that in the threshold. It
    does not cover the chance in training. It errs on the wide side, except that other metrics of
    several classes than `topk_accuracy` and `macro_topk` get a plain bootstrap, which is too narrow
    where errors are few. The result is the named tuple (estimate, low, high).

    Parameters
    ----------
    metric : callable
        A function ``metric(y_true, y_score, sample_weight=...)`` that returns a number, such as
        `tpr_at_fpr` or scikit-learn's ``roc_auc_score``. sktop's binary metrics, `topk_accuracy`
        and `macro_topk` are fast. Any other is called up to twice for each resample and model.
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
    n_resamples : int, optional
        The number of random reweightings of the rows, at most a million. By default 4,000 for the
        fast metrics, and 1,000 for others.
    random_state : int, RandomState or None, default=0
        Seeds the reweightings.
    **params
        The metric's own parameters, such as ``fpr``, ``pos_label`` and ``sample_weight``.
    """
    try:
        call = signature(metric).bind(y_true, y_score, **{"sample_weight": None, **params})
    except TypeError as error:
        raise ValueError(
            "metric must be a function of labels, scores and sample_weight, such as roc_auc_score, "
            f"that takes the other given parameters; got {metric!r}: {error}."
        ) from error
    is_fast = metric in _FAST_METRICS
    if n_resamples is None:
        n_resamples = 4000 if is_fast else 1000
    level = check_rate(confidence_level, "confidence_level", "(0, 1)")
    fewest = round(2 / (1 - level))
    if not isinstance(n_resamples, int | np.integer) or not fewest <= n_resamples <= _MAX_RESAMPLES:
        raise ValueError(
            f"n_resamples must be an integer of at least {fewest} at this confidence_level, and "
            f"at most {_MAX_RESAMPLES:,}; got {n_resamples!r}. The default is enough for most uses."
        )
    scores = [y_score] if baseline is None else [y_score, baseline]
    values = [metric(y_true, score, **params) for score in scores]
    if not isinstance(values[0], Real):
        raise ValueError("metric must return one number. Pass a function that picks or averages.")
    estimate = values[0] - sum(values[1:])
    seed = None if random_state is None else check_random_state(random_state).randint(2**31 - 1)
    resampler = Resampler(level, n_resamples, np.random.default_rng(seed))
    codes = check_groups(groups, np.shape(y_true)[0])
    if is_fast:
        call.apply_defaults()
        bounds = _topk_bounds if metric in (macro_topk, topk_accuracy) else _binary_bounds
        low, high = np.clip(bounds(metric, call.arguments, scores, codes, resampler), -1, 1)
    else:
        low, high = _bounds_of_any_metric(
            partial(metric, **params), y_true, scores, params.get("sample_weight"), codes, resampler
        )
    return Interval(float(estimate), float(min(low, estimate)), float(max(high, estimate)))
