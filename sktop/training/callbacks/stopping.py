"""Early stopping, and the move from one objective to the next."""

import copy
import math
from dataclasses import dataclass, field
from typing import Any

from skorch.callbacks import EarlyStopping

from sktop.training.callbacks.base import OwnCallback
from sktop.training.callbacks.foreign import epoch_loaded, restores_weights

# The error must fall by this share of itself, plus this much, to count as progress.
_RELATIVE_PROGRESS = 2e-3
_ABSOLUTE_PROGRESS = 2e-5


@dataclass(eq=False, repr=False)
class Stopping(OwnCallback):
    """Keeps the best weights, and ends a stage that has stopped bettering them.

    A warm-up also ends after half of the epochs, or when skorch's ``EarlyStopping`` says so. The
    fields are plain values, and go into checkpoints.
    """

    stops_early: bool
    patience: int
    n_stages: int
    stage: int = 0
    step: int = 0
    stage_is_over: bool = False
    finished: bool = False
    best_error: float = math.inf
    best_stage: int = -1
    best_weights: dict[str, Any] = field(default_factory=dict)
    progress_error: float = math.inf
    progress_step: int = 0

    @property
    def is_idle(self) -> bool:
        return self.stops_early and self.step - self.progress_step >= self.patience

    @property
    def is_warm_up(self) -> bool:
        return self.stage < self.n_stages - 1

    def observe(self, net: Any, error: float) -> bool:
        """Note a validation, and return whether the module's weights are now the best.

        Of equal errors the later wins: a ranking can be perfect long before the scores are.
        """
        if error < self.progress_error * (1 - _RELATIVE_PROGRESS) - _ABSOLUTE_PROGRESS:
            self.progress_error, self.progress_step = error, self.step
        if error > self.best_error:
            return False
        self.best_error, self.best_stage = error, self.stage
        self.best_weights = copy.deepcopy(net.module_.state_dict())
        return True

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        if self.is_warm_up and (self.stage_is_over or len(net.history) > net.max_epochs // 2):
            self.stage, self.progress_step = self.stage + 1, self.step
            self._restore_best(net)
            net.begin_stage()
        net.history.record("objective", net.steps.objectives[self.stage].name)

    def on_batch_end(self, net: Any, training: bool, **kwargs: Any) -> None:
        self.step += training

    def after_epoch(self, net: Any) -> None:
        asks = [isinstance(callback, EarlyStopping) for callback in net.asking_to_stop]
        for_stage_only = [ask for own in net.steps.processes.everyone(asks) for ask in own]
        self.stage_is_over = self.is_idle or bool(for_stage_only)
        self.finished = not all(for_stage_only) or (self.stage_is_over and not self.is_warm_up)

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if not any(restores_weights(callback) for _, callback in net.callbacks_):
            self._restore_best(net)

    def _restore_best(self, net: Any) -> None:
        if self.best_weights:
            net.module_.load_state_dict(self.best_weights)
            net.averaging.restart()

    def kept_stage(self, net: Any) -> int:
        """Return the stage that gave the weights with which the fit has ended."""
        loading = [callback for _, callback in net.callbacks_ if restores_weights(callback)]
        if not loading:
            return self.best_stage if self.best_weights else self.stage
        name = net.history[epoch_loaded(loading[-1], net.history) - 1]["objective"]
        return 0 if name == net.steps.objectives[0].name else -1

    def is_cut_short(self, net: Any) -> bool:
        """Return whether the epochs ran out while validation was still improving."""
        steps = net.steps.recipe.steps
        lately = max(steps, self.patience // 4)
        improved = any(row.get("best") for row in net.history[-(lately // steps) :])
        return improved and not self.finished and self.step - self.progress_step <= lately

    def state_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "patience"}
