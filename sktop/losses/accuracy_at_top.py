"""The losses for accuracy at the top, which differ only in how they place the threshold."""

import math

from torch import Tensor

from sktop.data.checks import check_choice, check_integer, check_number
from sktop.losses import _threshold_rules as rules
from sktop.losses._arrays import (
    Array,
    at_least,
    by_member,
    finite,
    inner,
    namespace,
    quietly,
    to_tensor,
    total,
    with_gradient,
)
from sktop.losses.base import Loss, binary_inputs, like_scores


class _AccuracyAtTopLoss(Loss):
    """The mean surrogate of the rows' distances to the wrong side of a threshold t.

    `_pool` names the rows that set t: "negatives", "all" or "positives". With "positives" the loss
    is the mean of ``l(s - t)`` over the negatives, and otherwise of ``l(t - s)`` over positives.
    """

    _pool = "negatives"

    def __init__(self, surrogate: str) -> None:
        super().__init__()
        self.surrogate = check_choice("surrogate", surrogate, rules.SURROGATES)

    def _rule(self, scores: Array, positive: Array, negative: Array) -> rules.Threshold:
        """Return the threshold and its derivative, given the masks of the two classes."""
        raise NotImplementedError

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Return the mean loss of the members. One that lacks a needed class counts as 0.

        Parameters
        ----------
        scores : Tensor of shape (..., rows) or (..., rows, 1)
            Higher is more positive. Leading dimensions are members, each with its own threshold.
        labels : Tensor of shape (..., rows)
            1 for a positive and 0 for a negative.
        """
        checked, labels = binary_inputs(scores, labels, self.check_values)
        with quietly():
            value, gradient = self._value_and_gradient(
                finite(by_member(checked)), by_member(labels)
            )
        gradient = to_tensor(gradient.reshape(checked.shape), checked)
        return like_scores(with_gradient(checked, to_tensor(value, checked), gradient), scores)

    def _value_and_gradient(self, s: Array, positive: Array) -> tuple[Array, Array]:
        negative = 1.0 - positive
        threshold, derivative = self._rule(s, positive, negative)
        pushes_negatives = self._pool == "positives"
        pushed = negative if pushes_negatives else positive
        count = total(pushed)
        share = (1.0 if s.ndim == 1 else 1.0 / len(s)) / at_least(count, 1.0)
        # A member without rows of the other class has no threshold, and costs nothing.
        weights = pushed * (share if self._pool == "all" else share * (count < s.shape[-1]))
        surrogate = rules.SURROGATES[self.surrogate]
        values, slopes = surrogate(s - threshold if pushes_negatives else threshold - s)
        slopes *= weights
        via_threshold = total(slopes) * derivative
        gradient = slopes - via_threshold if pushes_negatives else via_threshold - slopes
        return inner(values, weights), gradient

    def threshold(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Return each member's threshold on this batch, given the arguments of :meth:`forward`.

        It is differentiable in the scores. It is ``-inf`` where it would come from negatives and
        there are none, and ``inf`` likewise for positives.
        """
        checked, labels = binary_inputs(scores, labels, self.check_values)
        s, positive = finite(by_member(checked)), by_member(labels)
        negative = 1.0 - positive
        with quietly():
            value, derivative = self._rule(s, positive, negative)
        if self._pool == "negatives":
            value = namespace(s).where(total(negative) > 0, value, -math.inf)
        elif self._pool == "positives":
            value = namespace(s).where(total(positive) > 0, value, math.inf)
        threshold = with_gradient(
            checked,
            to_tensor(value.reshape(checked.shape[:-1]), checked),
            to_tensor(derivative.reshape(checked.shape), checked),
        )
        return like_scores(threshold, scores)


