"""What a user is judged by, and the rules that meet it. Internal, and free of torch."""

from typing import Any

from numpy.typing import NDArray

from sktop.goals.precision import Precision
from sktop.goals.rates import FalsePositiveRate, TopFraction, TruePositiveRate
from sktop.goals.threshold import ThresholdGoal
from sktop.thresholds import Target

_GOALS: dict[str, Any] = {
    "fpr": FalsePositiveRate,
    "tpr": TruePositiveRate,
    "top_fraction": TopFraction,
    "precision": Precision,
}


def goal_for(
    target: Target, classes: NDArray[Any], positive: int, probability: bool = False
) -> ThresholdGoal:
    """Return the goal that a parameter such as ``fpr`` names."""
    return _GOALS[target.kind](classes, positive, target, probability)
