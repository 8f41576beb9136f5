"""Early stopping: the best weights so far, and when to give up on bettering them."""

import copy
import math
from dataclasses import dataclass, field
from typing import Any

from torch import nn

# The error must fall by this share of itself, plus this much, to count as progress.
_RELATIVE_PROGRESS = 2e-3
_ABSOLUTE_PROGRESS = 2e-5


@dataclass
class Stopping:
    """The state of early stopping. Its fields are plain values, and go into checkpoints."""

    best_error: float = math.inf
    best_stage: int = 0
    best_weights: dict[str, Any] = field(default_factory=dict)
    progress_error: float = math.inf
    progress_step: int = 0

    def observe(self, error: float, step: int, stage: int, module: nn.Module) -> bool:
        """Note a validation, and return whether these weights are now the best.

        Of equal errors the later wins: a ranking can be perfect long before the scores are.
        """
        if error < self.progress_error * (1 - _RELATIVE_PROGRESS) - _ABSOLUTE_PROGRESS:
            self.progress_error, self.progress_step = error, step
        if error > self.best_error:
            return False
        self.best_error, self.best_stage = error, stage
        self.best_weights = copy.deepcopy(module.state_dict())
        return True

    def idle_steps(self, step: int) -> int:
        """Return the steps since the last progress."""
        return step - self.progress_step
