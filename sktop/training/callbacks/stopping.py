"""Early stopping, and the move from one objective to the next."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from skorch.callbacks import EarlyStopping

from sktop.modules.mixture import shares_by_error
from sktop.training.callbacks.base import BuiltinCallback
from sktop.training.callbacks.user import restores_weights

# The error must fall by this share of itself, plus this much, to count as progress.
_RELATIVE_PROGRESS = 5e-3
_ABSOLUTE_PROGRESS = 2e-5
# The same where few rows validate and the error is small, so that a lesser gain is noise.
_SMALL_ERROR_PROGRESS = 0.01
# Without progress, a second stage lasts a third of the first, and so a quarter of the fit.
_TRIAL_SHARE = 1 / 3
_SHORTEST_TRIAL = 25


@dataclass
class Record:
    """The early-stopping state of one kind of network, as plain values for checkpoints."""

    patience: float = math.inf
    is_running: bool = True
    n_steps: int = 0
    best_error: float = math.inf
    best_stage: int = -1
    best_weights: dict[str, Any] = field(default_factory=dict)
    progress_error: float = math.inf
    progress_step: int = 0


@dataclass(eq=False, repr=False)
class Stopping(BuiltinCallback):
    """Keeps the best weights, and ends a stage once validation has stopped improving.

    A stage is the training by one objective; "auto" has a cross-entropy warm-up and a second stage.
    Each kind of network stops by itself, and the stage ends with the last. The warm-up also ends
    after half of the epochs, or when skorch's ``EarlyStopping`` says so. If it ran out of epochs,
    it resumes for those that the second stage leaves.
    """

    stops_early: bool
    patience: int
    n_stages: int
    stage: int = 0
    step: int = 0
    stage_is_over: bool = False
    warm_up_was_cut: bool = False
    finished: bool = False
    records: list[Record] = field(default_factory=list)

    @property
    def is_idle(self) -> bool:
        return not any(record.is_running for record in self.records)

    @property
    def best_error(self) -> float:
        return min(record.best_error for record in self.records)

    @property
    def is_warm_up(self) -> bool:
        return self.stage < self.n_stages - 1 and not self.warm_up_was_cut

    @property
    def would_go_back(self) -> bool:
        return self.stage > 0 and self.warm_up_was_cut

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.records = [Record() for _ in net.steps.scorer.members]

    def observe(self, net: Any, errors: Sequence[float]) -> bool:
        """Note each kind's validation error, and return whether any has its best weights now.

        Of equal errors the later wins: a ranking can be perfect long before the scores are.
        """
        is_best, mixture = False, net.steps.scorer
        patience, least_gain = self._patience(net.steps.hyper.horizon), _ABSOLUTE_PROGRESS
        if self.best_error < net.steps.hyper.small_error:
            patience, least_gain = self.patience // 4, _SMALL_ERROR_PROGRESS
        for kind, (record, error) in enumerate(zip(self.records, errors, strict=True)):
            if not record.is_running:
                continue
            if error < record.progress_error * (1 - _RELATIVE_PROGRESS) - least_gain:
                record.progress_error, record.progress_step = error, self.step
            if error <= record.best_error:
                record.best_error, record.best_stage, is_best = error, self.stage, True
                record.best_weights = copy.deepcopy(mixture.members[kind].state_dict())
            record.is_running = self.step - record.progress_step < min(patience, record.patience)
            if not (record.is_running or self.is_idle):
                self._restore_best(net, [kind])
        shares = shares_by_error([record.best_error for record in self.records])
        mixture.shares.copy_(torch.tensor(shares))
        self._set_running_kinds(net)
        return is_best

    def _patience(self, horizon: float) -> float:
        """Return the steps to wait for progress, given those over which the rate is annealed."""
        if self.step >= horizon:  # the learning rate is low, and the error steady
            return self.patience // 4
        # A network that has improved for long does so slowly, and gains from the annealing.
        return self.patience if math.isinf(horizon) else max(self.patience, self.step / 3)

    def _set_running_kinds(self, net: Any) -> None:
        if not self.is_idle:
            net.steps.scorer.running = [i for i, x in enumerate(self.records) if x.is_running]

    def go_on(self, best_stage: int | None = None) -> None:
        """Give a warm start its full patience. `best_stage` is that of the weights it starts at."""
        self.finished = self.stage_is_over = False
        for record in self.records:
            record.progress_step, record.is_running = self.step, True
            record.best_stage = record.best_stage if best_stage is None else best_stage

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        if self.is_warm_up and (self.stage_is_over or len(net.history) > net.max_epochs // 2):
            self.warm_up_was_cut = not self.stage_is_over
            self._begin_stage(net, 1)
        elif self.stage_is_over and self.would_go_back:
            self._begin_stage(net, 0)
        self._set_running_kinds(net)
        net.history.record("objective", net.steps.objectives[self.stage].name)

    def _begin_stage(self, net: Any, stage: int) -> None:
        """Change the objective, and start from the best weights of the kinds that have a share."""
        self.stage = stage
        self._restore_best(net, range(len(self.records)))
        for record, share in zip(self.records, net.steps.scorer.shares.tolist(), strict=True):
            record.progress_step, record.is_running = self.step, share > 0
            # The stage ends at a check, so the last one before the limit must end it.
            limit = record.n_steps * _TRIAL_SHARE - net.steps.hyper.check_every + 1
            record.patience = max(limit, _SHORTEST_TRIAL) if stage else math.inf
        net.begin_stage()

    def on_batch_end(self, net: Any, training: bool, **kwargs: Any) -> None:
        self.step += training
        for record in self.records:
            record.n_steps += training and record.is_running

    def after_epoch(self, net: Any) -> None:
        asks = [isinstance(callback, EarlyStopping) for callback in net.asking_to_stop]
        for_stage_only = [
            ask for of_rank in net.steps.processes.all_gather(asks) for ask in of_rank
        ]
        self.stage_is_over = self.is_idle or bool(for_stage_only)
        is_last = not (self.is_warm_up or self.would_go_back)
        self.finished = not all(for_stage_only) or (self.stage_is_over and is_last)

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if not any(restores_weights(callback) for _, callback in net.callbacks_):
            self._restore_best(net, range(len(self.records)))

    def _restore_best(self, net: Any, kinds: Iterable[int]) -> None:
        for kind in kinds:
            if weights := self.records[kind].best_weights:
                net.steps.scorer.members[kind].load_state_dict(weights)
                net.averaging.restart(net.steps.scorer.members[kind])

    def kept_stage(self, net: Any) -> int:
        """Return the stage that gave the final weights of the kind with the largest share."""
        loading = [callback for _, callback in net.callbacks_ if restores_weights(callback)]
        if not loading:
            record = self.records[int(net.steps.scorer.shares.argmax())]
            return record.best_stage if record.best_weights else self.stage
        name = net.history[loading[-1].best_epoch_ - 1]["objective"]
        return 0 if name == net.steps.objectives[0].name else -1

    def is_cut_short(self, net: Any) -> bool:
        """Return whether the epochs ran out while validation was still improving."""
        steps = net.steps.hyper.steps
        lately = max(steps, self.patience // 4)
        improved = any(row.get("best") for row in net.history[-(lately // steps) :])
        idle = self.step - max(record.progress_step for record in self.records)
        return improved and not self.finished and idle <= lately

    def state_dict(self) -> dict[str, Any]:
        state = {key: value for key, value in vars(self).items() if key != "patience"}
        return {**state, "records": [vars(record) for record in self.records]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({**state, "records": [Record(**x) for x in state["records"]]})
