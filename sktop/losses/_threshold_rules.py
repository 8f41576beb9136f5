"""The surrogates of the 0-1 loss, and the rules that place a threshold among a batch's scores.

A surrogate is a convex upper bound on the step function, and returns its value and its slope.

A rule takes ``scores``, (members, rows) or (rows,), and a mask ``pool`` of the same shape, which is
1 on the rows that set the threshold. It returns each member's threshold and its derivative with
respect to the scores. Tied rows share the derivative equally. For a member whose pool is empty,
both are finite but meaningless.
"""

import math
from collections.abc import Callable

import numpy as np

from sktop.losses._arrays import (
    Array,
    at_least,
    descending,
    highest,
    lowest,
    namespace,
    positions,
    sigmoid,
    softplus,
    take,
    total,
)

Threshold = tuple[Array, Array]


def hinge(u: Array) -> tuple[Array, Array]:
    """Compute ``max(0, 1 + u)``."""
    value = at_least(1.0 + u, 0.0)
    return value, namespace(u).sign(value)


def squared_hinge(u: Array) -> tuple[Array, Array]:
    """Compute ``max(0, 1 + u) ** 2``."""
    root = at_least(1.0 + u, 0.0)
    return root * root, root + root


def logistic(u: Array) -> tuple[Array, Array]:
    """Compute ``log2(1 + exp(u))``."""
    return softplus(u) / math.log(2), sigmoid(u) / math.log(2)


SURROGATES: dict[str, Callable[[Array], tuple[Array, Array]]] = {
    "hinge": hinge,
    "squared_hinge": squared_hinge,
    "logistic": logistic,
}


def _rounding(x: Array) -> float:
    """Return a relative allowance under which 0.07 * 100 counts as exactly 7."""
    return 1e-14 if x.dtype.itemsize == 8 else 5e-7


def _pooled(scores: Array, pool: Array) -> Array:
    """Move the rows outside the pool down to the lowest score, where they sort last."""
    return namespace(scores).where(pool > 0.0, scores, lowest(scores))


def _shares(weights: Array) -> Array:
    return weights / at_least(total(weights), 1e-30)


def _at_score(scores: Array, pool: Array, threshold: Array) -> Threshold:
    return threshold, _shares((scores == threshold) * pool)


def rank_of_fraction(pool: Array, fraction: float) -> Array:
    """Compute ``ceil(fraction * n)`` for a pool of n rows."""
    return namespace(pool).ceil(total(pool) * (fraction * (1 - _rounding(pool))))


def rank_beyond_fraction(pool: Array, fraction: float) -> Array:
    """Compute ``floor(fraction * n) + 1`` for a pool of n rows."""
    return namespace(pool).floor(total(pool) * (fraction * (1 + _rounding(pool)))) + 1


def largest(scores: Array, pool: Array) -> Threshold:
    """Take the largest score of the pool."""
    return _at_score(scores, pool, highest(_pooled(scores, pool)))


def order_statistic(scores: Array, pool: Array, rank: Array) -> Threshold:
    """Take the ``rank``-th largest score of the pool; rank 0 counts as 1."""
    ordered = descending(_pooled(scores, pool))
    return _at_score(scores, pool, take(ordered, at_least(rank - 1, 0.0)))


def top_mean(scores: Array, pool: Array, count: Array | int) -> Threshold:
    """Take the mean of the ``count`` largest scores of the pool, or of all if there are fewer."""
    count = at_least(total(pool).clip(max=count), 1.0)
    last, tied = order_statistic(scores, pool, count)
    above = (scores > last) * pool
    derivative = (above + tied * (count - total(above))) / count
    return total(derivative * scores), derivative


def weighted_quantile(
    scores: Array, positive: Array, fraction: float, pos_fraction: float
) -> Threshold:
    """Take the largest score with at least ``fraction`` of the weight at or above it.

    The positives share the weight ``pos_fraction`` and the negatives the rest.
    """
    xp = namespace(scores)
    order = (-scores).argsort(-1)
    positives_seen = take(positive, order).cumsum(-1)
    negatives_seen = positions(scores) - positives_seen
    seen = positives_seen * (pos_fraction / at_least(positives_seen[..., -1:], 1.0))
    seen += negatives_seen * ((1 - pos_fraction) / at_least(negatives_seen[..., -1:], 1.0))
    passed = total(seen < seen[..., -1:] * (fraction * (1 - _rounding(scores))))
    return _at_score(scores, xp.ones_like(scores), take(scores, take(order, passed)))


def surrogate_quantile(
    scores: Array, pool: Array, fraction: float, theta: float, surrogate: str
) -> Threshold:
    """Solve ``mean over the pool of l(theta * (s - t)) = fraction`` for t.

    By the implicit function theorem, each row's derivative is its share of the slopes of l.
    """
    ordered = descending(_pooled(scores, pool))
    # Measured from the top score, the sums below do not cancel however large the scores are.
    top = ordered[..., :1]
    size = at_least(total(pool), 1.0)
    x = namespace(scores).where(positions(scores) <= size, theta * (ordered - top), -math.inf)
    if surrogate == "hinge":
        root = 1.0 + _hinge_root(x, fraction * size)
    elif surrogate == "squared_hinge":
        root = 1.0 + _squared_hinge_root(x, fraction * size)
    else:
        root = _softplus_root(x, size, fraction * math.log(2))
    _, slopes = SURROGATES[surrogate](theta * (scores - top) - root)
    return top + root / theta, _shares(slopes * pool)


def _hinge_root(x: Array, target: Array) -> Array:
    """Solve ``sum(max(0, x - r)) = target`` for descending x."""
    return highest((x.cumsum(-1) - target) / positions(x))


def _squared_hinge_root(x: Array, target: Array) -> Array:
    """Solve ``sum(max(0, x - r) ** 2) = target`` for descending x.

    An entry lies above the root if the sum falls short at ``r = entry``. Over those entries, the
    equation is a quadratic.
    """
    sums, squares = x.cumsum(-1), (x * x).cumsum(-1)
    # At an entry of -inf the sum is NaN, which does not fall short.
    active = total(squares + x * (positions(x) * x - 2.0 * sums) < target)
    last = at_least(active - 1, 0)
    mean = take(sums, last) / active
    return mean - at_least((target - take(squares, last)) / active + mean * mean, 0.0) ** 0.5


def _softplus_root(x: Array, size: Array, mean: float) -> Array:
    """Solve ``mean(softplus(x - r)) = mean`` over the first ``size`` entries of descending x.

    The sum is convex and falls with r, so Newton's method rises to the root from the hinge's,
    which lies below it. Each step quarters the product of residual and slope at the least, which
    bounds the number of steps before convergence turns quadratic.
    """
    target = mean * size
    root = _hinge_root(x, target)
    for _ in range(math.ceil(math.log2(x.shape[-1] + 1 / mean)) + 8):
        step = (total(softplus(x - root)) - target) / total(sigmoid(x - root))
        root = root + step
        if namespace(step) is np and not (step > 1e-8).any():
            break
    return root
