"""The fitted attributes of any classifier, read through Pipelines, searches and other wrappers."""

from collections.abc import Iterator

import numpy as np
from sklearn.base import BaseEstimator, is_outlier_detector
from sklearn.ensemble import BaggingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sktop.data.labels import find_classes, name_labels, positive_index
from sktop.typing import Array, Estimator, Label

# The estimators inside these are fitted on other labels than the user's.
_RECODERS = (BaggingClassifier, OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier)


def walk_estimators(estimator: Estimator, *, same_labels: bool = False) -> Iterator[Estimator]:
    """Yield an estimator and then, depth first, every classifier that it wraps.

    That is a Pipeline's last step, and the fitted estimators of a search, calibrator, ensemble or
    other wrapper, or its `estimator` before fit. With `same_labels`, the walk does not enter a
    wrapper that recodes the labels.
    """
    yield estimator
    for inner in _inner_estimators(estimator):
        if not (same_labels and _recodes_labels(estimator, inner)):
            yield from walk_estimators(inner, same_labels=same_labels)


def _inner_estimators(estimator: Estimator) -> list[Estimator]:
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


def _recodes_labels(outer: Estimator, inner: Estimator) -> bool:
    if hasattr(outer, "classes_") and hasattr(inner, "classes_"):
        return not np.array_equal(outer.classes_, inner.classes_)
    return isinstance(outer, _RECODERS)


def delegates(estimator: Estimator) -> bool:
    """Return whether an estimator only passes on the predictions of the one inside it."""
    is_search = hasattr(estimator, "best_estimator_")
    return is_search or isinstance(estimator, Pipeline | FrozenEstimator)


def final_estimator(estimator: Estimator) -> Estimator:
    """Return the estimator that makes the predictions of a Pipeline, search or frozen model."""
    return next(inner for inner in walk_estimators(estimator) if not delegates(inner))


def is_detector(estimator: Estimator) -> bool:
    """Return whether an estimator predicts -1 for an outlier, and 1 for any other row."""
    return isinstance(estimator, BaseEstimator) and is_outlier_detector(estimator)


def fitted_classes(estimator: Estimator) -> Array:
    """Return a classifier's `classes_`, or -1 and 1 for a detector of outliers."""
    if is_detector(estimator):
        return np.array([-1, 1])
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
            f"{name_labels(classes)}. Encode y as it was for fitting. In a report, write None or "
            "NaN for a label that is not known."
        )


def fitted_pos_label(estimator: Estimator) -> Label:
    """Return the `pos_label_` of an estimator or of those that it wraps, or None."""
    walk = walk_estimators(final_estimator(estimator), same_labels=True)
    outer, *inner = (getattr(model, "pos_label_", None) for model in walk)
    found = set(inner) - {None} if outer is None else {outer}
    return found.pop() if len(found) == 1 else None


def resolve_pos_label(estimator: Estimator, pos_label: Label, labels: Array | None = None) -> Label:
    """Return the positive class: the given one, the estimator's own, or that of usual labels.

    Failing these, it is the rarer of two classes among `labels`, as in sktop's estimators.
    """
    classes, counts = fitted_classes(estimator), None
    if pos_label is None:
        pos_label = fitted_pos_label(estimator)
    if pos_label is None and labels is not None and len(classes) == 2:
        counts = [np.count_nonzero(labels == label) for label in classes]
    return classes.tolist()[positive_index(classes, pos_label, counts)]


def thresholded_estimator(estimator: Estimator, pos_label: Label) -> Estimator:
    """Return the estimator whose `threshold_` on `score_samples` predicts a class, or None."""
    final = final_estimator(estimator)
    needed = ("threshold_", "pos_label_", "score_samples")
    if all(hasattr(final, name) for name in needed) and final.pos_label_ == pos_label:
        return final
    return None
