"""Rebuilding a decision rule, with its goal, from its saved state."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from sktop.data.segments import SegmentColumn
from sktop.goals.base import Rule
from sktop.goals.rules import PlattScaling, PredictionSetRule, SegmentRule, ThresholdRule, TopKRule
from sktop.goals.threshold import ThresholdGoal
from sktop.goals.top_k import TopK
from sktop.metrics import OperatingPointReport
from sktop.thresholds import Target

State = dict[str, Any]


def load_rule(state: State, classes: NDArray[Any], positive: int) -> Rule:
    """Rebuild what a rule's ``state`` described."""
    return _LOADERS[state["rule"]](state, classes, positive)


def _threshold(state: State, classes: NDArray[Any], positive: int) -> ThresholdRule:
    report = OperatingPointReport.from_dict(state["operating_point"])
    assert report.target is not None
    scaling = state["probabilities"] and PlattScaling(**state["probabilities"])
    goal = ThresholdGoal(classes, positive, report.target, probability=scaling is not None)
    return ThresholdRule(goal, state["threshold"], report, scaling)


def _segment_thresholds(state: State, classes: NDArray[Any], positive: int) -> SegmentRule:
    shared, column = (
        _threshold(state, classes, positive),
        SegmentColumn.from_state(state["segment"]),
    )
    return SegmentRule(**vars(shared), column=column, thresholds=dict(state["thresholds"]))


def _top_k(state: State, classes: NDArray[Any], positive: int) -> TopKRule:
    return TopKRule(
        TopK(classes, positive, k=state["k"], macro=state["macro"]), state["temperature"]
    )


def _prediction_sets(state: State, classes: NDArray[Any], positive: int) -> PredictionSetRule:
    target = Target("coverage", *state["coverage"])
    goal = TopK(classes, positive, k=state["k"], macro=state["macro"], target=target)
    return PredictionSetRule(goal, state["temperature"], state["threshold"])


_LOADERS: dict[str, Callable[[State, NDArray[Any], int], Rule]] = {
    ThresholdRule.tag: _threshold,
    SegmentRule.tag: _segment_thresholds,
    TopKRule.tag: _top_k,
    PredictionSetRule.tag: _prediction_sets,
}
