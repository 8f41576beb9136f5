"""The smooth top-k loss, and the probability that a label is in the top k."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from sktop.data.checks import check_integer, check_number
from sktop.losses._autograd import with_gradient
from sktop.losses._inputs import check_k, full_precision, like_scores
from sktop.losses._symmetric_polynomials import expand
from sktop.losses.base import MultiClassLoss


def _with_float64(scores: Tensor) -> Tensor:
    """Detach the scores, and move them to the CPU if their device has no float64."""
    return scores.detach().cpu() if scores.is_mps else scores.detach()


class SmoothTopKLoss(MultiClassLoss):
    """The smooth top-k loss of Berrada, Zisserman and Kumar.

    With ``σ_j`` for the elementary symmetric polynomials of ``exp(s / (k * tau))`` over the classes
    other than the label y, a row costs::

        tau * softplus(margin / tau + log σ_k - log σ_(k-1) - s_y / (k * tau))

    With ``k=1``, ``tau=1`` and ``margin=0`` this is cross-entropy. The value and the gradient are
    exact at every temperature.

    Parameters
    ----------
    k : int, default=5
        The number of guesses. It must be below the number of classes.
    tau : float, default=1.0
        The temperature. Towards 0 the loss becomes a hinge, with a sparse gradient.
    margin : float, default=1.0
        The cost of a set of k classes that lacks the label.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses are combined.
    ignore_index : int, default=-100
        The label of rows to leave out.

    See Also
    --------
    topk_marginals : Each class's probability of being in the top k.
    NoisedTopKLoss : Smooths a hinge with noise.
    sktop.TopKClassifier : An estimator that trains with this loss.

    References
    ----------
    L. Berrada, A. Zisserman and M. P. Kumar, "Smooth Loss Functions for Deep Top-k Classification".
    """

    def __init__(
        self,
        k: int = 5,
        tau: float = 1.0,
        margin: float = 1.0,
        *,
        reduction: str = "mean",
        ignore_index: int = -100,
    ) -> None:
        super().__init__(reduction, ignore_index)
        self.k = check_integer("k", k)
        self.tau = check_number("tau", tau, above=0)
        self.margin = check_number("margin", margin, at_least=0)

    def _row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        s, k, tau = _with_float64(scores), check_k(self.k, scores), self.tau
        own = labels.to(s.device).unsqueeze(1)
        soft_kth, gradient = expand(s, k, k * tau, without=own)
        excess = (self.margin + (soft_kth.unsqueeze(1) - s.gather(1, own)) / k) / tau
        values = (-tau * F.logsigmoid(-excess.squeeze(1))).to(s.dtype)
        gradient.scatter_(1, own, -1.0).mul_((excess.sigmoid() / k).to(s.dtype))
        return with_gradient(scores, values.to(scores.device), gradient.to(scores.device))


def topk_marginals(scores: Tensor, k: int) -> Tensor:
    """Compute each class's probability of being in the top k.

    A set of k classes has a probability proportional to the exponential of the sum of its scores,
    and a class's marginal is the probability of the sets that hold it. With ``k=1`` this is the
    softmax. To combine several crops or models, average their marginals.

    Parameters
    ----------
    scores : Tensor of shape (..., classes)
        Scores. Divide them by a temperature first, if you want one.
    k : int
        The size of the sets, at most the number of classes.

    Returns
    -------
    Tensor of shape (..., classes)
        Probabilities that sum to k in each row, or to the number of scores above ``-inf`` if that
        is less. They carry no gradient.

    Examples
    --------
    >>> import torch
    >>> crops = torch.tensor([[[1.0, 2.0, 3.0]], [[3.0, 2.0, 1.0]]]).log()  # (crops, rows, classes)
    >>> topk_marginals(crops, 2).mean(dim=0)
    tensor([[0.6364, 0.7273, 0.6364]])
    """
    k = check_integer("k", k)
    s = _with_float64(full_precision(scores))
    if s.ndim == 0 or k > s.shape[-1]:
        raise ValueError(
            f"scores must have shape (..., classes) with at least k={k} classes; got "
            f"{tuple(s.shape)}. Lower k."
        )
    matrix = s.reshape(math.prod(s.shape[:-1]), s.shape[-1])
    marginals = expand(matrix, k, 1.0, marginals=True).gradient if len(matrix) else matrix
    return like_scores(torch.clamp(marginals, 0, 1).reshape(s.shape).to(scores.device), scores)
