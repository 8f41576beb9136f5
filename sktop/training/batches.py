"""Drawing and loading the batches of a stage."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sktop.modules.decision import positive_score
from sktop.sampling import BalancedSampler, ReplayBuffer, ShuffledSampler
from sktop.training.devices import to_device
from sktop.training.objectives import Objective
from sktop.training.plan import Plan
from sktop.training.randomness import Use, derive, stream
from sktop.training.task import Loader, with_replayed
from sktop.typing import Indices, Params, State


@dataclass(slots=True)
class Batch:
    """The rows of one step.

    `rows` and `labels` have the shape (members, rows). They are those of all ranks, and end with
    the replayed rows. `inputs` is what the loader made of this rank's share.
    """

    number: int  # from 1 in each epoch
    rows: Indices
    labels: Tensor
    n_replayed: int
    inputs: object

    @property
    def n_sampled(self) -> int:
        return self.rows.shape[1] - self.n_replayed


class Batches:
    """The members' samplers and replay buffers for one objective, which all ranks have alike."""

    def __init__(self, plan: Plan, objective: Objective, loader: Loader) -> None:
        task, seed = plan.task, plan.task.seed
        self.plan, self.loader = plan, loader
        self.is_positive = task.data.codes == task.goal.positive
        self.samplers: list[BalancedSampler | ShuffledSampler] = []
        starts = []
        for member in range(plan.n_members):
            rows = task.folds.split(member)[0]
            common: Params = {
                "rows": rows,
                "sample_weight": task.data.weights,
                "n_batches": plan.steps_per_epoch,
                "seed": (seed, Use.BATCHES, member),
            }
            if objective.positive_share is None:
                sampler = ShuffledSampler(len(self.is_positive), plan.batch_size, **common)
                self.samplers.append(sampler)
            else:
                common["positive_share"] = objective.positive_share
                self.samplers.append(BalancedSampler(self.is_positive, plan.batch_size, **common))
            if objective.replay is not None:
                pool = rows[self.is_positive[rows] == objective.replay.positives]
                size = min(objective.replay.size, len(pool))
                starts.append(stream(seed, Use.REPLAY, member).choice(pool, size, replace=False))
        # Buffers start full, and equally so: then every member has as many rows in a step.
        self.buffers: list[ReplayBuffer] = []
        if objective.replay is not None:
            size = min(map(len, starts))
            self.buffers = [objective.replay.make_buffer(rows[:size]) for rows in starts]

    def of_epoch(self, epoch: int) -> Iterator[Batch]:
        plan, task, processes = self.plan, self.plan.task, self.plan.processes
        shape = plan.steps_per_epoch, plan.n_members, plan.batch_size
        sampled = np.empty(shape, dtype=task.split.training.dtype)
        for member, sampler in enumerate(self.samplers):
            sampled[:, member] = sampler.batches(epoch)
        share, is_last = processes.share(plan.batch_size), processes.rank == processes.size - 1
        first_seed = derive(task.seed, Use.TRANSFORM, epoch, processes.rank) // 2
        jobs = ((rows[:, share], first_seed + 2 * i) for i, rows in enumerate(sampled))
        for i, (job, ahead) in enumerate(self.loader.prefetch(jobs)):
            replayed = np.array([buffer.rows for buffer in self.buffers]) if self.buffers else None
            rows = with_replayed(sampled[i], replayed)
            labels = to_device(torch.from_numpy(task.targets.take(rows)), plan.device)
            inputs = self.loader.load(job, ahead, replayed if is_last else None)
            yield Batch(i + 1, rows, labels, rows.shape[1] - plan.batch_size, inputs)

    def update_buffers(self, rows: Indices, scores: Tensor) -> None:
        """Choose the rows to replay, from a step's rows and their detached scores."""
        if scores.shape[-1] > 1:
            scores = positive_score(scores, self.plan.task.goal.positive)
        # The next rows depend on these scores, so this must wait for an accelerator.
        values = scores.numpy(force=True).reshape(-1, *rows.shape)
        values = values[0] if len(values) == 1 else values.mean(axis=0)  # over the networks
        is_positive = self.is_positive[rows]
        for member, buffer in enumerate(self.buffers):
            buffer._advance(rows[member], values[member], is_positive[member])

    def state_dict(self) -> State:
        return {"buffers": [buffer.state_dict() for buffer in self.buffers]}

    def load_state_dict(self, state: State) -> None:
        for buffer, saved in zip(self.buffers, state["buffers"], strict=True):
            buffer.load_state_dict(saved)
