"""A rule, with its goal, from its saved state."""

from typing import Any

from numpy.typing import NDArray

from sktop.goals import goal_for
from sktop.goals.base import Rule
from sktop.goals.guesses import GuessRule, TopK
from sktop.goals.threshold import ThresholdRule
from sktop.metrics.report import OperatingPointReport


def load_rule(state: dict[str, Any], classes: NDArray[Any], positive: int) -> Rule:
    """Rebuild what a rule's ``state`` described."""
    if state.get("operating_point") is None:
        return GuessRule(TopK(classes, 0, state["k"], state["macro"]), state["temperature"])
    report = OperatingPointReport.from_dict(state["operating_point"])
    assert report.target is not None
    return ThresholdRule(goal_for(report.target, classes, positive), state["threshold"], report)
