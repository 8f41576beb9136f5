"""The design effect: what correlated rows are worth in independent ones.

Korn and Graubard (1998) use this effective sample size in a binomial confidence bound.
"""

import numpy as np
from scipy.special import ndtri, stdtrit
from scipy.stats import rankdata

from sktop.thresholds.target import Floats, Target
from sktop.typing import Array, Mask

# With fewer groups, how much they differ cannot be told well enough for a confidence.
_MIN_GROUPS = 20


def count_groups(groups: Array) -> int:
    return len(np.unique(groups))


def fewest_groups(target: Target) -> int:
    """Return the fewest calibration groups that a target needs.

    A confidence needs as many as it needs rows: a rare kind of group, which errs throughout, may
    be absent from fewer, and then no design effect can show it.
    """
    return 1 if target.confidence is None else max(_MIN_GROUPS, target.min_rows)


def effective_rows(hits: Mask, weights: Floats, groups: Array, level: float | None = None) -> float:
    """Return the number of independent rows among which the share of hits would vary as much.

    That is the rows over the design effect, which is at least 1. For a one-sided bound at `level`
    it is lowered further, since the variance itself is estimated from few groups.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    weights, n_groups = weights / weights.max(), int(groups.max()) + 1
    total = weights.sum()
    # The variance of the weighted count of hits, in units of one row's, at both extremes.
    if_independent, if_identical = weights @ weights, _squared_sums(groups, weights).sum()
    if n_groups < 2 or hits.all() or not hits.any():
        return float(total**2 / if_identical)  # nothing shows how alike a group's rows are
    share = weights @ hits / total
    residuals = (hits - share) / np.sqrt(share * (1 - share))
    seen = _squared_sums(groups, weights * residuals).sum() * n_groups / (n_groups - 1)
    # What is seen is too low whenever the largest groups happen to have no hit.
    implied = if_independent + _correlation(hits, groups) * (if_identical - if_independent)
    n_rows = total**2 / max(seen, implied, if_independent)
    if level is not None and level > 0.5:
        n_rows *= (stdtrit(len(hits) - 1, level) / stdtrit(n_groups - 1, level)) ** 2
    return float(n_rows)


def effective_rows_by_rank(scores: Floats, weights: Floats, groups: Array) -> float:
    """Return the effective sample size if the errors were as correlated as the scores' ranks.

    Errors in a tail correlate less than that. But their estimate rests on a few groups, and it is
    lowest in just those samples that lack the large groups which err most.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    normal = ndtri((rankdata(scores) - 0.5) / len(scores))
    normal = (normal - normal.mean()) / (normal.std() or 1.0)
    n_pairs = np.sum(np.bincount(groups) ** 2.0) - len(groups)
    correlation = (_squared_sums(groups, normal).sum() - normal @ normal) / max(n_pairs, 1)
    weights = weights / weights.max()
    if_independent, if_identical = weights @ weights, _squared_sums(groups, weights).sum()
    variance = if_independent + np.clip(correlation, 0, 1) * (if_identical - if_independent)
    return float(weights.sum() ** 2 / variance)


def _squared_sums(groups: Array, values: Floats) -> Array:
    return np.bincount(groups, values) ** 2.0


def _correlation(hits: Mask, groups: Array) -> float:
    """Return the intraclass correlation: that between the hits of two rows of one group."""
    sizes, n_hits = np.bincount(groups), np.bincount(groups, hits)
    sizes, n_hits = sizes[sizes > 1], n_hits[sizes > 1]
    if not 0 < n_hits.sum() < sizes.sum():
        return 0.0
    share = n_hits.sum() / sizes.sum()
    both = np.sum(n_hits * (n_hits - 1) / (sizes - 1)) / sizes.sum()
    return float((both - share**2) / (share * (1 - share)))
