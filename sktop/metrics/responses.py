"""What any classifier says of some rows: its scores, its best guesses and its prediction sets."""

from itertools import takewhile

import numpy as np
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline

from sktop.data.checks import check_integer
from sktop.data.labels import positive_index
from sktop.metrics.inputs import check_scores
from sktop.metrics.wrappers import (
    delegates,
    final_estimator,
    fitted_classes,
    thresholded_estimator,
    walk_estimators,
)
from sktop.typing import Array, Estimator, Floats, Label, Mask, Matrix


def _class_scores(estimator: Estimator, X: Matrix, prefer_proba: bool) -> tuple[Array, bool]:
    """Return a score for each class, and whether they are decision values of several classes."""
    n_classes = len(fitted_classes(estimator))
    methods = ["decision_function", "predict_proba"][:: -1 if prefer_proba else 1]
    shape = getattr(final_estimator(estimator), "decision_function_shape", None)
    if shape == "ovo" and n_classes > 2:
        methods.remove("decision_function")  # its columns are pairs of classes
    method = next((name for name in methods if hasattr(estimator, name)), None)
    if method is None:
        raise TypeError(
            f"{type(estimator).__name__} gives no score for each class. It needs predict_proba, "
            "or a decision_function with one column for each class."
        )
    scores = check_scores(getattr(estimator, method)(X))
    if n_classes == 2 and method == "decision_function" and scores.size == len(scores):
        return np.column_stack([-scores, scores]), False
    if scores.shape[1:] != (n_classes,):
        raise ValueError(
            f"{type(estimator).__name__}.{method} gave shape {scores.shape}, but one column for "
            f"each of its {n_classes} classes is expected."
        )
    return scores, method == "decision_function"


def class_scores(estimator: Estimator, X: Matrix) -> Array:
    """Return scores with one column for each of `classes_`.

    Decision values come first, since probabilities that round to 0 or 1 tie.
    """
    return _class_scores(estimator, X, prefer_proba=False)[0]


def margin(scores: Array, column: int) -> Floats:
    """Return one column's lead over the best of the others."""
    score, best = scores[:, column], np.delete(scores, column, axis=1).max(axis=1)
    return np.subtract(score, best, out=np.zeros(len(score)), where=score != best, dtype=np.float64)


def positive_scores(estimator: Estimator, X: Matrix, pos_label: Label) -> Array:
    """Return scores that rise with the odds of one class against all others."""
    if thresholded_estimator(estimator, pos_label) is not None:
        return check_scores(estimator.score_samples(X))
    classes = fitted_classes(estimator)
    column = positive_index(classes, pos_label)
    # Among several classes, one column of decision values means nothing without the others.
    scores, is_relative = _class_scores(estimator, X, prefer_proba=len(classes) > 2)
    return margin(scores, column) if is_relative else scores[:, column]


def predict_topk(estimator: Estimator, X: Matrix, k: int | None = None) -> Array:
    """Return each row's k best labels, best first.

    Parameters
    ----------
    estimator : fitted classifier
        Any with ``decision_function`` or ``predict_proba``, also a Pipeline or a search.
    X : array-like of shape (n_samples, n_features)
        Input, as ``estimator.predict`` takes it.
    k : int, optional
        The number of guesses. By default the final estimator's own `k`, or else 5.

    Returns
    -------
    ndarray of shape (n_samples, min(k, n_classes))
        Labels. Tied classes come in the order of ``classes_``.
    """
    k = check_integer("k", getattr(final_estimator(estimator), "k", 5) if k is None else k)
    return fitted_classes(estimator)[best_columns(class_scores(estimator, X), k)]


def best_columns(scores: Array, k: int) -> NDArray[np.intp]:
    """Return the columns of each row's k largest scores, in order, the earlier of tied first."""
    if k >= scores.shape[1]:
        return np.argsort(-scores, axis=1, kind="stable")
    # A partition is faster than a sort. Rows with ties at the k-th score then drop the later ones.
    last = np.partition(scores, -k, axis=1)[:, [-k]]
    chosen = scores >= last
    crowded = np.flatnonzero(np.count_nonzero(chosen, axis=1) > k)
    tied = scores[crowded] == last[crowded]
    room = k - np.count_nonzero(scores[crowded] > last[crowded], axis=1)
    chosen[crowded] &= ~tied | (np.cumsum(tied, axis=1) <= room[:, None])
    columns = np.nonzero(chosen)[1].reshape(-1, k)
    order = np.argsort(-np.take_along_axis(scores, columns, axis=1), axis=1, kind="stable")
    return np.take_along_axis(columns, order, axis=1)


def predict_set(estimator: Estimator, X: Matrix) -> Mask:
    """Return each row's set of classes, from a classifier that has ``predict_set``.

    The result has a boolean for each row and each of ``classes_``.

    Parameters
    ----------
    estimator : fitted classifier
        A ``PredictionSetClassifier``, a ``TopKClassifier`` that makes prediction sets, or a
        Pipeline or search that ends in one.
    X : array-like of shape (n_samples, n_features)
        Input, as ``estimator.predict`` takes it.
    """
    final = final_estimator(estimator)
    if not hasattr(final, "predict_set"):
        raise TypeError(
            f"{type(final).__name__} makes no prediction sets. Wrap it in a "
            "PredictionSetClassifier, or fit a TopKClassifier(coverage=0.95)."
        )
    # A Pipeline forwards no method that scikit-learn does not know, so its steps are applied here.
    for wrapper in takewhile(delegates, walk_estimators(estimator)):
        for _, step in wrapper.steps[:-1] if isinstance(wrapper, Pipeline) else []:
            if hasattr(step, "transform"):  # a sampler acts only in fit
                X = step.transform(X)
    return np.asarray(final.predict_set(X), dtype=bool)
