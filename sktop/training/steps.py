"""An epoch's batches, as skorch's loop takes them, and the forward half of a step."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sktop.modules.decision import positive_score
from sktop.modules.mixture import Mixture
from sktop.sampling import BalancedSampler, ReplayBuffer, ShuffledSampler
from sktop.training.criterion import Criterion
from sktop.training.devices import to_device
from sktop.training.distributed import Processes
from sktop.training.objectives import Objective
from sktop.training.randomness import Use, derive, seed_globally, stream
from sktop.training.task import Hyperparameters, Job, Loader, Task, with_replayed
from sktop.typing import Indices


class Sampling:
    """The members' samplers and replay buffers. They are the same on every rank."""

    def __init__(self, objective: Objective, task: Task, hyper: Hyperparameters) -> None:
        self.positive, seed = task.goal.positive, task.seed
        self.is_positive = task.data.codes == self.positive
        self.samplers: list[BalancedSampler | ShuffledSampler] = []
        starts = []
        for member in range(hyper.n_members):
            rows = task.folds.split(member)[0]
            common: dict[str, Any] = {
                "rows": rows,
                "sample_weight": task.data.weights,
                "n_batches": hyper.steps,
                "seed": (seed, Use.BATCHES, member),
            }
            if objective.positive_share is None:
                sampler = ShuffledSampler(len(self.is_positive), hyper.batch_size, **common)
                self.samplers.append(sampler)
            else:
                common["positive_share"] = objective.positive_share
                self.samplers.append(BalancedSampler(self.is_positive, hyper.batch_size, **common))
            if objective.replay is not None:
                pool = rows[self.is_positive[rows] == objective.replay.positives]
                size = min(objective.replay.size, len(pool))
                starts.append(stream(seed, Use.REPLAY, member).choice(pool, size, replace=False))
        # Buffers start full, and equally so: then every member has as many rows in a step.
        self.buffers: list[ReplayBuffer] = []
        if objective.replay is not None:
            size = min(map(len, starts))
            self.buffers = [objective.replay.make_buffer(rows[:size]) for rows in starts]
        self._shape = (hyper.steps, hyper.n_members, hyper.batch_size)
        self._dtype = task.split.training.dtype

    def of_epoch(self, epoch: int) -> Indices:
        """Return the sampled rows of an epoch, with shape (steps, members, batch_size)."""
        rows = np.empty(self._shape, dtype=self._dtype)
        for member, sampler in enumerate(self.samplers):
            rows[:, member] = sampler.batches(epoch)
        return rows

    def replayed(self) -> Indices | None:
        """Return the rows to append, with shape (members, replayed)."""
        if len(self.buffers) == 1:
            return self.buffers[0].rows[None]
        return np.array([buffer.rows for buffer in self.buffers]) if self.buffers else None

    def update_buffers(self, rows: Indices, scores: Tensor) -> None:
        """Choose the rows to replay, from a step's rows and their detached scores."""
        if scores.shape[-1] > 1:
            scores = positive_score(scores, self.positive)
        # The next rows depend on these scores, so this must wait for an accelerator.
        values = scores.numpy(force=True).reshape(-1, *rows.shape)
        values = values[0] if len(values) == 1 else values.mean(axis=0)  # over a mixture's kinds
        is_positive = self.is_positive[rows]
        for member, buffer in enumerate(self.buffers):
            buffer._advance(rows[member], values[member], is_positive[member])

    def state_dict(self) -> dict[str, Any]:
        return {"buffers": [buffer.state_dict() for buffer in self.buffers]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for buffer, saved in zip(self.buffers, state["buffers"], strict=True):
            buffer.load_state_dict(saved)


class Batch(tuple[Any, ...]):
    """What callbacks see of a step: the first member's sampled row indices, and their labels.

    The attributes have the rest. `rows`, `labels` and `scores` are those of all members and ranks,
    with the replayed rows; `inputs` is this rank's share; `number` counts from 1 in each epoch.
    """

    rows: Indices
    labels: Tensor
    n_replayed: int
    inputs: Any
    scores: Tensor
    loss: Tensor
    number: int
    is_check: bool


@dataclass(eq=False, repr=False)
class Steps:
    """Loads each step's rows, scores this rank's share, and gathers the scores of all ranks.

    `scorer` maps what `loader` loads to scores of shape (members, rows, outputs).
    """

    task: Task
    hyper: Hyperparameters
    objectives: list[Objective]
    scorer: Mixture
    loader: Loader
    processes: Processes
    device: torch.device
    mixed_precision: bool
    criterion: Criterion = field(init=False)
    sampling: Sampling = field(init=False)

    def __post_init__(self) -> None:
        self.targets = self.task.goal.training.targets(self.task.data.codes)
        self._parallel: nn.Module = self.scorer
        self._trained: list[bool] = []

    def begin_stage(self, stage: int, criterion: Criterion) -> None:
        vars(self).pop("sampling", None)  # first, since a large fit's samplers take much memory
        self.criterion = criterion
        self.sampling = Sampling(self.objectives[stage], self.task, self.hyper)

    def of_epoch(self, net: Any) -> Iterator[Batch]:
        """Yield an epoch's batches, until validation finds that the stage has stalled."""
        epoch, seed, rank = len(net.history), self.task.seed, self.processes.rank
        self.criterion.reseed(derive(seed, Use.LOSS, epoch), self.device)
        if self.hyper.draws_globally:
            seed_globally(derive(seed, Use.MODULE, epoch, rank))
        sampled = self.sampling.of_epoch(epoch)
        share = self.processes.share(sampled.shape[2])
        first = derive(seed, Use.TRANSFORM, epoch, rank) // 2
        jobs = ((rows[:, share], first + 2 * i) for i, rows in enumerate(sampled))
        self.train()
        for number, (job, ahead) in enumerate(self.loader.prefetch(jobs), start=1):
            if number <= 2:
                self.criterion.check_values(number == 1)
            batch = self._load(sampled[number - 1], job, ahead, bool(net.callbacks))
            batch.number = number
            batch.is_check = number % self.hyper.check_every == 0 or number == len(sampled)
            yield batch
            if batch.is_check and net.stopping.is_idle:
                return

    def train(self) -> None:
        """Enter training mode, except in submodules that are wholly frozen."""
        self.scorer.train()
        for part in self.scorer.modules():
            trained = [parameter.requires_grad for parameter in part.parameters()]
            if trained and not any(trained):
                part.train(isinstance(part, nn.RNNBase))  # cuDNN's has no backward in eval mode
        # The parallel wrapper shares the gradients of what was trainable when it was made.
        trained = [parameter.requires_grad for parameter in self.scorer.parameters()]
        if trained != self._trained:
            self._trained = trained
            self._parallel = self.scorer  # lets go of the old wrapper's hooks first
            self._parallel = self.processes.parallel(self.scorer)

    def _load(self, sampled: Indices, job: Job, ahead: Any, is_watched: bool) -> Batch:
        """Append the replayed rows to the sampled ones, of which `job` is this rank's share."""
        replayed, n_sampled = self.sampling.replayed(), sampled.shape[1]
        rows = with_replayed(sampled, replayed)
        labels = self.targets.take(rows)
        shown = sampled[0], labels[0, :n_sampled]
        batch = Batch(map(torch.from_numpy, shown) if is_watched else shown)
        batch.rows, batch.n_replayed = rows, rows.shape[1] - n_sampled
        batch.labels = torch.from_numpy(labels)
        if self.device.type != "cpu":
            batch.labels = to_device(batch.labels, self.device)
        is_last = self.processes.rank == self.processes.size - 1
        batch.inputs = self.loader.load(job, ahead, replayed if is_last else None)
        return batch

    def scores(self, batch: Batch) -> Tensor:
        """Return the scores of all the step's rows, with shape (members, rows, outputs)."""
        if not self.scorer.training:  # a callback has validated since the last step
            self.train()
        if self.mixed_precision:
            with torch.autocast(self.device.type, dtype=torch.bfloat16):
                local = self._parallel(batch.inputs)
        else:
            local = self._parallel(batch.inputs)
        if local.element_size() < 4:
            local = local.float()
        n_rows = batch.rows.shape[1]
        return self.processes.gather(local, n_rows - batch.n_replayed, n_rows)