class DeepTopPushLoss(_AccuracyAtTopLoss):
    """DeepTopPush: push the positives above the largest negative.

    The loss is the mean over positives of ``l(t - s)``, where t is the largest negative score. The
    published method also appends the previous batch's threshold row to each batch, which
    :class:`sktop.sampling.CarriedThresholdRow` does.

    Parameters
    ----------
    surrogate : {"squared_hinge", "hinge", "logistic"}, default="squared_hinge"
        The function l: ``max(0, 1 + u) ** 2``, ``max(0, 1 + u)`` or ``log2(1 + exp(u))``.

    See Also
    --------
    PatMatNPLoss : Allows a share of the negatives above the threshold.
    sktop.DeepTopPushClassifier : An estimator that trains with these losses.

    References
    ----------
    V. Mácha, L. Adam and V. Šmídl, "DeepTopPush: Simple and Scalable Method for Accuracy at the
    Top".

    Examples
    --------
    >>> import torch
    >>> DeepTopPushLoss()(torch.tensor([3.0, 1.0, 2.0, 0.0]), torch.tensor([1, 1, 0, 0]))
    tensor(2.)
    """

    def __init__(self, *, surrogate: str = "squared_hinge") -> None:
        super().__init__(surrogate)

    def _rule(self, scores: Array, positive: Array, negative: Array) -> rules.Threshold:
        return rules.largest(scores, negative)


class PatMatNPLoss(_AccuracyAtTopLoss):
    """Pat&Mat-NP: push the positives above a quantile of the negatives.

    The loss is the mean over positives of ``l(t - s)``.

    Parameters
    ----------
    fpr : float, default=0.01
        The share of negatives allowed above the threshold. It may be 0 with ``quantile="order"``.
    quantile : {"order", "surrogate"}, default="order"
        With ``"order"``, t is the ``ceil(fpr * n)``-th largest of the n negatives. With
        ``"surrogate"``, t solves ``mean over negatives of l(theta * (s - t)) = fpr``, which
        spreads the gradient over many negatives.
    theta : float, default=0.1
        The sharpness of the surrogate quantile; the order statistic does not use it.
    surrogate : {"squared_hinge", "hinge", "logistic"}, default="squared_hinge"
        The function l, as in :class:`DeepTopPushLoss`.

    See Also
    --------
    DeepTopPushLoss : Takes the largest negative.
    TauFPLLoss : Takes the mean of the top negatives.

    References
    ----------
    V. Mácha, L. Adam and V. Šmídl, "DeepTopPush: Simple and Scalable Method for Accuracy at the
    Top".
    """

    def __init__(
        self,
        *,
        fpr: float = 0.01,
        quantile: str = "order",
        theta: float = 0.1,
        surrogate: str = "squared_hinge",
    ) -> None:
        super().__init__(surrogate)
        self.fpr = check_number("fpr", fpr, at_least=0, at_most=1)
        self.quantile = check_choice("quantile", quantile, ("order", "surrogate"))
        self.theta = check_number("theta", theta, above=0)
        if self.fpr == 0 and quantile == "surrogate":
            raise ValueError(
                "The surrogate quantile is not defined at fpr=0. Use a positive fpr, or "
                "quantile='order', which then takes the largest negative."
            )

    def _rule(self, scores: Array, positive: Array, negative: Array) -> rules.Threshold:
        if self.quantile == "surrogate":
            return rules.surrogate_quantile(scores, negative, self.fpr, self.theta, self.surrogate)
        return rules.order_statistic(scores, negative, rules.rank_of_fraction(negative, self.fpr))


class RecAtKLoss(_AccuracyAtTopLoss):
    """Rec@K: push the positives into the top fraction of all rows.

    The loss is the mean over positives of ``l(t - s)``, where t is the
    ``ceil(top_fraction * rows)``-th largest score.

    Parameters
    ----------
    top_fraction : float, default=0.01
        The share of rows at or above the threshold.
    pos_fraction : float, default=None
        The positives' share of the data, for batches that are rebalanced. The batch's positives
        then weigh this much together and its negatives the rest, and t is the largest score with
        ``top_fraction`` of the weight at or above it.
    surrogate : {"squared_hinge", "hinge", "logistic"}, default="squared_hinge"
        The function l, as in :class:`DeepTopPushLoss`.

    See Also
    --------
    PatMatNPLoss : Limits the share of the negatives, and not of all rows.

    References
    ----------
    V. Mácha, L. Adam and V. Šmídl, "DeepTopPush: Simple and Scalable Method for Accuracy at the
    Top".
    """

    _pool = "all"

    def __init__(
        self,
        *,
        top_fraction: float = 0.01,
        pos_fraction: float | None = None,
        surrogate: str = "squared_hinge",
    ) -> None:
        super().__init__(surrogate)
        self.top_fraction = check_number("top_fraction", top_fraction, above=0, at_most=1)
        if pos_fraction is not None:
            pos_fraction = check_number("pos_fraction", pos_fraction, above=0, below=1)
        self.pos_fraction = pos_fraction

    def _rule(self, scores: Array, positive: Array, negative: Array) -> rules.Threshold:
        if self.pos_fraction is not None:
            return rules.weighted_quantile(scores, positive, self.top_fraction, self.pos_fraction)
        pool = positive + negative
        return rules.order_statistic(scores, pool, rules.rank_of_fraction(pool, self.top_fraction))


