"""Each member's rows for one stage: the sampled ones and the carried ones."""

from typing import Any

import numpy as np
from torch import Tensor

from sktop.data.rows import Indices
from sktop.modules.decision import positive_score
from sktop.sampling import BalancedSampler, ShuffledSampler
from sktop.sampling.carried import CarriedRows
from sktop.training.objectives import Objective
from sktop.training.randomness import Use, stream
from sktop.training.recipe import Recipe
from sktop.training.task import Task


class Draws:
    """The members' samplers and memories. They are the same on every rank."""

    def __init__(self, objective: Objective, task: Task, recipe: Recipe) -> None:
        self.positive, seed = task.goal.positive, task.seed
        self.is_positive = task.data.codes == self.positive
        self.samplers: list[BalancedSampler | ShuffledSampler] = []
        starts = []
        for member in range(recipe.n_members):
            rows = task.folds.split(member)[0]
            common: dict[str, Any] = {
                "rows": rows,
                "sample_weight": task.data.weights,
                "n_batches": recipe.steps,
                "seed": (seed, Use.BATCHES, member),
            }
            if objective.positive_share is None:
                sampler = ShuffledSampler(len(self.is_positive), recipe.batch_size, **common)
                self.samplers.append(sampler)
            else:
                common["positive_share"] = objective.positive_share
                self.samplers.append(BalancedSampler(self.is_positive, recipe.batch_size, **common))
            if objective.carry is not None:
                pool = rows[self.is_positive[rows] == objective.carry.positives]
                size = min(objective.carry.size, len(pool))
                starts.append(stream(seed, Use.CARRIED, member).choice(pool, size, replace=False))
        # Memories start full, and equally so: then every member has as many rows in a step.
        self.memories: list[CarriedRows] = []
        if objective.carry is not None:
            size = min(map(len, starts))
            self.memories = [objective.carry.memory(rows[:size]) for rows in starts]
        self._shape = (recipe.steps, recipe.n_members, recipe.batch_size)
        self._dtype = task.split.training.dtype

    def of_epoch(self, epoch: int) -> Indices:
        """Return the sampled rows of an epoch, with shape (steps, members, batch_size)."""
        rows = np.empty(self._shape, dtype=self._dtype)
        for member, sampler in enumerate(self.samplers):
            rows[:, member] = sampler.batches(epoch)
        return rows

    def carried(self) -> Indices | None:
        """Return the rows to append, with shape (members, carried)."""
        if len(self.memories) == 1:
            return self.memories[0].rows[None]
        return np.array([memory.rows for memory in self.memories]) if self.memories else None

    def carry_on(self, rows: Indices, scores: Tensor) -> None:
        """Choose the rows to carry, from a step's rows and their detached scores."""
        if scores.shape[-1] > 1:
            scores = positive_score(scores, self.positive)
        # The next rows depend on these scores, so this must wait for an accelerator.
        values = scores.numpy(force=True).reshape(-1, *rows.shape)
        values = values[0] if len(values) == 1 else values.mean(axis=0)  # over a mixture's kinds
        is_positive = self.is_positive[rows]
        for member, memory in enumerate(self.memories):
            memory._advance(rows[member], values[member], is_positive[member])

    def state_dict(self) -> dict[str, Any]:
        return {"memories": [memory.state_dict() for memory in self.memories]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for memory, own in zip(self.memories, state["memories"], strict=True):
            memory.load_state_dict(own)
