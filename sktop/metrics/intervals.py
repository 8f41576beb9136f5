"""Confidence intervals of the metrics, and of the difference between two models."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state

from sktop.data.labels import check_groups
from sktop.metrics import binary
from sktop.metrics.binary import cut_within, mirror
from sktop.metrics.inputs import Sample, check_binary, check_multiclass
from sktop.metrics.multiclass import macro_topk, topk_accuracy, true_ranks
from sktop.metrics.resampling import Cells, Floats, Reader, Resampler
from sktop.thresholds import check_rate

_FEWEST_GROUPS = 10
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
Model = tuple[Sample, Sample]


class Interval(NamedTuple):
    """A measured value and the ends of its confidence interval."""

    estimate: float
    low: float
    high: float


def _best_recall(tp: Floats, allowed: NDArray[np.bool_]) -> Floats:
    return tp.max(axis=1, where=allowed, initial=0) / tp[:, -1]


def _tpr_at_fpr(fpr: float, tp: Floats, fp: Floats) -> Floats:
    return _best_recall(tp, fp <= fpr * fp[:, -1:])


def _recall_at_precision(precision: float, tp: Floats, fp: Floats) -> Floats:
    return _best_recall(tp, tp >= precision * (tp + fp))


def _recall_at_top(share: float, tp: Floats, fp: Floats) -> Floats:
    flagged = tp + fp
    return _best_recall(tp, flagged <= share * flagged[:, -1:])


def _precision_at_recall(recall: float, tp: Floats, fp: Floats) -> Floats:
    cut = np.arange(len(tp)), np.argmax(tp >= recall * tp[:, -1:], axis=1)
    return tp[cut] / (tp[cut] + fp[cut])


def _mean_tpr(low: float, high: float, tp: Floats, fp: Floats) -> Floats:
    worth = np.clip((high - fp / fp[:, -1:]) / (high - low), 0, 1)
    return np.sum(np.diff(tp, prepend=0) * worth, axis=1) / tp[:, -1]


def _rank(positives: Sample, negatives: Sample) -> tuple[NDArray[Any], NDArray[Any]]:
    """Replace scores by ranks, with one for all negatives between two neighbouring positives."""
    cuts = np.unique(positives.scores)
    own, rival = (
        np.searchsorted(cuts, rows.scores) + np.searchsorted(cuts, rows.scores, "right")
        for rows in (positives, negatives)
    )
    return own, rival


def _coarsen(rows: Sample, rivals: Sample, rate: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """Replace scores by ranks among the rivals at which a resample's cut can plausibly fall."""
    weights = np.ones(len(rivals.scores)) if rivals.weights is None else rivals.weights
    unit = weights.max() / weights.sum()
    reach = 7 * np.sqrt(rate * (1 - rate) * unit) + 15 * unit
    scratch = Sample(rivals.scores.copy(), rivals.weights)
    top = cut_within(scratch, max(rate - reach, 0) * rivals.total)
    bottom = cut_within(scratch, (rate + reach) * rivals.total)
    near = rivals.scores <= top
    cuts = np.unique(rivals.scores[near if bottom is None else near & (rivals.scores >= bottom)])
    # A row beats a rival exactly if its rank is the higher.
    return np.searchsorted(cuts, rows.scores), np.searchsorted(cuts, rivals.scores)


def _cells(models: list[Model], ranks: list[Any], groups: list[Any]) -> list[Cells]:
    return [
        Cells([rank[side] for rank in ranks], *models[0][side], groups[side]) for side in (0, 1)
    ]


def caught_bounds(
    models: list[Model], rate: float, resampler: Resampler, groups: Any = (None, None)
) -> tuple[float, float]:
    """Return the interval of the TPR at an FPR, or of its difference between two models."""
    # Groups can move the cut further than `_coarsen` allows for.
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
        low, high = caught_bounds(models, rate, resampler, sides)
    else:
        read = _reader(metric, given, sum(rows.total for rows in models[0]))
        cells = _cells(models, [_rank(*model) for model in models], sides)
        low, high = resampler.curve_bounds(read, *cells)
    whole = 1.0 if len(models) == 1 else 0.0
    return (whole - high, whole - low) if is_mirrored else (low, high)


def _reader(metric: Any, given: dict[str, Any], total: float) -> Reader:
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
    if (found := len(np.unique(groups))) < _FEWEST_GROUPS:
        raise ValueError(
            f"The {what} come from {found} group(s), and an interval needs {_FEWEST_GROUPS} to "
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

    The interval covers the chance in the choice of test rows, and with it that in the threshold.
    It does not cover the chance in training. It errs on the wide side.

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

    Returns
    -------
    estimate, low, high : float
        As a named tuple.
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
