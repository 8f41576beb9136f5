"""The losses for accuracy at the top, which differ only in how they place the threshold.

A surrogate is a convex upper bound on the step function, and returns its value and its slope.

A threshold rule takes ``scores``, of shape (members, rows), and a mask ``pool`` of the same
shape, which is 1 on the rows that set the threshold. It returns each member's threshold and its
derivative with respect to the scores. Tied rows share the derivative equally. For a member whose
pool is empty, both are finite but meaningless.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from sktop.data.checks import check_choice, check_integer, check_number
from sktop.losses._closed_form import by_member, finite, may_read, total, with_gradient
from sktop.losses.base import Loss, binary_inputs, like_scores

Threshold = tuple[Tensor, Tensor]


def hinge(u: Tensor) -> tuple[Tensor, Tensor]:
    """Compute ``max(0, 1 + u)``."""
    value = (1.0 + u).relu()
    return value, value.sign()


def squared_hinge(u: Tensor) -> tuple[Tensor, Tensor]:
    """Compute ``max(0, 1 + u) ** 2``."""
    root = (1.0 + u).relu()
    return root * root, root + root


def _softplus(u: Tensor) -> Tensor:
    return F.softplus(u, threshold=40)  # the default of 20 is exact in float32 alone


def logistic(u: Tensor) -> tuple[Tensor, Tensor]:
    """Compute ``log2(1 + exp(u))``."""
    return _softplus(u) / math.log(2), u.sigmoid() / math.log(2)


SURROGATES: dict[str, Callable[[Tensor], tuple[Tensor, Tensor]]] = {
    "hinge": hinge,
    "squared_hinge": squared_hinge,
    "logistic": logistic,
}


def _rounding(x: Tensor) -> float:
    """Return a relative allowance under which 0.07 * 100 counts as exactly 7."""
    return 1e-14 if x.dtype.itemsize == 8 else 5e-7


def _positions(x: Tensor) -> Tensor:
    """Count 1, 2, ... along the last dimension of ``x``."""
    return torch.arange(1, x.shape[-1] + 1, dtype=x.dtype, device=x.device)


def _pooled(scores: Tensor, pool: Tensor) -> Tensor:
    """Move the rows outside the pool down to the lowest score, where they sort last."""
    return torch.where(pool > 0.0, scores, scores.amin(-1, keepdim=True))


def _shares(weights: Tensor) -> Tensor:
    return weights / total(weights).clamp(min=1e-30)


def _at_score(scores: Tensor, pool: Tensor, threshold: Tensor) -> Threshold:
    return threshold, _shares((scores == threshold) * pool)


def rank_of_fraction(pool: Tensor, fraction: float) -> Tensor:
    """Compute ``ceil(fraction * n)`` for a pool of n rows."""
    return torch.ceil(total(pool) * (fraction * (1 - _rounding(pool))))


def rank_beyond_fraction(pool: Tensor, fraction: float) -> Tensor:
    """Compute ``floor(fraction * n) + 1`` for a pool of n rows."""
    return torch.floor(total(pool) * (fraction * (1 + _rounding(pool)))) + 1


def largest(scores: Tensor, pool: Tensor) -> Threshold:
    """Take the largest score of the pool."""
    return _at_score(scores, pool, _pooled(scores, pool).amax(-1, keepdim=True))


def order_statistic(scores: Tensor, pool: Tensor, rank: Tensor) -> Threshold:
    """Take the ``rank``-th largest score of the pool; rank 0 counts as 1."""
    ordered = _pooled(scores, pool).sort(descending=True).values
    return _at_score(scores, pool, ordered.gather(-1, (rank - 1).clamp(min=0).long()))


def top_mean(scores: Tensor, pool: Tensor, count: Tensor | int) -> Threshold:
    """Take the mean of the ``count`` largest scores of the pool, or of all if there are fewer."""
    count = total(pool).clamp(max=count).clamp(min=1.0)
    last, tied = order_statistic(scores, pool, count)
    above = (scores > last) * pool
    derivative = (above + tied * (count - total(above))) / count
    return total(derivative * scores), derivative


def weighted_quantile(
    scores: Tensor, positive: Tensor, fraction: float, pos_fraction: float
) -> Threshold:
    """Take the largest score with at least ``fraction`` of the weight at or above it.

    The positives share the weight ``pos_fraction`` and the negatives the rest.
    """
    order = (-scores).argsort(-1)
    positives_seen = positive.gather(-1, order).cumsum(-1)
    negatives_seen = _positions(scores) - positives_seen
    seen = positives_seen * (pos_fraction / positives_seen[..., -1:].clamp(min=1.0))
    seen += negatives_seen * ((1 - pos_fraction) / negatives_seen[..., -1:].clamp(min=1.0))
    passed = total(seen < seen[..., -1:] * (fraction * (1 - _rounding(scores))))
    return _at_score(scores, torch.ones_like(scores), scores.gather(-1, order.gather(-1, passed)))


def surrogate_quantile(
    scores: Tensor, pool: Tensor, fraction: float, theta: float, surrogate: str
) -> Threshold:
    """Solve ``mean over the pool of l(theta * (s - t)) = fraction`` for t.

    By the implicit function theorem, each row's derivative is its share of the slopes of l.
    """
    ordered = _pooled(scores, pool).sort(descending=True).values
    # Measured from the top score, the sums below do not cancel however large the scores are.
    top = ordered[..., :1]
    size = total(pool).clamp(min=1.0)
    x = torch.where(_positions(scores) <= size, theta * (ordered - top), -math.inf)
    if surrogate == "hinge":
        root = 1.0 + _hinge_root(x, fraction * size)
    elif surrogate == "squared_hinge":
        root = 1.0 + _squared_hinge_root(x, fraction * size)
    else:
        root = _softplus_root(x, size, fraction * math.log(2))
    _, slopes = SURROGATES[surrogate](theta * (scores - top) - root)
    return top + root / theta, _shares(slopes * pool)


def _hinge_root(x: Tensor, target: Tensor) -> Tensor:
    """Solve ``sum(max(0, x - r)) = target`` for descending x."""
    return ((x.cumsum(-1) - target) / _positions(x)).amax(-1, keepdim=True)


def _squared_hinge_root(x: Tensor, target: Tensor) -> Tensor:
    """Solve ``sum(max(0, x - r) ** 2) = target`` for descending x.

    An entry lies above the root if the sum falls short at ``r = entry``. Over those entries, the
    equation is a quadratic.
    """
    sums, squares = x.cumsum(-1), (x * x).cumsum(-1)
    # At an entry of -inf the sum is NaN, which does not fall short.
    active = total(squares + x * (_positions(x) * x - 2.0 * sums) < target)
    last = (active - 1).clamp(min=0)
    mean = sums.gather(-1, last) / active
    return mean - ((target - squares.gather(-1, last)) / active + mean * mean).relu().sqrt()


def _softplus_root(x: Tensor, size: Tensor, mean: float) -> Tensor:
    """Solve ``mean(softplus(x - r)) = mean`` over the first ``size`` entries of descending x.

    The sum is convex and falls with r, so Newton's method rises to the root from the hinge's,
    which lies below it. Each step quarters the product of residual and slope at the least, which
    bounds the number of steps before convergence turns quadratic.
    """
    target = mean * size
    root = _hinge_root(x, target)
    for _ in range(math.ceil(math.log2(x.shape[-1] + 1 / mean)) + 8):
        gaps = x - root
        step = (total(_softplus(gaps)) - target) / total(gaps.sigmoid())
        root = root + step
        if may_read(step) and not (step > 1e-8).any():
            break
    return root


class _AccuracyAtTopLoss(Loss):
    """The mean surrogate of the rows' distances to the wrong side of a threshold t.

    `_pool` names the rows that set t: "negatives", "all" or "positives". With "positives" the loss
    is the mean of ``l(s - t)`` over the negatives, and otherwise of ``l(t - s)`` over positives.
    """

    _pool = "negatives"

    def __init__(self, *, surrogate: str = "squared_hinge") -> None:
        super().__init__()
        self.surrogate = check_choice("surrogate", surrogate, SURROGATES)

    def _rule(self, scores: Tensor, positive: Tensor, negative: Tensor) -> Threshold:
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
        value, gradient = self._value_and_gradient(finite(by_member(checked)), by_member(labels))
        return like_scores(with_gradient(checked, value, gradient), scores)

    def _value_and_gradient(self, s: Tensor, positive: Tensor) -> tuple[Tensor, Tensor]:
        negative = 1.0 - positive
        threshold, derivative = self._rule(s, positive, negative)
        pushes_negatives = self._pool == "positives"
        pushed = negative if pushes_negatives else positive
        count = total(pushed)
        share = 1.0 / len(s) / count.clamp(min=1.0)
        # A member without rows of the other class has no threshold, and costs nothing.
        weights = pushed * (share if self._pool == "all" else share * (count < s.shape[-1]))
        surrogate = SURROGATES[self.surrogate]
        values, slopes = surrogate(s - threshold if pushes_negatives else threshold - s)
        slopes *= weights
        via_threshold = total(slopes) * derivative
        gradient = slopes - via_threshold if pushes_negatives else via_threshold - slopes
        return (values * weights).sum(), gradient

    def threshold(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Return each member's threshold on this batch, given the arguments of :meth:`forward`.

        It is differentiable in the scores. It is ``-inf`` where it would come from negatives and
        there are none, and ``inf`` likewise for positives.
        """
        checked, labels = binary_inputs(scores, labels, self.check_values)
        s, positive = finite(by_member(checked)), by_member(labels)
        negative = 1.0 - positive
        value, derivative = self._rule(s, positive, negative)
        if self._pool == "negatives":
            value = torch.where(total(negative) > 0, value, -math.inf)
        elif self._pool == "positives":
            value = torch.where(total(positive) > 0, value, math.inf)
        threshold = with_gradient(checked, value.reshape(checked.shape[:-1]), derivative)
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

    def _rule(self, scores: Tensor, positive: Tensor, negative: Tensor) -> Threshold:
        return largest(scores, negative)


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
        super().__init__(surrogate=surrogate)
        self.fpr = check_number("fpr", fpr, at_least=0, at_most=1)
        self.quantile = check_choice("quantile", quantile, ("order", "surrogate"))
        self.theta = check_number("theta", theta, above=0)
        if self.fpr == 0 and quantile == "surrogate":
            raise ValueError(
                "The surrogate quantile is not defined at fpr=0. Use a positive fpr, or "
                "quantile='order', which then takes the largest negative."
            )

    def _rule(self, scores: Tensor, positive: Tensor, negative: Tensor) -> Threshold:
        if self.quantile == "surrogate":
            return surrogate_quantile(scores, negative, self.fpr, self.theta, self.surrogate)
        return order_statistic(scores, negative, rank_of_fraction(negative, self.fpr))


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
        super().__init__(surrogate=surrogate)
        self.top_fraction = check_number("top_fraction", top_fraction, above=0, at_most=1)
        if pos_fraction is not None:
            pos_fraction = check_number("pos_fraction", pos_fraction, above=0, below=1)
        self.pos_fraction = pos_fraction

    def _rule(self, scores: Tensor, positive: Tensor, negative: Tensor) -> Threshold:
        if self.pos_fraction is not None:
            return weighted_quantile(scores, positive, self.top_fraction, self.pos_fraction)
        pool = positive + negative
        return order_statistic(scores, pool, rank_of_fraction(pool, self.top_fraction))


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
        super().__init__(surrogate=surrogate)
        self.tpr = check_number("tpr", tpr, above=0, at_most=1)

    def _rule(self, scores: Tensor, positive: Tensor, negative: Tensor) -> Threshold:
        return order_statistic(scores, positive, rank_of_fraction(positive, self.tpr))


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
        super().__init__(surrogate=surrogate)
        self.k = check_integer("k", k)

    def _rule(self, scores: Tensor, positive: Tensor, negative: Tensor) -> Threshold:
        return top_mean(scores, negative, self.k)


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
        super().__init__(surrogate=surrogate)
        self.fpr = check_number("fpr", fpr, at_least=0, at_most=1)

    def _rule(self, scores: Tensor, positive: Tensor, negative: Tensor) -> Threshold:
        return top_mean(scores, negative, rank_beyond_fraction(negative, self.fpr))
