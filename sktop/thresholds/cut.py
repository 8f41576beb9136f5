"""What every rule for a threshold gives, and where between two scores it lies."""

from typing import NamedTuple

import numpy as np

from sktop.data.checks import warn
from sktop.thresholds.target import Floats, Target

# The distance kept from a score, relative to the scores' size: about 80 float32 roundings.
_CLEARANCE = 1e-5


class Cut(NamedTuple):
    """A threshold, with what is wrong with it. `is_short` says that the rows were too few."""

    threshold: float
    problem: str | None = None
    is_short: bool = False

    def accept(self, target: Target) -> float:
        """Return the threshold, with its warning. No rows, or few under a confidence, raise."""
        if self.is_short and (target.confidence is not None or np.isnan(self.threshold)):
            raise ValueError(self.problem)
        if self.problem is not None:
            warn(self.problem)
        return self.threshold


def check_finite(scores: Floats) -> Floats:
    """Return held-out scores in float64."""
    if not np.isfinite(scores).all():
        raise ValueError(
            "The held-out scores contain NaN or infinity, so no threshold can be set. Check the "
            "input and the model that gave them."
        )
    return scores.astype(np.float64)


def just_above(descending: Floats, index: int, ceiling: float | None) -> float:
    """Return a value above descending[index], clear of rounding but short of the next score."""
    cut = descending[index]
    step = _CLEARANCE * (max(abs(cut), np.median(np.abs(descending))) or 1.0)
    higher = descending[descending > cut]
    if len(higher):
        step = min(step, (higher[-1] - cut) / 2)
    elif ceiling is not None and cut < ceiling:
        step = min(step, (ceiling - cut) / 2)
    elif cut > descending[-1]:
        # Scores far from zero may span less than the clearance.
        step = min(step, (cut - descending[-1]) / 100)
    return float(max(cut + step, np.nextafter(cut, np.inf)))
