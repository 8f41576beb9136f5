"""How a metric is applied to a classifier: which of its outputs it gets, and for which classes."""

from collections.abc import Callable

from sktop.data.labels import check_labels
from sktop.metrics.responses import class_scores, positive_scores, predict_set
from sktop.metrics.wrappers import check_known_labels, fitted_classes, resolve_pos_label
from sktop.typing import Estimator, Matrix, Params, Vector


def measure_binary(
    metric: Callable[..., float], estimator: Estimator, X: Matrix, y_true: Vector, params: Params
) -> float:
    """Return a binary metric of a classifier's scores for its positive class."""
    y_true = check_labels(y_true, name="y_true")
    params["pos_label"] = resolve_pos_label(estimator, params["pos_label"], y_true)
    check_known_labels(y_true, estimator)
    return metric(y_true, positive_scores(estimator, X, params["pos_label"]), **params)


def measure_multiclass(
    metric: Callable[..., float], estimator: Estimator, X: Matrix, y_true: Vector, params: Params
) -> float:
    """Return a metric of a classifier's scores for all of its classes."""
    params["labels"] = fitted_classes(estimator)
    return metric(y_true, class_scores(estimator, X), **params)


def measure_sets(
    metric: Callable[..., float], estimator: Estimator, X: Matrix, y_true: Vector, params: Params
) -> float:
    """Return a metric of a classifier's prediction sets."""
    params["labels"] = fitted_classes(estimator)
    return metric(y_true, predict_set(estimator, X), **params)
