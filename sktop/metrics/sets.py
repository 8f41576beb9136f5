"""Metrics of label sets, given as booleans with one column for each class."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sktop.data.checks import check_choice
from sktop.metrics.inputs import ClassScores, check_multiclass
from sktop.metrics.make_scorer import supports_make_scorer
from sktop.metrics.responses import measure_sets


@supports_make_scorer(measure_sets)
def set_coverage(
    y_true: ArrayLike,
    y_set: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    average: Literal["micro", "macro"] = "micro",
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the share of rows whose set holds their class.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels. A class without a column is a miss.
    y_set : array-like of bool, of shape (n_samples, n_classes)
        Whether each class is in each row's set, as ``predict_set`` gives it.
    labels : array-like of shape (n_classes,), optional
        The class of each column, usually ``estimator.classes_``. By default a data frame's column
        names, or else the sorted classes of `y_true`.
    average : {"micro", "macro"}, default="micro"
        Whether every row or every class in `y_true` counts the same.
    sample_weight : array-like of shape (n_samples,), optional
        Row weights. Under "macro" they act within each class.

    Returns
    -------
    float
        Higher is better, at the same `set_size`.

    Examples
    --------
    >>> set_coverage(["a", "b"], [[True, True], [True, False]])
    0.5
    """
    data = _check_sets(y_true, y_set, labels, sample_weight)
    own = np.take_along_axis(data.scores, data.columns[:, None], axis=1)[:, 0]
    return _mean(data, own * (data.columns >= 0), average)


@supports_make_scorer(measure_sets)
def set_size(
    y_true: ArrayLike,
    y_set: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    average: Literal["micro", "macro"] = "micro",
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the mean number of classes in a row's set.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True labels.
    y_set : array-like of bool, of shape (n_samples, n_classes)
        Whether each class is in each row's set, as ``predict_set`` gives it.
    labels : array-like of shape (n_classes,), optional
        The class of each column, as in `set_coverage`.
    average : {"micro", "macro"}, default="micro"
        Whether every row or every class in `y_true` counts the same.
    sample_weight : array-like of shape (n_samples,), optional
        Row weights. Under "macro" they act within each class.

    Returns
    -------
    float
        Lower is better, at the same `set_coverage`.

    Examples
    --------
    >>> set_size(["a", "b"], [[True, True], [True, False]])
    1.5
    """
    data = _check_sets(y_true, y_set, labels, sample_weight)
    return _mean(data, data.scores.sum(axis=1), average)


def _check_sets(y_true: ArrayLike, y_set: Any, labels: Any, sample_weight: Any) -> ClassScores:
    sets = np.asarray(y_set)
    if sets.ndim != 2 or (sets.dtype != bool and not ((sets == 0) | (sets == 1)).all()):
        raise ValueError(
            "y_set must hold booleans, with a row for each label and a column for each class. "
            "Pass the output of predict_set, not scores or lists of labels."
        )
    return check_multiclass(y_true, y_set, labels, sample_weight, name="y_set")


def _mean(data: ClassScores, values: NDArray[Any], average: str) -> float:
    if check_choice("average", average, ("micro", "macro")) == "macro":
        return float(np.nanmean(data.class_means(values)))
    return float(np.average(values, weights=data.weights))
