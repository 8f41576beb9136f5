"""Early stopping of one network: its best weights, and whether it still improves."""

import copy
import math
from dataclasses import dataclass, field

from torch import nn

from sktop.training.plan import Plan
from sktop.typing import State

# The error must fall by this share of itself, plus this much, to count as progress.
_RELATIVE_GAIN = 5e-3
_ABSOLUTE_GAIN = 2e-5
# The same where few rows validate and the error is small, so that a lesser gain is noise.
_SMALL_ERROR_GAIN = 0.01
_SHORTEST_TRIAL = 20  # in steps, of a second stage


def patience_and_gain(plan: Plan, step: int, best_error: float) -> tuple[float, float]:
    """Return the steps to wait for progress at this point of a fit, and the least that counts."""
    if best_error < plan.small_error:
        return plan.patience // 4, _SMALL_ERROR_GAIN
    if step >= plan.annealing_steps:  # the learning rate is low, and the error steady
        return plan.patience // 4, _ABSOLUTE_GAIN
    return max(plan.patience, step * plan.patience_share), _ABSOLUTE_GAIN


@dataclass
class EarlyStopping:
    """What validation has shown of one network, as plain values for checkpoints."""

    is_running: bool = True
    max_patience: float = math.inf
    last_step: int = 0
    progress_step: int = 0
    progress_error: float = math.inf
    best_error: float = math.inf
    best_objective: str = ""
    best_weights: State = field(default_factory=dict)

    def keep_if_best(self, network: nn.Module, error: float, objective: str) -> bool:
        """Of equal errors the later wins: a ranking can be perfect long before the scores are."""
        if error > self.best_error:
            return False
        self.best_error, self.best_objective = error, objective
        self.best_weights = copy.deepcopy(network.state_dict())
        return True

    def stop_if_stalled(self, error: float, step: int, patience: float, least_gain: float) -> None:
        if error < self.progress_error * (1 - _RELATIVE_GAIN) - least_gain:
            self.progress_error, self.progress_step = error, step
        self.last_step = step
        self.is_running = step - self.progress_step < min(patience, self.max_patience)

    def restart(self, step: int) -> None:
        """Count the patience from this step."""
        self.progress_step, self.is_running = step, True

    def trial_patience(self, plan: Plan) -> float:
        """Return the most patience that a second stage gets, after the steps taken so far."""
        # A network stops only at a check, so the last one before the limit must stop it.
        return max(self.last_step * plan.trial_share - plan.check_every + 1, _SHORTEST_TRIAL)
