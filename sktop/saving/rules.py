"""A rule, with its goal, from its saved state."""

from typing import Any

from numpy.typing import NDArray

from sktop.data.segments import SegmentColumn
from sktop.goals import goal_for
from sktop.goals.base import Rule
from sktop.goals.prediction_sets import Coverage, PredictionSetRule
from sktop.goals.probabilities import Probabilities
from sktop.goals.threshold_rule import SegmentRule, ThresholdRule
from sktop.goals.top_k import TopK, TopKRule
from sktop.metrics.report import OperatingPointReport
from sktop.thresholds import Target


def load_rule(state: dict[str, Any], classes: NDArray[Any], positive: int) -> Rule:
    """Rebuild what a rule's ``state`` described."""
    if "coverage" in state:
        coverage = Coverage(
            classes, 0, state["k"], state["macro"], Target("coverage", *state["coverage"])
        )
        return PredictionSetRule(coverage, state["temperature"], state["threshold"])
    if state.get("operating_point") is None:
        return TopKRule(TopK(classes, 0, state["k"], state["macro"]), state["temperature"])
    report = OperatingPointReport.from_dict(state["operating_point"])
    assert report.target is not None
    probabilities = state.get("probabilities") and Probabilities(**state["probabilities"])
    goal = goal_for(report.target, classes, positive, probabilities is not None)
    common = goal, state["threshold"], report, probabilities
    if "thresholds" not in state:
        return ThresholdRule(*common)
    column = SegmentColumn(**state["segment"])
    return SegmentRule(*common, column=column, thresholds=dict(state["thresholds"]))
