"""Rebuilding a decision rule, with its goal, from its saved state."""

from collections.abc import Callable
from typing import Any

from sktop.data.segments import SegmentColumn
from sktop.goals.base import Rule
from sktop.goals.rules import (
    ClasswiseRule,
    PlattScaling,
    PredictionSetRule,
    SegmentRule,
    SelectiveRule,
    ThresholdRule,
    TopKRule,
)
from sktop.goals.threshold import ThresholdGoal
from sktop.goals.top_k import TopK
from sktop.metrics import OperatingPointReport
from sktop.thresholds import Target
from sktop.typing import Array, State


def load_rule(state: State, classes: Array, positive: int) -> Rule:
    """Rebuild what a rule's ``state`` described."""
    return _LOADERS[state["rule"]](state, classes, positive)


def _threshold(state: State, classes: Array, positive: int) -> ThresholdRule:
    report = OperatingPointReport.from_dict(state["operating_point"])
    assert report.target is not None
    scaling = state["probabilities"] and PlattScaling(**state["probabilities"])
    goal = ThresholdGoal(classes, positive, report.target, probability=scaling is not None)
    return ThresholdRule(goal, state["threshold"], report, scaling)


def _segment_thresholds(state: State, classes: Array, positive: int) -> SegmentRule:
    shared = _threshold(state, classes, positive)
    column = SegmentColumn.from_state(state["segment"])
    return SegmentRule(**vars(shared), column=column, thresholds=dict(state["thresholds"]))


def _top_k(state: State, classes: Array, positive: int, **sets: Any) -> TopKRule:
    goal = TopK(classes, positive, k=state["k"], macro=state["macro"], **sets)
    return TopKRule(goal, state["temperature"])


def _prediction_sets(state: State, classes: Array, positive: int) -> PredictionSetRule:
    plain = _top_k(state, classes, positive, target=Target("coverage", *state["coverage"]))
    return PredictionSetRule(**vars(plain), threshold=state["threshold"])


def _classwise_sets(state: State, classes: Array, positive: int) -> ClasswiseRule:
    target, thresholds = Target("coverage", *state["coverage"]), dict(state["thresholds"])
    plain = _top_k(state, classes, positive, target=target, classwise=True)
    return ClasswiseRule(**vars(plain), threshold=state["threshold"], thresholds=thresholds)


def _selective_sets(state: State, classes: Array, positive: int) -> SelectiveRule:
    plain = _top_k(state, classes, positive, target=Target("precision", *state["precision"]))
    return SelectiveRule(**vars(plain), threshold=state["threshold"])


_LOADERS: dict[str, Callable[[State, Array, int], Rule]] = {
    ThresholdRule.tag: _threshold,
    SegmentRule.tag: _segment_thresholds,
    TopKRule.tag: _top_k,
    PredictionSetRule.tag: _prediction_sets,
    ClasswiseRule.tag: _classwise_sets,
    SelectiveRule.tag: _selective_sets,
}
