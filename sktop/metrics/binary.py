"""Metrics of one class against the rest, at an operating point or over a range of them.

Each rate is one that a real threshold attains: nothing is interpolated, and rows with equal scores
are flagged together.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from sktop.data.checks import check_integer
from sktop.metrics.inputs import Sample, check_binary
from sktop.metrics.make_scorer import supports_make_scorer
from sktop.metrics.measures import measure_binary
from sktop.thresholds import check_rate
from sktop.typing import Array, Floats, Label

# Keeps a product such as 0.29 * 100 from falling on the wrong side of a whole number.
_ROUNDING = 1e-12


def threshold_within(rows: Sample, budget: float) -> float | None:
    """Return the lowest score with at most `budget` weight above it; None if all rows fit.

    Unweighted scores are reordered in place.
    """
    budget *= 1 + _ROUNDING
    if budget >= rows.total:
        return None
    if rows.weights is None:
        return _nth_highest(rows.scores, math.floor(budget))
    order = np.argsort(rows.scores)[::-1]
    return rows.scores[order[np.searchsorted(np.cumsum(rows.weights[order[:-1]]), budget, "right")]]


def threshold_reaching(rows: Sample, share: float) -> float:
    """Return the highest score with at least a positive `share` of the weight at or above it.

    Unweighted scores are reordered in place.
    """
    if rows.weights is None:
        return _nth_highest(rows.scores, math.ceil(share * rows.total * (1 - _ROUNDING)) - 1)
    if share == 1:
        return rows.scores.min()
    order = np.argsort(rows.scores)[::-1]
    reached = np.cumsum(rows.weights[order])
    return rows.scores[order[np.searchsorted(reached, share * reached[-1] * (1 - _ROUNDING))]]


def _nth_highest(scores: Array, n_above: int) -> float:
    index = len(scores) - 1 - n_above
    scores.partition(index)
    return scores[index]


def check_range(bounds: tuple[float, float], name: str) -> tuple[float, float]:
    """Return a range of rates as two floats."""
    if np.shape(bounds) != (2,):
        raise ValueError(f"{name} must be a pair of rates (low, high), got {bounds!r}.")
    low, high = (check_rate(bound, f"Each end of {name}") for bound in bounds)
    if low >= high:
        raise ValueError(f"{name} must be (low, high) with low < high, got {bounds!r}.")
    return low, high


def check_top(k: int | None, top_fraction: float | None) -> None:
    """Check that the top is given either as a count or as a fraction."""
    if (k is None) == (top_fraction is None):
        raise ValueError("Pass exactly one of k (a number of rows) and top_fraction (a share).")
    if k is None:
        check_rate(top_fraction, "top_fraction", "(0, 1]")
    else:
        check_integer("k", k)


@supports_make_scorer(measure_binary)
def tpr_at_fpr(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    fpr: float = 0.01,
    pos_label: Label = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the highest true positive rate of any threshold within a false positive rate.

    Higher is better. Constant scores give 0 at any `fpr` under 1.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels. Every class but `pos_label` is negative.
    y_score : array-like of shape (n_samples,)
        Scores; higher is more positive.
    fpr : float in [0, 1], default=0.01
        The largest share of negatives that may be flagged.
    pos_label : label, optional
        The positive class. Needed unless the labels are {0, 1}, {-1, 1} or booleans.
    sample_weight : array-like of shape (n_samples,), optional
        Row weights.

    Examples
    --------
    >>> tpr_at_fpr([0, 0, 1, 0, 1, 1, 0, 1], [1, 2, 3, 4, 5, 6, 7, 8], fpr=0.25)
    0.75
    """
    fpr = check_rate(fpr, "fpr")
    positives, negatives = check_binary(y_true, y_score, pos_label, sample_weight)
    return positives.share_above(threshold_within(negatives, fpr * negatives.total))


