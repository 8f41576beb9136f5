"""RankReg: a base loss plus a penalty on the positives' ranks, differentiated as a black box."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sktop.data.checks import check_choice, check_flag, check_integer, check_number
from sktop.losses._closed_form import (
    by_member,
    finite,
    refuse_second_derivatives,
    total,
    widened,
    with_gradient,
)
from sktop.losses.base import (
    Loss,
    binary_inputs,
    check_base,
    check_ignore_index,
    full_precision,
    like_scores,
    multiclass_inputs,
)
from sktop.losses.binary import BinaryLoss
from sktop.migrations import upgrade
from sktop.typing import State

# Each gives its value and slope at the relative ranks.
_PENALTIES: dict[str, Callable[[Tensor], tuple[Tensor, Tensor | float]]] = {
    "squared": lambda r: (r * r, r + r),
    "raw": lambda r: (r, 1.0),
    "cubed": lambda r: (r * r * r, 3.0 * r * r),
    "exponential": lambda r: (r.exp(),) * 2,
}


def relative_ranks(values: Tensor) -> Tensor:
    """Compute, along the last axis, the share of the values that are at least as large as each."""
    n, values = values.shape[-1], values.contiguous()
    return (n - torch.searchsorted(values.sort().values, values)).to(values.dtype) / n


def blackbox_gradient(values: Tensor, ranks: Tensor, upstream: Tensor, gamma: float) -> Tensor:
    """Turn a gradient with respect to the relative ranks into one with respect to the values."""
    return (relative_ranks(values + gamma * upstream) - ranks) / gamma


class _BlackboxRank(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, gamma: float) -> Tensor:
        ctx.save_for_backward(scores)
        ctx.gamma = gamma
        ranks = relative_ranks(widened(scores)).to(scores.dtype)
        return ranks.masked_fill(scores.isnan(), torch.nan)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        refuse_second_derivatives()
        (scores,) = ctx.saved_tensors
        values = widened(scores)
        gradient = blackbox_gradient(values, relative_ranks(values), widened(upstream), ctx.gamma)
        return gradient.to(scores.dtype), None


def blackbox_rank(scores: Tensor, gamma: float = 1.0) -> Tensor:
    """Rank scores along the last dimension, with a gradient by blackbox differentiation.

    Given the gradient g with respect to the ranks r, the backward pass returns
    ``(r(scores + gamma * g) - r(scores)) / gamma``. That is not linear in g: scaling the loss, as
    a gradient scaler does, also scales the step. :class:`RankRegLoss` is free of this.

    Parameters
    ----------
    scores : Tensor of shape (..., rows)
        The values to rank.
    gamma : float, default=1.0
        The length of the step that the backward pass takes.

    Returns
    -------
    Tensor of shape (..., rows)
        Ranks divided by the number of rows: ``1 / rows`` for the largest score and 1 for the
        smallest. Tied scores all take the worst of their ranks.

    Examples
    --------
    >>> import torch
    >>> blackbox_rank(torch.tensor([0.9, 0.1, 0.5, 0.5]))
    tensor([0.2500, 1.0000, 0.7500, 0.7500])
    """
    gamma = check_number("gamma", gamma, above=0)
    values = full_precision(scores)
    if values.ndim == 0 or values.numel() == 0:
        raise ValueError(
            f"scores must have shape (..., rows) with at least one row; got {tuple(values.shape)}."
        )
    return like_scores(_BlackboxRank.apply(values, gamma), scores)


class _RankRegularised(Loss):
    """The rank penalty and its settings, which the binary and the multi-class loss share."""

    def __init__(
        self,
        *,
        base: nn.Module | None = None,
        weight: float = 1.0,
        penalty: str = "squared",
        gamma: float = 1.0,
        rank_on: str = "probability",
        buffer_in_base: bool = True,
    ) -> None:
        super().__init__()
        self.base = None if base is None else check_base(base)
        self.expects_cosine = getattr(base, "expects_cosine", False)
        self.weight = check_number("weight", weight, at_least=0)
        self.penalty = check_choice("penalty", penalty, _PENALTIES)
        self.gamma = check_number("gamma", gamma, above=0)
        self.rank_on = check_choice("rank_on", rank_on, ("probability", "logit"))
        self.buffer_in_base = check_flag("buffer_in_base", buffer_in_base)

    def _base_rows(self, rows: int, n_buffered: int) -> int:
        if n_buffered != 0 and check_integer("n_buffered", n_buffered, 0) >= rows:
            raise ValueError(
                f"n_buffered={n_buffered} leaves none of the {rows} rows for the batch. Append "
                "the buffer's rows to the batch's, and pass their number."
            )
        return rows if self.buffer_in_base else rows - n_buffered

    def _rank_term(
        self, logits: Tensor, labels: Tensor, bce_rows: int = 0, ignored: Tensor | None = None
    ) -> Tensor:
        """Compute the mean over members of the rank penalty, leaving the `ignored` rows out.

        The cross-entropy of the first `bce_rows` rows is added, which costs far less here than as
        a second branch of the graph.
        """
        z, positive = finite(by_member(logits)), by_member(labels)
        probability = z.sigmoid()
        complement = 1.0 - probability
        ranked = probability if self.rank_on == "probability" else z
        if ignored is not None:
            kept = 1.0 - by_member(ignored)
            ranked = torch.where(kept > 0.0, ranked, -math.inf)
            # With the ignored rows last, this turns a share of all rows into one of the others.
            stretch = kept * (z.shape[-1] / total(kept).clamp(min=1.0))
        ranks = relative_ranks(ranked)
        weights = positive * (self.weight / total(positive).clamp(min=1.0))
        penalties, slopes = _PENALTIES[self.penalty](ranks if ignored is None else ranks * stretch)
        value = (weights * penalties).sum()
        gradient = blackbox_gradient(ranked, ranks, weights * slopes, self.gamma)
        if ignored is not None:
            gradient *= stretch
        if self.rank_on == "probability":
            gradient *= probability * complement
        if bce_rows:
            # The larger probability is exact even where the smaller has underflowed.
            bce = z.relu() - positive * z - torch.log(torch.maximum(probability, complement))
            value += bce[..., :bce_rows].sum() / bce_rows
            gradient[..., :bce_rows] += (probability - positive)[..., :bce_rows] / bce_rows
        # Dividing only now keeps the blackbox step independent of the number of members.
        return with_gradient(logits, value / len(z), gradient / len(z))


class RankRegLoss(_RankRegularised):
    """RankReg: lift the lowest-ranked positives, for few false alarms at a high TPR.

    The loss is ``base + weight * mean over positives of penalty(rank / rows)``, with rank 1 on top.
    Tied scores all take the worst of their ranks. The published method appends a buffer of
    positives to each batch, which :class:`sktop.sampling.PositiveBuffer` keeps.

    Parameters
    ----------
    base : torch.nn.Module, default=None
        A binary loss, such as a :class:`BinaryLoss`. None is binary cross-entropy.
    weight : float, default=1.0
        The weight of the rank term.
    penalty : {"squared", "raw", "cubed", "exponential"}, default="squared"
        The function of the relative rank r: ``r ** 2``, ``r``, ``r ** 3`` or ``exp(r)``.
    gamma : float, default=1.0
        The step of the blackbox gradient; see :func:`blackbox_rank`.
    rank_on : {"probability", "logit"}, default="probability"
        Whether that step is taken on the sigmoid of the scores, or on the scores.
    buffer_in_base : bool, default=True
        Whether the buffer's rows count in the base loss. They always count in the rank term.

    See Also
    --------
    MultiClassRankRegLoss : For one critical class among several.
    sktop.RankRegClassifier : An estimator that trains with this loss.

    References
    ----------
    K. Mohammadi, H. Zhao, M. Zhai and F. Tung, "Ranking Regularization for Critical Rare Classes:
    Minimizing False Positives at a High True Positive Rate".
    """

    def forward(self, scores: Tensor, labels: Tensor, n_buffered: int = 0) -> Tensor:
        """Return the mean loss of the members. One without positives has a rank term of 0.

        Parameters
        ----------
        scores : Tensor of shape (..., rows) or (..., rows, 1)
            Logits of the positive class. Leading dimensions are members, each ranked on its own.
        labels : Tensor of shape (..., rows)
            1 for a positive and 0 for a negative.
        n_buffered : int, default=0
            How many of the last rows come from the buffer.
        """
        s, y = binary_inputs(scores, labels, self.check_values)
        rows = self._base_rows(s.shape[-1], n_buffered)
        base = self.base
        if base is None or (type(base) is BinaryLoss and base.kind == "bce"):
            loss = self._rank_term(s, y, bce_rows=rows)
        else:
            loss = base(s[..., :rows], y[..., :rows].to(s.dtype)) + self._rank_term(s, y)
        return like_scores(loss, scores)


class MultiClassRankRegLoss(_RankRegularised):
    """RankReg for one critical class among several.

    Rows are ranked by the softmax probability of the critical class, whose rows are the positives.

    Parameters
    ----------
    critical_class : int
        The column of the critical class.
    base : torch.nn.Module, default=None
        A multi-class loss, such as :class:`FocalLoss`. None is cross-entropy.
    weight, penalty, gamma, buffer_in_base
        As in :class:`RankRegLoss`.
    rank_on : {"probability", "logit"}, default="probability"
        Whether that step is taken on the critical class's probability, or on its log-odds.
    reduction : {"mean", "sum"}, default="mean"
        The sum is the mean times the number of rows. A rank depends on the other rows, so there is
        no loss for each row.
    ignore_index : int, default=-100
        The label of rows to leave out, of the base loss and of the ranks.

    See Also
    --------
    RankRegLoss : For two classes.

    References
    ----------
    K. Mohammadi, H. Zhao, M. Zhai and F. Tung, "Ranking Regularization for Critical Rare Classes:
    Minimizing False Positives at a High True Positive Rate".
    """

    def __init__(
        self,
        critical_class: int,
        *,
        base: nn.Module | None = None,
        weight: float = 1.0,
        penalty: str = "squared",
        gamma: float = 1.0,
        rank_on: str = "probability",
        buffer_in_base: bool = True,
        reduction: str = "mean",
        ignore_index: int = -100,
    ) -> None:
        super().__init__(
            base=base,
            weight=weight,
            penalty=penalty,
            gamma=gamma,
            rank_on=rank_on,
            buffer_in_base=buffer_in_base,
        )
        self.critical_class = check_integer("critical_class", critical_class, 0)
        if reduction == "none":
            raise ValueError(
                "reduction='none' is not defined for RankReg, since a row's rank depends on the "
                "other rows. Use 'mean' or 'sum'."
            )
        self.reduction = check_choice("reduction", reduction, ("mean", "sum"))
        self.ignore_index = check_ignore_index(ignore_index)

    def __setstate__(self, state: State) -> None:
        super().__setstate__(upgrade(state, "multiclass_loss"))

    def forward(self, scores: Tensor, labels: Tensor, n_buffered: int = 0) -> Tensor:
        """Return the mean loss of the members. One without critical rows has a rank term of 0.

        Parameters
        ----------
        scores : Tensor of shape (..., rows, classes)
            Logits. Leading dimensions are members, each ranked on its own.
        labels : Tensor of shape (..., rows)
            Class indices, or ``ignore_index``.
        n_buffered : int, default=0
            How many of the last rows come from the buffer.
        """
        s, y, ignored = multiclass_inputs(scores, labels, self.check_values, self.ignore_index)
        critical, n_classes = self.critical_class, s.shape[-1]
        if critical >= n_classes:
            raise ValueError(
                f"critical_class={critical} is not a column of scores with {n_classes} classes. "
                "Pass the class's index, counted from 0."
            )
        s, y = s.reshape(scores.shape), y.reshape(labels.shape)
        is_critical = y == critical
        base = F.cross_entropy if self.base is None else self.base
        if ignored is not None:
            ignored = ignored.reshape(labels.shape)
            is_critical = is_critical & ~ignored
            y = y.masked_fill(ignored, getattr(self.base, "ignore_index", -100))
        rows = self._base_rows(y.shape[-1], n_buffered)
        loss = base(s[..., :rows, :].reshape(-1, n_classes), y[..., :rows].reshape(-1))
        others = torch.cat([s[..., :critical], s[..., critical + 1 :]], dim=-1)
        # Where all other classes are absent, logsumexp would have no gradient but NaN.
        log_odds = s[..., critical] - others.clamp(min=-1e30).logsumexp(-1)
        loss = loss + self._rank_term(log_odds, is_critical, ignored=ignored)
        if self.reduction == "sum":
            count = torch.ones_like(y).sum() if ignored is None else torch.sum(~ignored)
            loss = torch.where(count > 0, loss, 0) * count
        return like_scores(loss, scores)
