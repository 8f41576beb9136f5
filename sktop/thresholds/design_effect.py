"""How many independent rows some correlated ones are worth (Korn and Graubard, 1998)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from sktop.thresholds.target import Floats

# With fewer groups, how much they differ cannot be told well enough for a confidence.
FEWEST_GROUPS = 20


def count_groups(groups: NDArray[Any]) -> int:
    return int(np.count_nonzero(np.bincount(groups)))


def effective_rows(
    hits: NDArray[np.bool_], weights: Floats, groups: NDArray[Any], level: float | None = None
) -> float:
    """Return the number of independent rows among which the share of hits would vary as much.

    That is the rows over the design effect, which is at least 1. For a one-sided bound at `level`
    it is lowered further, since the variance itself is estimated from few groups.
    """
    weights, n_groups = weights / weights.max(), count_groups(groups)
    total, apart, together = weights.sum(), weights @ weights, _squared_sums(groups, weights).sum()
    if n_groups < 2 or hits.all() or not hits.any():
        return float(total**2 / together)  # nothing shows how alike a group's rows are
    share = weights @ hits / total
    residuals = (hits - share) / np.sqrt(share * (1 - share))
    seen = _squared_sums(groups, weights * residuals).sum() * n_groups / (n_groups - 1)
    # What is seen is too low whenever the largest groups happen to have no hit.
    implied = apart + _correlation(hits, groups) * (together - apart)
    n_rows = total**2 / max(seen, implied, apart)
    if level is not None and level > 0.5:
        n_rows *= (stdtrit(len(hits) - 1, level) / stdtrit(n_groups - 1, level)) ** 2
    return float(n_rows)


def _squared_sums(groups: NDArray[Any], values: Floats) -> NDArray[Any]:
    return np.bincount(groups, values) ** 2.0


def _correlation(hits: NDArray[np.bool_], groups: NDArray[Any]) -> float:
    """Return the correlation of a row's hit with that of another row of its group."""
    sizes, n_hits = np.bincount(groups), np.bincount(groups, hits)
    sizes, n_hits = sizes[sizes > 1], n_hits[sizes > 1]
    if not 0 < n_hits.sum() < sizes.sum():
        return 0.0
    share = n_hits.sum() / sizes.sum()
    both = np.sum(n_hits * (n_hits - 1) / (sizes - 1)) / sizes.sum()
    return float((both - share**2) / (share * (1 - share)))