class PrecAtRecLoss(_AccuracyAtTopLoss):
    """Prec@Rec: push the negatives below a quantile of the positives.

    The loss is the mean over negatives of ``l(s - t)``, where t is the ``ceil(tpr * n)``-th largest
    of the n positives.

    Parameters
    ----------
    tpr : float, default=0.95
        The share of positives at or above the threshold.
    surrogate : {"squared_hinge", "hinge", "logistic"}, default="squared_hinge"
        The function l, as in :class:`DeepTopPushLoss`.

    See Also
    --------
    RankRegLoss : Another loss for a high true positive rate.

    References
    ----------
    V. Mácha, L. Adam and V. Šmídl, "DeepTopPush: Simple and Scalable Method for Accuracy at the
    Top".
    """

    _pool = "positives"

    def __init__(self, *, tpr: float = 0.95, surrogate: str = "squared_hinge") -> None:
        super().__init__(surrogate)
        self.tpr = check_number("tpr", tpr, above=0, at_most=1)

    def _rule(self, scores: Array, positive: Array, negative: Array) -> rules.Threshold:
        return rules.order_statistic(scores, positive, rules.rank_of_fraction(positive, self.tpr))


class TopPushKLoss(_AccuracyAtTopLoss):
    """TopPushK: push the positives above the mean of the k largest negatives.

    The loss is the mean over positives of ``l(t - s)``, where t is that mean.

    Parameters
    ----------
    k : int, default=5
        The number of negatives to average. A batch with fewer uses all that it has.
    surrogate : {"squared_hinge", "hinge", "logistic"}, default="squared_hinge"
        The function l, as in :class:`DeepTopPushLoss`.

    See Also
    --------
    DeepTopPushLoss : The case ``k=1``.
    TauFPLLoss : Averages a share of the negatives.

    References
    ----------
    A variant of the loss in V. Mácha, L. Adam and V. Šmídl, "DeepTopPush: Simple and Scalable
    Method for Accuracy at the Top".
    """

    def __init__(self, *, k: int = 5, surrogate: str = "squared_hinge") -> None:
        super().__init__(surrogate)
        self.k = check_integer("k", k)

    def _rule(self, scores: Array, positive: Array, negative: Array) -> rules.Threshold:
        return rules.top_mean(scores, negative, self.k)


class TauFPLLoss(_AccuracyAtTopLoss):
    """τ-FPL: push the positives above the mean of the top fraction of negatives.

    The loss is the mean over positives of ``l(t - s)``, where t is the mean of the
    ``floor(fpr * n) + 1`` largest of the n negatives.

    Parameters
    ----------
    fpr : float, default=0.01
        The share of negatives allowed above the threshold.
    surrogate : {"squared_hinge", "hinge", "logistic"}, default="squared_hinge"
        The function l, as in :class:`DeepTopPushLoss`.

    See Also
    --------
    TopPushKLoss : Averages a fixed number of negatives.
    PatMatNPLoss : Takes the quantile itself.

    References
    ----------
    A variant of the loss in V. Mácha, L. Adam and V. Šmídl, "DeepTopPush: Simple and Scalable
    Method for Accuracy at the Top".
    """

    def __init__(self, *, fpr: float = 0.01, surrogate: str = "squared_hinge") -> None:
        super().__init__(surrogate)
        self.fpr = check_number("fpr", fpr, at_least=0, at_most=1)

    def _rule(self, scores: Array, positive: Array, negative: Array) -> rules.Threshold:
        return rules.top_mean(scores, negative, rules.rank_beyond_fraction(negative, self.fpr))
