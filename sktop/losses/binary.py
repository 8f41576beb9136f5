"""Binary cross-entropy and its variants for imbalanced classes."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from sktop.data.checks import check_choice, check_number
from sktop.losses._closed_form import finite
from sktop.losses.base import Loss, binary_inputs, check_class_counts, check_cosine, like_scores
from sktop.losses.long_tail import class_margins

Pair = tuple[float, float]
"""A value for the negatives and one for the positives."""

_DEFAULTS: dict[str, dict[str, float]] = {
    "bce": {},
    "s_ml": {"margin": 0.5},
    "a_ml": {"margin": 0.5},
    "s_fl": {"gamma": 2.0},
    "a_fl": {"gamma": 2.0},
    "w_bce": {"cost": 1.0},
    "cb_bce": {"beta": 0.999},
    "ldam": {"max_margin": 0.5, "scale": 30.0},
}
_BOUNDS: dict[str, dict[str, float]] = {
    "margin": {"at_least": 0},
    "gamma": {"at_least": 0},
    "cost": {"above": 0},
    "beta": {"at_least": 0, "below": 1},
    "max_margin": {"at_least": 0},
    "scale": {"above": 0},
}
_NEED_COUNTS = ("w_bce", "cb_bce", "ldam")


def _by_label(pair: Pair, labels: Tensor) -> Tensor | float:
    negative, positive = pair
    return negative if negative == positive else (1 - labels) * negative + labels * positive


def _check_counts(kind: str, class_counts: ArrayLike | Tensor | None) -> Pair | None:
    if class_counts is None:
        if kind in _NEED_COUNTS:
            raise ValueError(f"kind={kind!r} needs class_counts=(negatives, positives).")
        return None
    counts = check_class_counts(class_counts)
    if counts.size != 2 or (kind in _NEED_COUNTS and counts.min() == 0):
        raise ValueError(
            f"class_counts must be two positive numbers, (negatives, positives); got {counts}."
        )
    return float(counts[0]), float(counts[1])


class BinaryLoss(Loss):
    """Binary cross-entropy, or one of seven variants for imbalanced classes.

    With score z, ``p = sigmoid(z)`` and ``sp`` for softplus:

    ============ ================================= =================================
    kind         a positive costs                  a negative costs
    ============ ================================= =================================
    ``"bce"``    ``sp(-z)``                        ``sp(z)``
    ``"s_ml"``   ``sp(margin - z)``                ``sp(margin + z)``
    ``"a_ml"``   ``sp(margin - z)``                ``sp(z)``
    ``"s_fl"``   ``(1 - p) ** gamma * sp(-z)``     ``p ** gamma * sp(z)``
    ``"a_fl"``   ``sp(-z)``                        ``p ** gamma * sp(z)``
    ``"w_bce"``  ``cost * n_neg / n_pos * sp(-z)`` ``sp(z)``
    ``"cb_bce"`` ``w_pos * sp(-z)``                ``w_neg * sp(z)``
    ``"ldam"``   ``sp(scale * (m_pos - 2 * z))``   ``sp(scale * (m_neg + 2 * z))``
    ============ ================================= =================================

    For ``"ldam"``, z is half the difference of two cosine logits and must lie in [-1, 1], as the
    output of ``CosineHead(n_features, 1)`` does. A setting that the kind does not use is an error.

    Parameters
    ----------
    kind : str, default="bce"
        A name from the table.
    class_counts : array-like of shape (2,), default=None
        The numbers of negatives and of positives in the training data, which may be weighted.
        ``"w_bce"``, ``"cb_bce"`` and ``"ldam"`` need them; every kind accepts them.
    margin : float, default=None
        For ``"s_ml"`` and ``"a_ml"``. None is 0.5.
    gamma : float, default=None
        For ``"s_fl"`` and ``"a_fl"``. None is 2.
    cost : float, default=None
        For ``"w_bce"``. None is 1, at which both classes weigh the same in total.
    beta : float, default=None
        For ``"cb_bce"``, whose two weights are proportional to ``1 / (1 - beta ** n)`` and sum
        to 2. None is 0.999.
    max_margin : float, default=None
        For ``"ldam"``, whose margins are ``max_margin * (n_min / n) ** (1 / 4)``. None is 0.5.
    scale : float, default=None
        For ``"ldam"``. None is 30.

    See Also
    --------
    RankRegLoss, ALMLoss : Add a term on the ranking to any of these.

    References
    ----------
    These are the base losses of K. Mohammadi, H. Zhao, M. Zhai and F. Tung, "Ranking Regularization
    for Critical Rare Classes: Minimizing False Positives at a High True Positive Rate".
    """

    def __init__(
        self,
        kind: str = "bce",
        class_counts: ArrayLike | Tensor | None = None,
        *,
        margin: float | None = None,
        gamma: float | None = None,
        cost: float | None = None,
        beta: float | None = None,
        max_margin: float | None = None,
        scale: float | None = None,
    ) -> None:
        super().__init__()
        self.kind = check_choice("kind", kind, _DEFAULTS)
        self.class_counts = _check_counts(kind, class_counts)
        self.expects_cosine = kind == "ldam"
        given = {
            "margin": margin,
            "gamma": gamma,
            "cost": cost,
            "beta": beta,
            "max_margin": max_margin,
            "scale": scale,
        }
        settings = dict(_DEFAULTS[kind])
        for name, value in given.items():
            if value is not None:
                if name not in settings:
                    raise ValueError(
                        f"{name} does not apply to kind={kind!r}, which takes "
                        f"{' and '.join(settings) or 'no settings'}. Leave it out."
                    )
                settings[name] = check_number(name, value, **_BOUNDS[name])
            setattr(self, name, settings.get(name))
        self._weights: Pair = (1.0, 1.0)
        self._margins: Pair = (0.0, 0.0)
        self._gammas: Pair = (0.0, 0.0)
        self._scale = 1.0
        self._derive_terms(settings)

    def _derive_terms(self, settings: dict[str, float]) -> None:
        counts = np.array(self.class_counts)
        match self.kind:
            case "s_ml":
                self._margins = (settings["margin"], settings["margin"])
            case "a_ml":
                self._margins = (0.0, settings["margin"])
            case "s_fl":
                self._gammas = (settings["gamma"], settings["gamma"])
            case "a_fl":
                self._gammas = (settings["gamma"], 0.0)
            case "w_bce":
                self._weights = (1.0, settings["cost"] * float(counts[0] / counts[1]))
            case "cb_bce":
                weights = 1 / (1 - settings["beta"] ** counts)
                self._weights = tuple((weights / weights.mean()).tolist())
            case "ldam":
                margins = settings["scale"] * class_margins(counts, settings["max_margin"])
                self._margins = tuple(margins.tolist())
                self._scale = 2 * settings["scale"]

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Return the mean loss of all rows.

        Parameters
        ----------
        scores : Tensor of shape (..., rows) or (..., rows, 1)
            Logits of the positive class, or cosines for ``"ldam"``.
        labels : Tensor of shape (..., rows)
            1 for a positive and 0 for a negative.
        """
        s, y = binary_inputs(scores, labels, self.check_values, compares_rows=False)
        if self.expects_cosine and self.check_values:
            check_cosine(s)
        s, y = finite(s), y.to(s.dtype)
        if self.kind == "bce":
            return like_scores(F.binary_cross_entropy_with_logits(s, y), scores)
        # Every other kind is weight * sigmoid(u) ** gamma * softplus(u), where u is the margin
        # minus the logit of the row's class.
        u = s * (self._scale - 2 * self._scale * y) + _by_label(self._margins, y)
        losses = -F.logsigmoid(-u)
        if any(self._gammas):
            # A power of sigmoid(u) itself has an infinite slope at 0 when gamma < 1.
            losses = losses * torch.exp(_by_label(self._gammas, y) * F.logsigmoid(u))
        return like_scores((losses * _by_label(self._weights, y)).mean(), scores)
