"""Variants of cross-entropy for classes of very different sizes."""

import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from sktop.data.checks import check_number
from sktop.losses._class_counts import class_margins, log_priors
from sktop.losses._inputs import check_cosine, like_scores, multiclass_inputs
from sktop.losses._settings import check_class_counts
from sktop.losses.base import Loss


def focal_loss(scores: Tensor, labels: Tensor, gamma: float) -> Tensor:
    """Compute :class:`FocalLoss` of scores (rows, classes) and labels (rows,)."""
    log_p = scores.log_softmax(1).gather(1, labels.unsqueeze(1))
    # The floor keeps the slope finite where p rounds to 1 and gamma < 1.
    miss = (-log_p.expm1()).clamp(min=torch.finfo(scores.dtype).tiny)
    return -(miss**gamma * log_p).mean()


def ldam_loss(scores: Tensor, labels: Tensor, margins: Tensor, scale: float) -> Tensor:
    """Compute :class:`LDAMLoss` of scores (rows, classes), labels (rows,), margins (classes,)."""
    lowered = scores.scatter_add(1, labels.unsqueeze(1), -margins[labels].unsqueeze(1))
    return F.cross_entropy(scale * lowered, labels)


class FocalLoss(Loss):
    """The focal loss: ``-(1 - p_y) ** gamma * log(p_y)``, where p is the softmax of the scores.

    Parameters
    ----------
    gamma : float, default=2.0
        How strongly easy rows are discounted. With 0 this is cross-entropy.
    """

    def __init__(self, *, gamma: float = 2.0) -> None:
        super().__init__()
        self.gamma = check_number("gamma", gamma, at_least=0)

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Compute the mean loss of scores (..., rows, classes) and class indices (..., rows)."""
        s, y = multiclass_inputs(scores, labels, self.check_values)
        return like_scores(focal_loss(s, y, self.gamma), scores)


class LDAMLoss(Loss):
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
    """

    expects_cosine = True
    margins: Tensor

    def __init__(
        self, class_counts: ArrayLike | Tensor, *, max_margin: float = 0.2, scale: float = 40.0
    ) -> None:
        super().__init__()
        self.max_margin = check_number("max_margin", max_margin, at_least=0)
        self.scale = check_number("scale", scale, above=0)
        margins = class_margins(check_class_counts(class_counts), self.max_margin)
        self.register_buffer("margins", torch.tensor(margins.tolist()))

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Compute the mean loss of cosines (..., rows, classes) and class indices (..., rows)."""
        s, y = multiclass_inputs(scores, labels, self.check_values, n_classes=len(self.margins))
        if self.check_values:
            check_cosine(s)
        return like_scores(ldam_loss(s, y, self.margins.to(s), self.scale), scores)


class LogitAdjustedLoss(Loss):
    """Logit adjustment: the cross-entropy of ``s + tau * log(prior)``.

    Predict with the plain scores, which then treat all classes as equally likely. That suits
    metrics that average over classes.

    Parameters
    ----------
    class_counts : array-like of shape (classes,)
        Each class's number of training rows, which may be weighted. A class with none counts as
        the rarest class that has some.
    tau : float, default=1.0
        The strength of the adjustment. With 0 this is cross-entropy.
    """

    log_priors: Tensor

    def __init__(self, class_counts: ArrayLike | Tensor, *, tau: float = 1.0) -> None:
        super().__init__()
        self.tau = check_number("tau", tau, at_least=0)
        priors = log_priors(check_class_counts(class_counts))
        self.register_buffer("log_priors", torch.tensor(priors.tolist()))

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Compute the mean loss of scores (..., rows, classes) and class indices (..., rows)."""
        s, y = multiclass_inputs(scores, labels, self.check_values, n_classes=len(self.log_priors))
        return like_scores(F.cross_entropy(s.add(self.log_priors.to(s), alpha=self.tau), y), scores)
