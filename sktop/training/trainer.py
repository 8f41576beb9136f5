"""The loop over stages and epochs."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sktop.data.splits import Folds
from sktop.modules.table import TrainableTableNetwork
from sktop.training.batches import Batches
from sktop.training.callbacks import (
    Progress,
    callback_state,
    load_callback_state,
    may_read_validation,
    plain_values,
)
from sktop.training.feeds import MemberScores
from sktop.training.net import Net
from sktop.training.objectives import Objective
from sktop.training.problem import Problem
from sktop.training.randomness import Use, derive, seed_globally, stream
from sktop.training.recipe import Recipe
from sktop.training.step import Forward
from sktop.training.stopping import Stopping
from sktop.training.validation import Validator, Verdict, divergence

# Losses stay on the device for at most this many steps before they are read and checked.
_READ_EVERY = 500
_THRESHOLD_EVERY = 16
_AVERAGE_EVERY = 4
# A loss that has grown to this multiple of its first value has diverged, though it is finite.
_RUNAWAY = 1e6


@dataclass
class Position:
    """How far a fit has come. Its fields are plain values, and go into checkpoints."""

    stage: int = 0
    step: int = 0
    first_loss: float | None = None
    finished: bool = False


class _Sum:
    """A sum that stays on its device. A list of small tensors would fragment the heap."""

    def __init__(self) -> None:
        self.total: Tensor | float = 0.0
        self.count = 0

    def add(self, value: Tensor | None) -> None:
        if value is not None:
            self.total += value.float()
            self.count += 1

    def mean(self) -> float:
        return float(self.total) / self.count


class Trainer:
    """Runs a net's epochs, validates them, and moves from one objective to the next."""

    def __init__(
        self,
        net: Net,
        forward: Forward,
        validator: Validator | None,
        *,
        stages: list[Objective],
        problem: Problem,
        folds: Folds,
        recipe: Recipe,
        seed: int,
        stops_early: bool,
    ) -> None:
        self.net, self.forward, self.validator = net, forward, validator
        self.stages, self.problem, self.folds = stages, problem, folds
        self.recipe, self.seed, self.stops_early = recipe, seed, stops_early
        self.position, self.stopping = Position(), Stopping()
        self.batches = self._new_batches()
        # The weights that are validated and kept: the trained ones, or their running average.
        averages = recipe.network.get("averaging", 0) > 0
        self.kept: nn.Module = copy.deepcopy(net.module_) if averages else net.module_
        self.kept_scorer = MemberScores(self.kept, problem.n_outputs)

    def _new_batches(self) -> Batches:
        objective = self.stages[self.position.stage]
        return Batches(objective, self.problem, self.folds, self.recipe, self.seed)

    def run(self, restore: Callable[[], None], after_epoch: Callable[[], None]) -> None:
        """Train until the last stage ends, or the history has ``net.max_epochs`` rows."""
        net = self.net
        try:
            net.notify("on_train_begin", X=self.problem.data.rows.data, y=self.forward.targets)
            # Only now, or skorch would work out a schedule's position anew, and wrongly.
            restore()
            while not self.position.finished and len(net.history) < net.max_epochs:
                self._epoch()
                after_epoch()
            net.notify("on_train_end")
        finally:
            for _, callback in net.callbacks_:
                if isinstance(callback, Progress):
                    callback.close()

    def _epoch(self) -> None:
        net, position, started = self.net, self.position, time.perf_counter()
        is_warm_up = position.stage < len(self.stages) - 1
        if is_warm_up and (self._is_idle() or len(net.history) >= net.max_epochs // 2):
            self._next_stage()
            is_warm_up = False
        datasets = {"dataset_train": self.problem.usable, "dataset_valid": None}
        if self.validator is not None:
            datasets["dataset_valid"] = self.validator.indices[0, : self.validator.sizes[0]]
        net.notify("on_epoch_begin", **datasets)
        record = self._steps(len(net.history))
        if self.validator and any(may_read_validation(own) for _, own in net.callbacks_):
            self._show_validation(self.validator)
        for name in {"train_loss", "valid_loss"} & set(record):
            earlier = [row[name] for row in net.history if name in row]
            record[f"{name}_best"] = record[name] < min(earlier, default=math.inf)
        record["dur"] = time.perf_counter() - started
        for key, value in record.items():
            net.history.record(key, value)
        told_to_stop = any(self.forward.ranks.everyone(net.end_epoch(**datasets)))
        net.history[-1]["batches"].clear()
        position.finished = told_to_stop or (not is_warm_up and self._is_idle())

    def _is_idle(self) -> bool:
        idle_steps = self.stopping.idle_steps(self.position.step)
        return self.stops_early and idle_steps >= self.recipe.patience

    def _next_stage(self) -> None:
        self.position.stage += 1
        self.position.first_loss = None
        self.stopping.progress_step = self.position.step
        self.restore_best()
        del self.batches  # the samplers of a large fit take much memory
        self.batches = self._new_batches()

    def restore_best(self) -> None:
        """Put the best weights so far into the module."""
        if self.stopping.best_weights:
            self.net.module_.load_state_dict(self.stopping.best_weights)
            self.kept.load_state_dict(self.stopping.best_weights)

    def _steps(self, epoch: int) -> dict[str, Any]:
        """Run an epoch's steps and validations, and return its row of the history."""
        net, forward, position, batches = self.net, self.forward, self.position, self.batches
        criterion = net.criterion_[position.stage]
        self._reseed(epoch)
        sampled = batches.of_epoch(epoch)
        share = forward.ranks.share(sampled.shape[2])
        seed = derive(self.seed, Use.TRANSFORM, epoch, forward.ranks.rank) // 2
        jobs = ((rows[:, share], seed + 2 * i) for i, rows in enumerate(sampled))
        record: dict[str, Any] = {"objective": self.stages[position.stage].name}
        losses, thresholds = _Sum(), _Sum()
        total, verdict = 0.0, None
        forward.prepare()
        criterion.check_values(True)

        for done, (job, ahead) in enumerate(forward.feed.prefetch(jobs), start=1):
            batch = forward.load(sampled[done - 1], job, ahead, batches)
            loss, scores = net.train_step(
                batch, forward=forward, criterion=criterion, batches=batches
            )
            losses.add(loss)
            if position.first_loss is None:
                position.first_loss = losses.mean()
            position.step += 1
            if done == 1:
                criterion.check_values(False)
            if done % _THRESHOLD_EVERY == 1:
                thresholds.add(criterion.threshold(scores, batch.labels))
            is_check = done % self.recipe.check_every == 0 or done == len(sampled)
            if self.kept is not net.module_ and (is_check or done % _AVERAGE_EVERY == 0):
                self._average()
            if is_check or losses.count == _READ_EVERY:
                total += self._checked(losses.mean()) * losses.count
                losses = _Sum()
            if is_check and self.validator is not None:
                verdict = self._validate(self.validator, record, with_auc=criterion.needs_auc)
                if self._is_idle():
                    break
                forward.prepare()

        record.update(train_loss=total / done / self.recipe.n_members, train_batch_count=done)
        if thresholds.count:
            record["batch_threshold"] = thresholds.mean()
        if verdict is not None and verdict.aucs is not None:
            criterion.after_epoch(verdict.aucs)
        return record

    def _reseed(self, epoch: int) -> None:
        module, rank = self.net.module_, self.forward.ranks.rank
        criterion = self.net.criterion_[self.position.stage]
        criterion.reseed(derive(self.seed, Use.LOSS, epoch), self.forward.device)
        is_built_in = isinstance(module, TrainableTableNetwork)
        if is_built_in:
            module.rng = stream(self.seed, Use.MODULE, epoch, rank)
        if not is_built_in or not criterion.takes_members:
            seed_globally(derive(self.seed, Use.MODULE, epoch, rank))

    @torch.no_grad()
    def _average(self) -> None:
        # Early on the average forgets faster, so that it does not cling to the random start.
        usual = 1 - self.recipe.network["averaging"] ** _AVERAGE_EVERY
        weight = max(usual, min(1.0, 3 * _AVERAGE_EVERY / (self.position.step + 8)))
        for mean, new in zip(self.kept.parameters(), self.net.module_.parameters(), strict=True):
            mean.lerp_(new, weight)

    def _checked(self, loss: float) -> float:
        """Return the latest steps' mean loss, or raise if it has diverged."""
        n_members = self.recipe.n_members
        if not abs(loss) <= _RUNAWAY * max(abs(self.position.first_loss or 0.0), n_members):
            raise divergence(f"the loss is {loss / n_members:.3g} in epoch {len(self.net.history)}")
        return loss

    def _validate(self, validator: Validator, record: dict[str, Any], *, with_auc: bool) -> Verdict:
        self.forward.ranks.agree_on_buffers(self.kept)
        verdict = validator.judge(self.kept_scorer, with_auc=with_auc)
        # An epoch with several validations is recorded by its best.
        if verdict.error <= record.get("valid_loss", math.inf):
            record.update(valid_loss=verdict.error, valid_score=1 - verdict.error)
            if verdict.threshold is not None:
                record["threshold"] = verdict.threshold
        if self.stops_early:
            at = self.position
            is_best = self.stopping.observe(verdict.error, at.step, at.stage, self.kept)
            record["best"] = record.get("best", False) or is_best
        return verdict

    def _show_validation(self, validator: Validator) -> None:
        indices = validator.indices[:, : validator.sizes[0]]
        for scores, rows in validator.batches(self.kept_scorer, indices):
            labels = self.problem.targets(validator.data.codes[rows[0]])
            self.net.show_validation_batch(rows[0], labels, scores[0])

    def history(self) -> list[dict[str, Any]]:
        """Return the epochs' rows, as plain values."""
        return [plain_values(row) for row in self.net.history]

    def load_history(self, rows: list[dict[str, Any]]) -> None:
        self.net.history.extend({**row, "batches": []} for row in rows)

    def state_dict(self) -> dict[str, Any]:
        """Return all that the next epoch depends on. Its tensors are not copies."""
        net = self.net
        return {
            "position": dict(vars(self.position)),
            "stopping": dict(vars(self.stopping)),
            "history": self.history(),
            "module": net.module_.state_dict(),
            "kept": None if self.kept is net.module_ else self.kept.state_dict(),
            "trained": [parameter.requires_grad for parameter in net.module_.parameters()],
            "criterion": net.criterion_.state_dict(),
            "optimizer": net.optimizer_.state_dict(),
            "batches": self.batches.state_dict(),
            "callbacks": {name: callback_state(callback) for name, callback in net.callbacks_},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        net = self.net
        self.position, self.stopping = Position(**state["position"]), Stopping(**state["stopping"])
        self.load_history(state["history"])
        net.module_.load_state_dict(state["module"])
        if state["kept"] is not None:
            self.kept.load_state_dict(state["kept"])
        for parameter, trained in zip(net.module_.parameters(), state["trained"], strict=True):
            parameter.requires_grad_(trained)
        net.criterion_.load_state_dict(state["criterion"])
        net.optimizer_.load_state_dict(copy.deepcopy(state["optimizer"]))
        self.batches = self._new_batches()
        self.batches.load_state_dict(state["batches"])
        for name, callback in net.callbacks_:
            if name in state["callbacks"]:
                load_callback_state(callback, state["callbacks"][name])