@supports_make_scorer(measure_binary)
def fpr_at_tpr(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    tpr: float = 0.95,
    pos_label: Label = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the lowest false positive rate of any threshold that reaches a true positive rate.

    Lower is better. Constant scores give 1 at any `tpr` above 0.

    Parameters
    ----------
    y_true, y_score, pos_label, sample_weight
        As in `tpr_at_fpr`.
    tpr : float in [0, 1], default=0.95
        The smallest share of positives that must be flagged.

    Examples
    --------
    >>> fpr_at_tpr([0, 0, 1, 0, 1, 1, 0, 1], [1, 2, 3, 4, 5, 6, 7, 8], tpr=1.0)
    0.5
    """
    tpr = check_rate(tpr, "tpr")
    positives, negatives = check_binary(y_true, y_score, pos_label, sample_weight)
    if tpr == 0:
        return 0.0
    return negatives.weigh(negatives.scores >= threshold_reaching(positives, tpr)) / negatives.total


@supports_make_scorer(measure_binary)
def precision_at_recall(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    recall: float = 0.95,
    pos_label: Label = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the precision at the highest threshold that reaches a recall.

    This is the threshold of `fpr_at_tpr`. A lower one may happen to be more precise.

    Parameters
    ----------
    y_true, y_score, pos_label, sample_weight
        As in `tpr_at_fpr`.
    recall : float in (0, 1], default=0.95
        The smallest share of positives that must be flagged.
    """
    recall = check_rate(recall, "recall", "(0, 1]")
    positives, negatives = check_binary(y_true, y_score, pos_label, sample_weight)
    threshold = threshold_reaching(positives, recall)
    true_positives = positives.weigh(positives.scores >= threshold)
    return true_positives / (true_positives + negatives.weigh(negatives.scores >= threshold))


@supports_make_scorer(measure_binary)
def recall_at_precision(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    precision: float = 0.9,
    pos_label: Label = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the highest recall of any threshold that reaches a precision, or 0 if none does.

    Parameters
    ----------
    y_true, y_score, pos_label, sample_weight
        As in `tpr_at_fpr`.
    precision : float in (0, 1], default=0.9
        The smallest share of flagged rows that must be positive.

    Examples
    --------
    >>> recall_at_precision([0, 0, 1, 0, 1, 1, 0, 1], [1, 2, 3, 4, 5, 6, 7, 8], precision=0.75)
    0.75
    """
    precision = check_rate(precision, "precision", "(0, 1]")
    positives, negatives = check_binary(y_true, y_score, pos_label, sample_weight)
    thresholds = np.unique(positives.scores)  # recall rises only at these
    recall = share_at_or_above(positives, thresholds)
    false_positives = share_at_or_above(negatives, thresholds) * (negatives.total / positives.total)
    is_precise = recall >= precision * (1 - _ROUNDING) * (recall + false_positives)
    return float(recall.max(initial=0, where=is_precise))


@supports_make_scorer(measure_binary)
def recall_at_top(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = None,
    top_fraction: float | None = None,
    pos_label: Label = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the share of positives that are among the highest-scored rows.

    Tied rows that do not all fit into the top are all left out. A row of weight 2 counts as two
    rows, towards the size of the top too.

    Parameters
    ----------
    y_true, y_score, pos_label, sample_weight
        As in `tpr_at_fpr`.
    k : int, optional
        The size of the top as a number of rows. Pass this or `top_fraction`.
    top_fraction : float in (0, 1], optional
        The size of the top as a share of all rows.
    """
    check_top(k, top_fraction)
    positives, negatives = check_binary(y_true, y_score, pos_label, sample_weight)
    weights = None
    if positives.weights is not None and negatives.weights is not None:
        weights = np.concatenate([positives.weights, negatives.weights])
    rows = Sample(np.concatenate([positives.scores, negatives.scores]), weights)
    size = k or float(top_fraction or 0) * rows.total
    return positives.share_above(threshold_within(rows, size))


def share_at_or_above(rows: Sample, thresholds: Array) -> Floats:
    """Return, for each threshold, the share of the rows' weight that scores at least as high."""
    if rows.weights is None:
        return (rows.total - np.searchsorted(np.sort(rows.scores), thresholds)) / rows.total
    order = np.argsort(rows.scores)
    from_top = np.append(np.cumsum(rows.weights[order[::-1]])[::-1], 0)
    return from_top[np.searchsorted(rows.scores[order], thresholds)] / from_top[0]


def mirror(rows: Sample) -> Sample:
    """Return the rows with negated scores. With the classes swapped too, TPR becomes 1 - FPR."""
    return Sample(-rows.scores, rows.weights)


def _mean_tpr(positives: Sample, negatives: Sample, low: float, high: float) -> float:
    # A positive is flagged at every FPR from the share of negatives that score at least as high.
    needed_fpr = share_at_or_above(negatives, positives.scores)
    share_of_range = np.clip((high - needed_fpr) / (high - low), 0, 1)
    return float(np.average(share_of_range, weights=positives.weights))


@supports_make_scorer(measure_binary)
def mean_tpr(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    fpr_range: tuple[float, float] = (0.0, 0.05),
    pos_label: Label = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the mean of `tpr_at_fpr` over a range of false positive rates.

    It is the partial AUC: the exact area under the ROC staircase there, divided by the range's
    width. It rests on more rows than a single point does, so it is steadier for tuning.

    Parameters
    ----------
    y_true, y_score, pos_label, sample_weight
        As in `tpr_at_fpr`.
    fpr_range : (float, float), default=(0.0, 0.05)
        The lowest and the highest false positive rate.
    """
    low, high = check_range(fpr_range, "fpr_range")
    positives, negatives = check_binary(y_true, y_score, pos_label, sample_weight)
    return _mean_tpr(positives, negatives, low, high)


@supports_make_scorer(measure_binary)
def mean_fpr(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    tpr_range: tuple[float, float] = (0.9, 1.0),
    pos_label: Label = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the mean of `fpr_at_tpr` over a range of true positive rates. Lower is better.

    Parameters
    ----------
    y_true, y_score, pos_label, sample_weight
        As in `tpr_at_fpr`.
    tpr_range : (float, float), default=(0.9, 1.0)
        The lowest and the highest true positive rate.
    """
    low, high = check_range(tpr_range, "tpr_range")
    positives, negatives = check_binary(y_true, y_score, pos_label, sample_weight)
    return 1 - _mean_tpr(mirror(negatives), mirror(positives), 1 - high, 1 - low)
