"""The skorch criterion, which calls any objective's loss on the scores of all members."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sktop.losses import ALMLoss, MultiClassRankRegLoss, RankRegLoss
from sktop.losses.base import Loss, MultiClassLoss
from sktop.losses.long_tail import log_priors
from sktop.training.objectives import Objective
from sktop.training.task import Task
from sktop.typing import Indices


def _takes_class_logits(loss: Callable[..., Tensor], like: Tensor) -> bool:
    """Return whether a loss is one of class logits, as cross-entropy is, and not of one score.

    Such a loss accepts two columns, and ignores a constant that is added to both of a row's.
    """
    if isinstance(loss, Loss):
        return isinstance(loss, MultiClassLoss | MultiClassRankRegLoss)
    logits = like.new_tensor([[0.1, 0.4], [0.3, -0.2], [-0.1, 0.2]])
    shifted = logits + like.new_tensor([[0.5], [-0.4], [0.1]])
    labels = torch.tensor([0, 1, 1], device=like.device)
    try:
        with warnings.catch_warnings(action="ignore"):
            values = [copy.deepcopy(loss)(x, labels) for x in (logits, shifted)]
        return torch.allclose(values[0], values[1], rtol=1e-3)
    except Exception:  # whatever a loss of one score raises for two
        return False


def _for_each_network(labels: Tensor, scores: Tensor) -> Tensor:
    return labels if len(labels) == len(scores) else labels.repeat(len(scores) // len(labels), 1)


class Criterion(nn.Module):
    """The sum of the members' losses, for scores of shape (members, rows, outputs).

    A mixture gives all members for each network in turn, and a member's loss is their mean.
    """

    shift: Tensor | None

    def __init__(self, objective: Objective, task: Task, n_members: int) -> None:
        super().__init__()
        self.is_binary, self.n_members = task.goal.n_outputs == 1, n_members
        self.positive = task.goal.positive
        self.cross_entropy_weight = objective.params.get("cross_entropy", 0.0)
        adjustment = objective.params.get("logit_adjustment", 0.0)
        if objective.cosine and (self.cross_entropy_weight or adjustment):
            raise ValueError(
                f"The objective {objective.name!r} works on cosines, which are not logits. Leave "
                "its settings cross_entropy and logit_adjustment at 0."
            )
        shift = adjustment * log_priors(task.class_counts)
        self.register_buffer("shift", torch.tensor(shift).float() if adjustment else None)

        loss = objective.loss
        self.is_alm = isinstance(loss, ALMLoss)
        self.has_threshold = isinstance(loss, Loss) and hasattr(loss, "threshold")
        self.takes_buffer = isinstance(loss, RankRegLoss | MultiClassRankRegLoss)
        self.takes_members = loss is None or (isinstance(loss, Loss) and not self.is_alm)
        copies = 1 if self.takes_members else n_members
        self._losses: list[Any] = [copy.deepcopy(loss) for _ in range(copies)]
        self.parts = nn.ModuleList(x for x in self._losses if isinstance(x, nn.Module))
        self._needs_two_logits: bool | None = None  # found in the first step, on the device
        self._sktop_losses = [part for part in self.parts.modules() if isinstance(part, Loss)]

    def forward(self, scores: Tensor, labels: Tensor, rows: Indices, n_replayed: int) -> Tensor:
        if self.shift is not None:
            scores = scores + self.shift
        loss, labels = self._losses[0], _for_each_network(labels, scores)
        if self._needs_two_logits is None:
            is_given = loss is not None
            self._needs_two_logits = (
                self.is_binary and is_given and _takes_class_logits(loss, scores)
            )
        if self._needs_two_logits:
            scores, labels = self._as_two_classes(scores, labels)
        if loss is None:
            total = self._cross_entropy(scores, labels)
        elif self.takes_members:
            total = loss(scores, labels, n_replayed) if self.takes_buffer else loss(scores, labels)
        else:
            total = self._member_by_member(scores, labels, rows)
        if self.cross_entropy_weight:
            n_batch = labels.shape[1] - n_replayed
            baseline = self._cross_entropy(scores[:, :n_batch], labels[:, :n_batch])
            total = total.add(baseline, alpha=self.cross_entropy_weight)
        return total if self.n_members == 1 else total * self.n_members

    def _as_two_classes(self, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return two logits that differ by the score, and class indices, in the classes' order."""
        half = scores / 2 if self.positive == 1 else -scores / 2
        return torch.cat([-half, half], dim=-1), (labels == self.positive).long()

    def _cross_entropy(self, scores: Tensor, labels: Tensor) -> Tensor:
        if self.is_binary:
            return F.binary_cross_entropy_with_logits(scores, labels.to(scores.dtype)[..., None])
        return F.cross_entropy(scores.flatten(0, 1), labels.flatten())

    def _member_by_member(self, scores: Tensor, labels: Tensor, rows: Indices) -> Tensor:
        if scores.shape[-1] == 1:
            scores, labels = scores.squeeze(-1), labels.to(scores.dtype)
        values = []
        for i, member in enumerate(np.arange(len(scores)) % self.n_members):
            extra = [torch.from_numpy(rows[member])] if self.is_alm else []
            values.append(self._losses[member](scores[i], labels[i], *extra))
        if not isinstance(values[0], Tensor) or values[0].ndim:
            raise ValueError(
                "The objective must give a tensor with a single number, such as the mean over the "
                'rows. For a torch loss, use reduction="mean".'
            )
        return torch.stack(values).mean()

    def check_values(self, on: bool) -> None:
        """Switch the checks that make the host wait for an accelerator."""
        for loss in self._sktop_losses:
            loss.check_values = on

    def reseed(self, seed: int, device: torch.device) -> None:
        """Give the losses that draw noise a generator of their own."""
        for loss in self._sktop_losses:
            if hasattr(loss, "generator"):
                loss.generator = torch.Generator(device).manual_seed(seed)  # type: ignore[assignment]

    def threshold(self, scores: Tensor, labels: Tensor) -> float:
        """Return the mean of the members' thresholds in a batch."""
        return self._losses[0].threshold(scores, _for_each_network(labels, scores)).mean().item()

    def after_step(self, scores: Tensor, labels: Tensor, rows: Indices) -> None:
        """Update ALM's multipliers."""
        for member, loss in enumerate(self._losses if self.is_alm else ()):
            mean = scores[member :: self.n_members].mean(dim=0)
            loss.update(mean, labels[member], torch.from_numpy(rows[member]))

    def after_epoch(self, aucs: list[float]) -> None:
        """Give ALM each member's AUC on its validation rows."""
        for loss, auc in zip(self._losses, aucs, strict=True):
            loss.end_epoch(auc)
