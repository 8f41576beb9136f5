"""Margins and priors from the classes' sizes.

A class with no rows counts as the rarest class that has some, which keeps both finite.
"""

import numpy as np
from numpy.typing import NDArray


def _without_zeros(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.maximum(counts, counts[counts > 0].min())


def class_margins(counts: NDArray[np.float64], max_margin: float) -> NDArray[np.float64]:
    """Compute ``max_margin * (smallest count / count) ** (1 / 4)`` for each class."""
    counts = _without_zeros(counts)
    return max_margin * (counts.min() / counts) ** 0.25


def log_priors(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Compute the logarithm of each class's share of the rows."""
    return np.log(_without_zeros(counts) / counts.sum())
