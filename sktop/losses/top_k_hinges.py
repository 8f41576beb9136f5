"""Three hinge losses for top-k classification."""

import math

import torch
from torch import Tensor

from sktop.data.checks import check_integer
from sktop.losses._inputs import like_scores, multiclass_inputs
from sktop.losses._selection import kth_column, top_columns
from sktop.losses.base import Loss


def _leads(scores: Tensor, own: Tensor, columns: Tensor) -> Tensor:
    """Return by how much the scores in ``columns`` exceed the label's."""
    picked = scores.gather(1, torch.cat([own, columns], dim=1))
    return picked[:, 1:] - picked[:, :1]


def topk_hinge_loss(scores: Tensor, labels: Tensor, k: int) -> Tensor:
    """Compute :class:`TopKHingeLoss` of scores (rows, classes) and labels (rows,)."""
    own = labels.unsqueeze(1)
    rival = kth_column(scores.detach().scatter(1, own, -math.inf), k)
    return (1 + _leads(scores, own, rival)).relu().mean()


def convex_topk_hinge_loss(scores: Tensor, labels: Tensor, k: int) -> Tensor:
    """Compute :class:`ConvexTopKHingeLoss` of scores (rows, classes) and labels (rows,)."""
    own = labels.unsqueeze(1)
    detached = scores.detach()
    rivals = top_columns((detached + 1).scatter_(1, own, detached.gather(1, own)), k)
    return (_leads(scores, own, rivals) + (rivals != own)).mean(1).relu().mean()


def calibrated_topk_hinge_loss(scores: Tensor, labels: Tensor, k: int) -> Tensor:
    """Compute :class:`CalibratedTopKHingeLoss` of scores (rows, classes) and labels (rows,)."""
    return (1 + _leads(scores, labels.unsqueeze(1), kth_column(scores, k + 1))).relu().mean()


class _TopKHinge(Loss):
    def __init__(self, k: int = 5) -> None:
        super().__init__()
        self.k = check_integer("k", k)

    @staticmethod
    def _loss(scores: Tensor, labels: Tensor, k: int) -> Tensor:
        raise NotImplementedError

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Compute the mean loss of scores (..., rows, classes) and class indices (..., rows)."""
        s, y = multiclass_inputs(scores, labels, self.check_values, k=self.k)
        return like_scores(self._loss(s, y, self.k), scores)


class TopKHingeLoss(_TopKHinge):
    """The top-k hinge: ``max(0, 1 + (k-th largest score of the other classes) - s_y)``.

    Parameters
    ----------
    k : int, default=5
        The number of guesses. It must be below the number of classes.
    """

    _loss = staticmethod(topk_hinge_loss)


class ConvexTopKHingeLoss(_TopKHinge):
    """The convex top-k hinge: ``max(0, mean of the k largest of (s + 1 - e_y), minus s_y)``.

    Here ``e_y`` is 1 at the label and 0 elsewhere.

    Parameters
    ----------
    k : int, default=5
        The number of guesses. It must be below the number of classes.
    """

    _loss = staticmethod(convex_topk_hinge_loss)


class CalibratedTopKHingeLoss(_TopKHinge):
    """The top-k calibrated hinge: ``max(0, 1 + ((k+1)-th largest of all scores) - s_y)``.

    Parameters
    ----------
    k : int, default=5
        The number of guesses. It must be below the number of classes.
    """

    _loss = staticmethod(calibrated_topk_hinge_loss)
