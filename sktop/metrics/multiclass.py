"""Metrics of scores or prediction sets, with one column for each class.

A tie counts against the true class, and a class without a column is a miss.
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sktop.data.arrays import to_numpy
from sktop.data.checks import check_choice, check_integer
from sktop.data.labels import check_labels, encode_labels, positive_index
from sktop.metrics.binary import fpr_at_tpr, threshold_reaching
from sktop.metrics.inputs import ClassScores, check_binary, check_multiclass
from sktop.metrics.make_scorer import supports_make_scorer
from sktop.metrics.measures import measure_multiclass, measure_sets
from sktop.metrics.responses import class_scores, margin, positive_scores
from sktop.metrics.wrappers import fitted_classes, resolve_pos_label
from sktop.thresholds import check_rate
from sktop.typing import Array, Estimator, Floats, Label, Matrix, Params, Vector


def true_ranks(data: ClassScores) -> Floats:
    """Return the rank of each row's class: 1 for the best, infinite if it has no column."""
    ranks = np.count_nonzero(data.scores >= data.true_scores[:, None], axis=1)
    return np.where(data.columns < 0, np.inf, ranks)


def training_counts(classes: Array, y_train: ArrayLike) -> NDArray[np.intp]:
    """Return how often each class occurs in the training labels."""
    seen, codes = encode_labels(check_labels(y_train, name="y_train"))
    count_of = dict(zip(seen.tolist(), np.bincount(codes).tolist(), strict=True))
    counts = np.array([count_of.get(label, 0) for label in classes.tolist()])
    if not counts.any():
        raise ValueError("y_train and y_true have no label in common. Encode both in the same way.")
    return counts


