"""Variants of cross-entropy for classes of very different sizes."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from sktop.data.checks import check_number
from sktop.losses.base import MultiClassLoss, by_class, check_class_counts
from sktop.typing import Floats


def _without_zeros(counts: Floats) -> Floats:
    """Count an empty class as the rarest one that has rows, to keep margins and priors finite."""
    return np.maximum(counts, counts[counts > 0].min())


def class_margins(counts: Floats, max_margin: float) -> Floats:
    """Compute LDAM's ``max_margin * (smallest count / count) ** (1 / 4)`` for each class."""
    counts = _without_zeros(counts)
    return max_margin * (counts.min() / counts) ** 0.25


def log_priors(counts: Floats) -> Floats:
    """Compute the logarithm of each class's share of the rows."""
    return np.log(_without_zeros(counts) / counts.sum())


class FocalLoss(MultiClassLoss):
    """The focal loss: ``-(1 - p_y) ** gamma * log(p_y)``, where p is the softmax of the scores.

    Parameters
    ----------
    gamma : float, default=2.0
        How strongly easy rows are discounted. With 0 this is cross-entropy.
    reduction : {"mean", "sum", "none"}, default="mean"
        How the rows' losses are combined.
    ignore_index : int, default=-100
        The label of rows to leave out.

    See Also
    --------
    LogitAdjustedLoss : Corrects for the classes' sizes.
    BinaryLoss : Has the focal losses of two classes.

    References
    ----------
    The loss of Lin et al. (2017), as described in Garcin, Servajean, Joly and Salmon, "Stochastic
    Smoothing of the Top-K Calibrated Hinge Loss for Deep Imbalanced Classification".
    """

    def __init__(
        self, *, gamma: float = 2.0, reduction: str = "mean", ignore_index: int = -100
    ) -> None:
        super().__init__(reduction, ignore_index)
        self.gamma = check_number("gamma", gamma, at_least=0)

    def _row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        log_p = scores.log_softmax(1).gather(1, labels.unsqueeze(1)).squeeze(1)
        # The floor keeps the slope finite where p rounds to 1 and gamma < 1.
        miss = (-log_p.expm1()).clamp(min=torch.finfo(scores.dtype).tiny)
        return -(miss**self.gamma * log_p)


class LDAMLoss(MultiClassLoss):
    """The label-distribution-aware margin loss, on cosine scores.

    It is the cross-entropy of ``scale * s`` after the label's score is lowered by
    ``max_margin * (n_min / n_y) ** (1 / 4)``. The scores must lie in [-1, 1], as those of
    :class:`sktop.modules.CosineHead` do.

    Parameters
    ----------
    class_counts : array-like of shape (classes,)
        Each class's number of training rows, which may be weighted. A class with none counts as
        the rarest class that has some.
    max_margin : float, default=0.2
        The margin of the rarest class, in cosine units.
    scale : float, default=40.0
        The factor from a cosine to a logit.
    reduction, ignore_index
        As in :class:`FocalLoss`.

    See Also
    --------
    ImbalancedNoisedTopKLoss : A top-k loss with the same margins.
    LogitAdjustedLoss : Needs no cosines.

    References
    ----------
    The loss of Cao et al. (2019), as described in Garcin, Servajean, Joly and Salmon, "Stochastic
    Smoothing of the Top-K Calibrated Hinge Loss for Deep Imbalanced Classification".
    """

    expects_cosine = True
    margins: Tensor

    def __init__(
        self,
        class_counts: ArrayLike | Tensor,
        *,
        max_margin: float = 0.2,
        scale: float = 40.0,
        reduction: str = "mean",
        ignore_index: int = -100,
    ) -> None:
        super().__init__(reduction, ignore_index)
        self.max_margin = check_number("max_margin", max_margin, at_least=0)
        self.scale = check_number("scale", scale, above=0)
        margins = class_margins(check_class_counts(class_counts), self.max_margin)
        self.register_buffer("margins", torch.tensor(margins.tolist()))

    def _row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        label = labels.unsqueeze(1)
        lowered = scores.scatter_add(1, label, -by_class(self.margins, scores)[label])
        return F.cross_entropy(self.scale * lowered, labels, reduction="none")


class LogitAdjustedLoss(MultiClassLoss):
    """Logit adjustment: the cross-entropy of ``s + tau * log(prior)``.

    Predict with the plain scores, which then treat all classes as equally likely. That suits
    metrics that average over classes.

    Parameters
    ----------
    class_counts, reduction, ignore_index
        As in :class:`LDAMLoss`.
    tau : float, default=1.0
        The strength of the adjustment. With 0 this is cross-entropy.

    See Also
    --------
    LDAMLoss, ImbalancedNoisedTopKLoss : Give rarer classes wider margins.

    References
    ----------
    The method is due to Menon et al. (2021).
    """

    log_priors: Tensor

    def __init__(
        self,
        class_counts: ArrayLike | Tensor,
        *,
        tau: float = 1.0,
        reduction: str = "mean",
        ignore_index: int = -100,
    ) -> None:
        super().__init__(reduction, ignore_index)
        self.tau = check_number("tau", tau, at_least=0)
        priors = log_priors(check_class_counts(class_counts))
        self.register_buffer("log_priors", torch.tensor(priors.tolist()))

    def _row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        adjusted = scores.add(by_class(self.log_priors, scores), alpha=self.tau)
        return F.cross_entropy(adjusted, labels, reduction="none")
