"""Convex upper bounds on the step function. Each is 1 at 0, and returns its value and slope."""

import math
from collections.abc import Callable

from sktop.losses._arrays import Array, at_least, namespace, sigmoid, softplus

Surrogate = Callable[[Array], tuple[Array, Array]]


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


SURROGATES: dict[str, Surrogate] = {
    "hinge": hinge,
    "squared_hinge": squared_hinge,
    "logistic": logistic,
}
