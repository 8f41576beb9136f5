"""Three hinge losses for top-k classification."""

import math

import torch
from torch import Tensor

from sktop.data.checks import check_integer
from sktop.losses._inputs import check_k
from sktop.losses._selection import kth_column, top_columns
from sktop.losses.base import MultiClassLoss


def _leads(scores: Tensor, own: Tensor, columns: Tensor) -> Tensor:
    """Return by how much the scores in ``columns`` exceed the label's."""
    picked = scores.gather(1, torch.cat([own, columns], dim=1))
    return picked[:, 1:] - picked[:, :1]


class _TopKHinge(MultiClassLoss):
    def __init__(self, k: int = 5, *, reduction: str = "mean", ignore_index: int = -100) -> None:
        super().__init__(reduction, ignore_index)
        self.k = check_integer("k", k)


class TopKHingeLoss(_TopKHinge):
    """The top-k hinge: ``max(0, 1 + (k-th largest score of the other classes) - s_y)``.

    Parameters
    ----------
    k : int, default=5
        The number of guesses. It must be below the number of classes.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses are combined.
    ignore_index : int, default=-100
        The label of rows to leave out.

    See Also
    --------
    SmoothTopKLoss : A smooth relative, which trains deep networks better.

    References
    ----------
    The loss of Lapin et al. (2015), as described in Garcin, Servajean, Joly and Salmon, "Stochastic
    Smoothing of the Top-K Calibrated Hinge Loss for Deep Imbalanced Classification".
    """

    def _row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        own = labels.unsqueeze(1)
        rival = kth_column(scores.detach().scatter(1, own, -math.inf), check_k(self.k, scores))
        # The label itself can come up only where fewer than k other classes are present.
        return (_leads(scores, own, rival) + (rival != own)).squeeze(1).relu()


class ConvexTopKHingeLoss(_TopKHinge):
    """The convex top-k hinge: ``max(0, mean of the k largest of (s + 1 - e_y), minus s_y)``.

    Here ``e_y`` is 1 at the label and 0 elsewhere.

    Parameters
    ----------
    k : int, default=5
        The number of guesses. It must be below the number of classes.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses are combined.
    ignore_index : int, default=-100
        The label of rows to leave out.

    See Also
    --------
    TopKHingeLoss : Takes the k-th largest score in place of the mean.

    References
    ----------
    The loss of Lapin et al. (2015), as described in Garcin, Servajean, Joly and Salmon, "Stochastic
    Smoothing of the Top-K Calibrated Hinge Loss for Deep Imbalanced Classification".
    """

    def _row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        own, detached = labels.unsqueeze(1), scores.detach()
        raised = (detached + 1).scatter_(1, own, detached.gather(1, own))
        rivals = top_columns(raised, check_k(self.k, scores))
        return (_leads(scores, own, rivals) + (rivals != own)).mean(1).relu()


class CalibratedTopKHingeLoss(_TopKHinge):
    """The top-k calibrated hinge: ``max(0, 1 + ((k+1)-th largest of all scores) - s_y)``.

    Parameters
    ----------
    k : int, default=5
        The number of guesses. It must be below the number of classes.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses are combined.
    ignore_index : int, default=-100
        The label of rows to leave out.

    See Also
    --------
    NoisedTopKLoss : The same loss, smoothed with noise.

    References
    ----------
    The loss of Yang and Koyejo (2020), as described in Garcin, Servajean, Joly and Salmon,
    "Stochastic Smoothing of the Top-K Calibrated Hinge Loss for Deep Imbalanced Classification".
    """

    def _row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        rival = kth_column(scores, check_k(self.k, scores) + 1)
        return (1 + _leads(scores, labels.unsqueeze(1), rival)).squeeze(1).relu()
