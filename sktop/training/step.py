"""The forward half of the training step, which serves every method."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sktop.data.rows import Indices
from sktop.training.batches import Batches
from sktop.training.feeds import Feed, Job, MemberScores
from sktop.training.problem import Problem
from sktop.training.ranks import Ranks


class Batch(NamedTuple):
    """One step's rows. `rows` and `labels` are those of all ranks, `inputs` this rank's."""

    rows: Indices
    labels: Tensor
    n_carried: int
    inputs: Any
    n_local: int


class Forward:
    """Loads a step's rows, scores this rank's share, and gathers the scores of all ranks."""

    def __init__(
        self,
        module: nn.Module,
        problem: Problem,
        feed: Feed,
        ranks: Ranks,
        *,
        device: torch.device,
        mixed_precision: bool,
    ) -> None:
        self.feed, self.ranks = feed, ranks
        self.device, self.mixed_precision = device, mixed_precision
        self.targets = problem.targets(problem.data.codes)
        self.scorer = MemberScores(module, problem.n_outputs)
        self._parallel: nn.Module = self.scorer
        self._trained: list[bool] = []

    def prepare(self) -> None:
        """Enter training mode, except in submodules that are wholly frozen."""
        self.scorer.train()
        for part in self.scorer.modules():
            trained = [parameter.requires_grad for parameter in part.parameters()]
            if trained and not any(trained):
                part.eval()
        # The parallel wrapper shares the gradients of what was trainable when it was made.
        trained = [parameter.requires_grad for parameter in self.scorer.parameters()]
        if trained != self._trained:
            self._trained = trained
            self._parallel = self.scorer  # lets go of the old wrapper's hooks first
            self._parallel = self.ranks.parallel(self.scorer)

    def load(self, sampled: Indices, job: Job, ahead: Any, batches: Batches) -> Batch:
        """Append the carried rows to the sampled ones, of which `job` is this rank's share."""
        carried = batches.carried()
        rows = sampled if carried is None else np.concatenate([sampled, carried], axis=1)
        n_carried = rows.shape[1] - sampled.shape[1]
        labels = torch.from_numpy(self.targets[rows])
        if self.device.type != "cpu":
            labels = labels.to(self.device, non_blocking=True)
        if self.ranks.size == 1 and ahead is None:
            return Batch(
                rows, labels, n_carried, self.feed.load((rows, job[1]), None), rows.shape[1]
            )
        is_last = self.ranks.rank == self.ranks.size - 1
        inputs = self.feed.load(job, ahead, carried if is_last else None)
        return Batch(rows, labels, n_carried, inputs, job[0].shape[1] + n_carried * is_last)

    def scores(self, batch: Batch) -> Tensor:
        """Return the scores of all the step's rows, with shape (members, rows, outputs)."""
        if self.mixed_precision:
            with torch.autocast(self.device.type, dtype=torch.bfloat16):
                local = self._parallel(batch.inputs, batch.n_local)
        else:
            local = self._parallel(batch.inputs, batch.n_local)
        if local.element_size() < 4:
            local = local.float()
        n_rows = batch.rows.shape[1]
        return self.ranks.gather(local, n_rows - batch.n_carried, n_rows)