@supports_make_scorer(measure_multiclass)
def topk_accuracy(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int = 5,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the share of rows whose class is among the k best scored.

    Unlike in scikit-learn's ``top_k_accuracy_score``, a tie counts against the true class, and a
    class without a column is a miss.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels.
    y_score : array-like of shape (n_samples, n_classes)
        Scores or probabilities.
    k : int, default=5
        The number of guesses.
    labels : array-like of shape (n_classes,), optional
        The class of each column, usually ``estimator.classes_``. By default a data frame's column
        names, or else the sorted classes of `y_true`, which is right only if they are the very
        classes that the model knows.
    sample_weight : array-like of shape (n_samples,), optional
        Row weights.
    """
    k = check_integer("k", k)
    data = check_multiclass(y_true, y_score, labels, sample_weight)
    return float(np.average(true_ranks(data) <= k, weights=data.weights))


@supports_make_scorer(measure_multiclass)
def macro_topk(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int = 5,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the mean, over the classes in `y_true`, of each one's top-k accuracy.

    The parameters and the rule for ties are those of `topk_accuracy`. Weights act within each
    class, and a class of zero weight is left out.

    Examples
    --------
    >>> macro_topk(["a", "a", "a", "b"], [[2, 1], [2, 1], [2, 1], [2, 1]], k=1)
    0.5
    """
    k = check_integer("k", k)
    data = check_multiclass(y_true, y_score, labels, sample_weight)
    return float(np.nanmean(data.class_means(true_ranks(data) <= k)))


@supports_make_scorer(measure_multiclass)
def topk_by_frequency(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    y_train: ArrayLike,
    k: int = 5,
    bounds: tuple[int, int] = (20, 100),
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> dict[str, float]:
    """Return `macro_topk` for the classes with few, a medium number of, and many training rows.

    The keys are "few", "medium" and "many". A group with no class in `y_true` has NaN.

    Parameters
    ----------
    y_true, y_score, k, sample_weight
        As in `topk_accuracy`. Weights act within each class.
    y_train : array-like
        The training labels, which give each class's frequency.
    bounds : (int, int), default=(20, 100)
        The fewest and the most training rows of a "medium" class, both included.
    labels : array-like of shape (n_classes,), optional
        The class of each column. By default the sorted classes of `y_train`.
    """
    k = check_integer("k", k)
    if np.shape(bounds) != (2,) or not 0 <= bounds[0] <= bounds[1]:
        raise ValueError(f"bounds must be two row counts (low, high) in order, got {bounds!r}.")
    data = check_multiclass(y_true, y_score, labels, sample_weight, y_train=y_train)
    accuracy = data.class_means(true_ranks(data) <= k)
    counts = training_counts(data.classes, y_train)
    group_of = (counts >= bounds[0]).astype(int) + (counts > bounds[1])
    result = {}
    for group, name in enumerate(["few", "medium", "many"]):
        members = accuracy[(group_of == group) & ~np.isnan(accuracy)]
        result[name] = float(members.mean()) if len(members) else np.nan
    return result


def measure_error_at_tpr(
    _metric: object, estimator: Estimator, X: Matrix, y_true: Vector, params: Params
) -> float:
    """Return `error_at_tpr` of a classifier, whose critical class may have a score of its own."""
    y_true, labels = check_labels(y_true, name="y_true"), fitted_classes(estimator)
    pos_label = resolve_pos_label(estimator, params["pos_label"], y_true)
    data = check_multiclass(y_true, class_scores(estimator, X), labels, params["sample_weight"])
    ranking = positive_scores(estimator, X, pos_label)
    tpr = check_rate(params["tpr"], "tpr", "(0, 1]")
    return error_of_the_rest(data, ranking, positive_index(labels, pos_label), tpr)


@supports_make_scorer(measure_error_at_tpr)
def error_at_tpr(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    tpr: float = 0.95,
    pos_label: Label = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the other classes' mean error when a critical class reaches a true positive rate.

    Rows at or above the highest threshold that reaches `tpr` get the critical class, and any other
    row the best of the rest. With two classes this is `fpr_at_tpr`. Every other class in `y_true`
    counts the same. Lower is better.

    Parameters
    ----------
    y_true, labels, sample_weight
        As in `topk_accuracy`. Weights act within each class.
    y_score : array-like of shape (n_samples, n_classes)
        If every row is a probability distribution, rows are ranked by the critical class's
        probability; otherwise by its column's lead over the best other one. With two classes,
        the critical class's scores alone will do.
    tpr : float in (0, 1], default=0.95
        The smallest share of the critical class that must be found.
    pos_label : label, optional
        The critical class. Needed unless the labels are {0, 1}, {-1, 1} or booleans.
    """
    tpr = check_rate(tpr, "tpr", "(0, 1]")
    if to_numpy(y_score).ndim == 1 and len(encode_labels(y_true)[0]) <= 2:
        return fpr_at_tpr(
            y_true, y_score, tpr=tpr, pos_label=pos_label, sample_weight=sample_weight
        )
    data = check_multiclass(y_true, y_score, labels, sample_weight)
    critical = positive_index(data.labels, pos_label)
    if data.scores.min() >= 0 and np.allclose(data.scores.sum(axis=1), 1, atol=1e-3):
        ranking = data.scores[:, critical]
    else:
        ranking = margin(data.scores, critical)
    return error_of_the_rest(data, ranking, critical, tpr)


def error_of_the_rest(data: ClassScores, ranking: Array, critical: int, tpr: float) -> float:
    """Return `error_at_tpr` for given scores of the class in column `critical`."""
    positives, _ = check_binary(data.columns == critical, ranking, None, data.weights)
    as_good = data.scores >= data.true_scores[:, None]
    as_good[:, critical] = False
    wrong = (ranking >= threshold_reaching(positives, tpr)) | (data.columns < 0)
    wrong |= np.count_nonzero(as_good, axis=1) > 1
    errors = data.class_means(wrong)
    return float(np.nanmean(np.delete(errors, data.codes[data.columns == critical][0])))


@supports_make_scorer(measure_sets)
def set_coverage(
    y_true: ArrayLike,
    y_set: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    average: Literal["micro", "macro"] | None = "micro",
    sample_weight: ArrayLike | None = None,
) -> float | Floats:
    """Return the share of rows whose set holds their class.

    A class without a column is a miss. Higher is better, at the same `set_size`.

    Parameters
    ----------
    y_true, labels, sample_weight
        As in `topk_accuracy`. Under "macro", weights act within each class.
    y_set : array-like of bool, of shape (n_samples, n_classes)
        Whether each class is in each row's set, as ``predict_set`` gives it.
    average : {"micro", "macro"} or None, default="micro"
        Whether every row or every class in `y_true` counts the same. None gives a figure for the
        class of each column, which is NaN if it has no rows.

    Examples
    --------
    >>> set_coverage(["a", "b"], [[True, True], [True, False]])
    0.5
    """
    data = _check_sets(y_true, y_set, labels, sample_weight)
    return _mean(data, data.true_scores * (data.columns >= 0), average)


@supports_make_scorer(measure_sets)
def set_size(
    y_true: ArrayLike,
    y_set: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    average: Literal["micro", "macro"] | None = "micro",
    sample_weight: ArrayLike | None = None,
) -> float | Floats:
    """Return the mean number of classes in a row's set.

    The parameters are those of `set_coverage`. Lower is better, at the same coverage.

    Examples
    --------
    >>> set_size(["a", "b"], [[True, True], [True, False]])
    1.5
    """
    data = _check_sets(y_true, y_set, labels, sample_weight)
    return _mean(data, data.scores.sum(axis=1), average)


def _check_sets(
    y_true: ArrayLike, y_set: Matrix, labels: Vector, sample_weight: Vector
) -> ClassScores:
    sets = np.asarray(y_set)
    if sets.ndim != 2 or (sets.dtype != bool and not ((sets == 0) | (sets == 1)).all()):
        raise ValueError(
            "y_set must hold booleans, with a row for each label and a column for each class. "
            "Pass the output of predict_set, not scores or lists of labels."
        )
    return check_multiclass(y_true, y_set, labels, sample_weight, name="y_set")


def _mean(data: ClassScores, values: Array, average: str | None) -> float | Floats:
    if average is None:
        means = np.full(len(data.labels), np.nan)
        has_column = data.columns >= 0
        means[data.columns[has_column]] = data.class_means(values)[data.codes[has_column]]
        return means
    if check_choice("average", average, ("micro", "macro")) == "macro":
        return float(np.nanmean(data.class_means(values)))
    return float(np.average(values, weights=data.weights))
