"""Makes ``make_scorer(metric)`` give what the metric's ready scorer gives.

scikit-learn's ``make_scorer`` hands a metric the labels of ``predict`` unless it is told otherwise,
shares cached scores between metrics whatever their `pos_label`, and never passes ``classes_``.
Raising an error is not enough: a search turns it into NaN, and picks its first candidate. There is
no public hook, so a metric looks for scikit-learn's scorer among its callers, takes the estimator
and X from that frame, and asks for the scores itself.

If a later scikit-learn is not recognised, the metric refuses the hard labels that it then gets.
"""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import TypeVar, cast

import numpy as np

from sktop.data.arrays import to_numpy
from sktop.metrics.wrappers import fitted_classes, is_detector
from sktop.typing import Estimator, Matrix, Vector

Metric = TypeVar("Metric", bound=Callable[..., object])

# For each metric, the function of (estimator, X, y_true, params) that applies it to a classifier.
MEASURES: dict[Callable[..., object], Callable[..., float]] = {}

_SCORING_METHODS = ("_Scorer._score", "_CurveScorer._score")
PICKS_ITS_THRESHOLD = (
    "TunedThresholdClassifierCV scores the hard labels of each threshold, whereas this metric "
    "picks a threshold itself. To meet a rate, use sktop.OperatingPointClassifier."
)
_HARD_LABELS = (
    "y_score holds predicted labels, but this metric needs scores. Pass the output of "
    "decision_function or predict_proba. As `scoring`, pass the metric's ready scorer, such as "
    "tpr_at_fpr_scorer(), or give make_scorer a response_method. Outside a scorer, convert real "
    "scores to floats."
)


def supports_make_scorer(measure: Callable[..., float]) -> Callable[[Metric], Metric]:
    """Return a decorator for a metric of labels and scores.

    Under ``make_scorer``, the metric returns ``measure(metric, estimator, X, y_true, params)``.
    """

    def decorate(metric: Metric) -> Metric:
        signature = inspect.signature(metric)

        @wraps(metric)
        def wrapper(*args: object, **kwargs: object) -> object:
            call = signature.bind(*args, **kwargs)
            call.apply_defaults()
            y_true, y_score = call.args
            if (scored := _estimator_and_rows(y_true, y_score)) is not None:
                return measure(metric, *scored, y_true, call.kwargs)
            value = metric(*args, **kwargs)
            _refuse_hard_labels(y_true, y_score)
            return value

        MEASURES[wrapper] = partial(measure, metric)
        return cast(Metric, wrapper)

    return decorate


def _estimator_and_rows(y_true: Vector, y_score: Matrix) -> tuple[Estimator, Matrix] | None:
    """Return the classifier and the X from which a scikit-learn scorer has just made y_score."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_qualname not in _SCORING_METHODS:
        frame = frame.f_back
    if frame is None:
        return None
    if frame.f_code.co_qualname == "_CurveScorer._score":
        raise TypeError(PICKS_ITS_THRESHOLD)
    scope = frame.f_locals
    estimator = scope.get("estimator")
    if "X" not in scope or not (hasattr(estimator, "classes_") or is_detector(estimator)):
        return None  # a regressor's predictions are scores already
    # skorch's scoring callbacks replay cached outputs once, and the scorer has used them up.
    is_replayed = "forward_iter" in vars(estimator)
    if not is_replayed and _is_same(scope["y_true"], y_true) and _is_same(scope["y_pred"], y_score):
        return estimator, scope["X"]
    # A user's function in between has changed the arguments. They are taken as given, unless they
    # can only have come from predicted labels.
    if set(to_numpy(scope["y_pred"]).flat) <= set(fitted_classes(estimator)):
        raise ValueError(_HARD_LABELS)
    return None


def _is_same(given: Matrix, passed: Matrix) -> bool:
    return given is passed or np.array_equal(to_numpy(given), to_numpy(passed))


def _refuse_hard_labels(y_true: Vector, y_score: Matrix) -> None:
    scores = to_numpy(y_score)
    if scores.dtype.kind in "biu" and scores.size == len(scores):
        labels = to_numpy(y_true)
        if labels.dtype.kind == scores.dtype.kind and np.isin(scores, labels).all():
            raise ValueError(_HARD_LABELS)
