"""Scores, labels and fitted attributes of any classifier, read through its wrappers."""

from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import BaggingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sktop.data.checks import check_integer
from sktop.data.labels import check_labels, find_classes, name_labels, positive_index
from sktop.metrics.inputs import check_scores
from sktop.typing import Array, Estimator, Floats, Label, Mask, Matrix

# The estimators inside these are fitted on other labels than the user's.
_RECODERS = (BaggingClassifier, OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier)


def walk_estimators(estimator: Estimator, *, same_labels: bool = False) -> Iterator[Any]:
    """Yield an estimator and then, depth first, every classifier that it wraps.

    That is a Pipeline's last step, and the fitted estimators of a search, calibrator, ensemble or
    other wrapper, or its `estimator` before fit. With `same_labels`, the walk does not enter a
    wrapper that recodes the labels.
    """
    yield estimator
    for inner in _inner_estimators(estimator):
        if not (same_labels and _recodes_labels(estimator, inner)):
            yield from walk_estimators(inner, same_labels=same_labels)


def _inner_estimators(estimator: Estimator) -> list[Any]:
    if isinstance(estimator, Pipeline):
        return [estimator[-1]]
    if isinstance(estimator, FrozenEstimator):  # it forwards every attribute that is tried below
        return [estimator.estimator]
    if hasattr(estimator, "calibrated_classifiers_"):
        return [pair.estimator for pair in estimator.calibrated_classifiers_]
    if isinstance(getattr(estimator, "estimators_", None), list):
        return estimator.estimators_
    found = (getattr(estimator, x, None) for x in ("best_estimator_", "estimator_", "estimator"))
    return [inner for inner in found if inner is not None][:1]


def _recodes_labels(outer: Any, inner: Any) -> bool:
    if hasattr(outer, "classes_") and hasattr(inner, "classes_"):
        return not np.array_equal(outer.classes_, inner.classes_)
    return isinstance(outer, _RECODERS)


def delegates(estimator: Estimator) -> bool:
    """Return whether an estimator only passes on the predictions of the one inside it."""
    is_search = hasattr(estimator, "best_estimator_")
    return is_search or isinstance(estimator, Pipeline | FrozenEstimator)


def final_estimator(estimator: Estimator) -> Any:
    """Return the estimator that makes the predictions of a Pipeline, search or frozen model."""
    return next(inner for inner in walk_estimators(estimator) if not delegates(inner))


def fitted_classes(estimator: Estimator) -> Array:
    """Return a classifier's `classes_`."""
    if not hasattr(estimator, "classes_"):
        check_is_fitted(estimator)
        raise TypeError(
            f"{type(estimator).__name__} has no classes_, so its scores cannot be matched with "
            "labels. Pass a fitted classifier."
        )
    return np.asarray(estimator.classes_)


def check_known_labels(labels: Array, estimator: Estimator) -> None:
    """Refuse labels that a classifier does not know, which would pass for negatives.

    Among more than two classes, a rare one may well be missing from the training rows.
    """
    classes, found = fitted_classes(estimator), find_classes(labels)
    known = set(classes.tolist())
    unknown = [label for label in found.tolist() if label not in known]
    if unknown and (len(classes) == 2 or len(unknown) == len(found)):
        raise ValueError(
            f"y holds the labels {name_labels(unknown)}, but the estimator knows only "
            f"{name_labels(classes)}. Encode y as it was for fitting."
        )


def fitted_pos_label(estimator: Estimator) -> Any:
    """Return the `pos_label_` of an estimator or of those that it wraps, or None."""
    walk = walk_estimators(final_estimator(estimator), same_labels=True)
    outer, *inner = (getattr(model, "pos_label_", None) for model in walk)
    found = set(inner) - {None} if outer is None else {outer}
    return found.pop() if len(found) == 1 else None


def resolve_pos_label(estimator: Estimator, pos_label: Label) -> Any:
    """Return the positive class: the given one, the estimator's own, or that of usual labels."""
    classes = fitted_classes(estimator)
    if pos_label is None:
        pos_label = fitted_pos_label(estimator)
    return classes.tolist()[positive_index(classes, pos_label)]


def thresholded_estimator(estimator: Estimator, pos_label: Label) -> Any:
    """Return the estimator whose `threshold_` on `score_samples` predicts a class, or None."""
    final = final_estimator(estimator)
    needed = ("threshold_", "pos_label_", "score_samples")
    if all(hasattr(final, name) for name in needed) and final.pos_label_ == pos_label:
        return final
    return None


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


def measure_binary(
    metric: Callable[..., float], estimator: Estimator, X: Matrix, y_true: Any, **params: Any
) -> float:
    """Return a binary metric of a classifier's scores for its positive class."""
    params["pos_label"] = resolve_pos_label(estimator, params["pos_label"])
    y_true = check_labels(y_true, name="y_true")
    check_known_labels(y_true, estimator)
    return metric(y_true, positive_scores(estimator, X, params["pos_label"]), **params)


def measure_multiclass(
    metric: Callable[..., float], estimator: Estimator, X: Matrix, y_true: Any, **params: Any
) -> float:
    """Return a metric of a classifier's scores for all of its classes."""
    params["labels"] = fitted_classes(estimator)
    return metric(y_true, class_scores(estimator, X), **params)


def measure_sets(
    metric: Callable[..., float], estimator: Estimator, X: Matrix, y_true: Any, **params: Any
) -> float:
    """Return a metric of a classifier's prediction sets."""
    params["labels"] = fitted_classes(estimator)
    return metric(y_true, predict_set(estimator, X), **params)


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
        A ``TopKClassifier`` that makes prediction sets, or a Pipeline or search that ends in one.
    X : array-like of shape (n_samples, n_features)
        Input, as ``estimator.predict`` takes it.
    """
    final = final_estimator(estimator)
    if not hasattr(final, "predict_set"):
        raise TypeError(
            f"{type(final).__name__} makes no prediction sets. Fit a TopKClassifier(coverage=0.95)."
        )
    # A Pipeline forwards no method that scikit-learn does not know, so its steps are applied here.
    for wrapper in takewhile(delegates, walk_estimators(estimator)):
        for _, step in wrapper.steps[:-1] if isinstance(wrapper, Pipeline) else []:
            if hasattr(step, "transform"):  # a sampler acts only in fit
                X = step.transform(X)
    return np.asarray(final.predict_set(X), dtype=bool)
