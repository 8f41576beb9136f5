"""The work of a fit: its steps, its checks on the validation rows, and its changes of stage."""

import math
from collections.abc import Callable, Iterator
from statistics import fmean

import torch
from torch import Tensor, nn

from sktop.goals.base import Rule
from sktop.modules.ensemble import Mixture
from sktop.training.averaging import UPDATE_EVERY, Averaging
from sktop.training.batches import Batch, Batches
from sktop.training.criterion import Criterion
from sktop.training.logs import LossLog
from sktop.training.plan import Plan
from sktop.training.randomness import Use, derive, seed_globally
from sktop.training.stages import Stages
from sktop.training.stopping import EarlyStopping, patience_and_gain
from sktop.training.task import Loader
from sktop.training.validation import Validation
from sktop.typing import State


class Trainer:
    """Trains a mixture by a plan. It holds all that a running fit has beside its skorch net.

    Between epochs the mixture holds the averaged weights, so that callbacks see what will predict.

    Attributes
    ----------
    stopping : list of EarlyStopping
        One for each network of the mixture. A stage has stalled once all of them have stopped.
    rule : Rule or None
        The first member's operating point on its validation rows, at the epoch's best check.
    """

    def __init__(
        self, plan: Plan, mixture: Mixture, loader: Loader, validation_loader: Loader
    ) -> None:
        self.plan, self.mixture, self.loader = plan, mixture.to(plan.device), loader
        self.criteria = [Criterion(stage, plan.task, plan.n_members) for stage in plan.stages]
        self.validation = None
        if plan.task.validates:
            self.validation = Validation(plan, mixture, validation_loader)
        self.averaging = Averaging(mixture, plan.averaging)
        self.stopping = [EarlyStopping() for _ in mixture.networks]
        self.stages = Stages("warm-up" if len(plan.stages) > 1 else "first")
        self.n_steps = 0
        self.rule: Rule | None = None
        self._parallel: nn.Module = mixture
        self._trained: list[bool] = []
        self._use_current_objective()

    def _use_current_objective(self) -> None:
        stage = self.stages.current
        self.objective, self.criterion = self.plan.stages[stage], self.criteria[stage]
        vars(self).pop("batches", None)  # first, since a large fit's samplers take much memory
        self.batches = Batches(self.plan, self.objective, self.loader)
        self.log = LossLog(self.criterion)

    def begin_stage(self) -> None:
        """Change the objective, and start from the best weights of the networks with a share."""
        self._use_current_objective()
        self.restore_best()
        for stopping, share in zip(self.stopping, self.mixture.shares.tolist(), strict=True):
            trial = stopping.trial_patience(self.plan)
            stopping.max_patience = trial if self.stages.current > 0 else math.inf
            stopping.restart(self.n_steps)
            stopping.is_running = share > 0

    def epoch(self, number: int) -> Iterator[Batch]:
        """Yield an epoch's batches, each to be given to `step`, until all networks have stopped."""
        plan, seed, rank = self.plan, self.plan.task.seed, self.plan.processes.rank
        self.criterion.reseed(derive(seed, Use.LOSS, number), plan.device)
        self.mixture.seed_dropout(seed, number, rank)
        if plan.runs_user_code:
            seed_globally(derive(seed, Use.MODULE, number, rank))
        self.mixture.running = self.running()
        self.log.begin_epoch(number)
        self._enter_training_mode()
        for batch in self.batches.of_epoch(number):
            if batch.number <= 2:  # the losses check an epoch's first batch, and no other
                self.criterion.check_values(batch.number == 1)
            yield batch
            if not self.mixture.running:
                return

    def step(
        self,
        batch: Batch,
        optimizer: torch.optim.Optimizer,
        record: State,
        on_gradients: Callable[[], None] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Take a step, and validate if that is due, into the epoch's `record`.

        Return the sum of the members' losses, and the scores.
        """
        plan, results = self.plan, []

        def closure() -> Tensor:
            for group in optimizer.param_groups:  # zero_grad takes several times as long
                for parameter in group["params"]:
                    parameter.grad = None
            scores = self._scores(batch)
            loss = self.criterion(scores, batch.labels, batch.rows, batch.n_replayed)
            loss.backward()
            results.append((loss.detach(), scores.detach()))
            if on_gradients is not None:
                on_gradients()
            return loss

        lr_factor = plan.lr_factor(self.n_steps, self.stages.current)
        _step_at_lower_rate(optimizer, closure, lr_factor)
        self.n_steps += 1
        loss, scores = results[0]  # some optimizers call the closure several times

        self.mixture.after_step(lr_factor * (optimizer.param_groups[-1]["lr"] or 0.0))
        if self.batches.buffers:
            self.batches.update_buffers(batch.rows, scores)
        if self.criterion.is_alm:
            self.criterion.after_step(scores, batch.labels, batch.rows)
        is_check = batch.number % plan.check_every == 0 or batch.number == plan.steps_per_epoch
        self.log.add(loss, scores, batch, is_check=is_check)
        if is_check or batch.number % UPDATE_EVERY == 0:
            self.averaging.update(self.n_steps)
        if is_check and self.validation is not None:
            self._validate(self.validation, record)
        return loss, scores

    def _scores(self, batch: Batch) -> Tensor:
        """Score this rank's share, and return all ranks' scores as (members, rows, outputs)."""
        if not self.mixture.training:  # it has been validated since the last step
            self._enter_training_mode()
        if self.plan.mixed_precision:
            with torch.autocast(self.plan.device.type, dtype=torch.bfloat16):
                local = self._parallel(batch.inputs)
        else:
            local = self._parallel(batch.inputs)
        if local.element_size() < 4:
            local = local.float()
        return self.plan.processes.gather(local, batch.n_sampled, batch.rows.shape[1])

    def _enter_training_mode(self) -> None:
        """Submodules that are wholly frozen stay in eval mode."""
        self.mixture.train()
        for part in self.mixture.modules():
            trained = [parameter.requires_grad for parameter in part.parameters()]
            if trained and not any(trained):
                part.train(isinstance(part, nn.RNNBase))  # cuDNN's has no backward in eval mode
        # The parallel wrapper shares the gradients of what was trainable when it was made.
        trained = [parameter.requires_grad for parameter in self.mixture.parameters()]
        if trained != self._trained:
            self._trained = trained
            self._parallel = self.mixture  # lets go of the old wrapper's hooks first
            self._parallel = self.plan.processes.parallel(self.mixture)

    def _validate(self, validation: Validation, record: State) -> None:
        """Measure the averaged weights. An epoch is recorded by its best check."""
        self.averaging.swap_in(average=True)
        error, errors = validation.measure()
        if error <= record.get("valid_loss", math.inf):
            record.update(valid_loss=error, valid_score=1 - error)
            rules = validation.rules()
            self.rule = rules[0]
            thresholds = [x.decision_threshold for x in rules if x.decision_threshold is not None]
            if thresholds:
                record["threshold"] = fmean(thresholds)
        if self.plan.stops_early:
            is_best = self.observe(errors, self.objective.name)
            record["best"] = is_best or record.get("best", False)
        self.averaging.swap_in(average=False)

    def observe(self, errors: list[float], objective: str) -> bool:
        """Stop and weigh the networks by their errors. Return whether any is at its best now."""
        patience, least_gain = patience_and_gain(self.plan, self.n_steps, self.best_error)
        is_best = False
        for i in self.running():
            is_best |= self.stopping[i].keep_if_best(self.mixture.networks[i], errors[i], objective)
            self.stopping[i].stop_if_stalled(errors[i], self.n_steps, patience, least_gain)
            # One that stops goes back to its best weights for the others' mean. The last to stop
            # does not, since a warm start would go on from where it is.
            if not self.stopping[i].is_running and self.running():
                self._restore(i)
        self.mixture.weigh([stopping.best_error for stopping in self.stopping])
        self.mixture.running = self.running()
        return is_best

    def end_epoch(self, history: list[State]) -> None:
        """Complete the last row of the history, and put the averaged weights into the mixture."""
        *earlier, record = history
        self.averaging.swap_in(average=True)
        loss = self.log.mean_loss
        in_stage = [x["train_loss"] for x in earlier if x["objective"] == record["objective"]]
        record.update(train_loss=loss, train_loss_best=loss < min(in_stage, default=math.inf))
        # Loggers want the same entries in every epoch, so a warm-up without one records NaN.
        if any(criterion.has_threshold for criterion in self.criteria):
            record["batch_threshold"] = self.log.mean_threshold
        if self.validation is not None:
            lowest = min((x.get("valid_loss", math.inf) for x in earlier), default=math.inf)
            record["valid_loss_best"] = record["valid_loss"] < lowest
            if self.criterion.is_alm:
                self.criterion.after_epoch(self.validation.aucs())

    def running(self) -> list[int]:
        """Return the networks that early stopping has not ended."""
        return [i for i, stopping in enumerate(self.stopping) if stopping.is_running]

    @property
    def best_error(self) -> float:
        return min(stopping.best_error for stopping in self.stopping)

    def restore_best(self) -> None:
        for i in range(len(self.stopping)):
            self._restore(i)

    def _restore(self, i: int) -> None:
        if weights := self.stopping[i].best_weights:
            self.mixture.networks[i].load_state_dict(weights)
            self.averaging.restart(self.mixture.networks[i])

    def state_dict(self) -> State:
        return {
            "n_steps": self.n_steps,
            "stages": vars(self.stages),
            "stopping": [vars(stopping) for stopping in self.stopping],
            "averaging": self.averaging.state_dict(),
            "batches": self.batches.state_dict(),
            "loss_limit": self.log.limit,
        }

    def load_state_dict(self, state: State) -> None:
        self.n_steps, self.stages = state["n_steps"], Stages(**state["stages"])
        self.stopping = [EarlyStopping(**saved) for saved in state["stopping"]]
        self.averaging.load_state_dict(state["averaging"])
        self._use_current_objective()
        self.batches.load_state_dict(state["batches"])
        self.log.limit = state["loss_limit"]


def _step_at_lower_rate(
    optimizer: torch.optim.Optimizer, closure: Callable[[], Tensor], factor: float
) -> None:
    """The groups get their rates back, since the user's schedulers go on from those."""
    rates = [(group, group["lr"]) for group in optimizer.param_groups if group["lr"] and factor < 1]
    for group, lr in rates:
        group["lr"] = lr * factor
    try:
        optimizer.step(closure)  # type: ignore[arg-type]
    finally:
        for group, lr in rates:
            group["lr"] = lr
