"""Univariate screening of numeric columns, so that noise in a wide table cannot drown its signal.

Each member tests the columns on its training rows alone, so its validation rows stay unseen.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import chi2, false_discovery_control

from sktop.data.rows import Rows
from sktop.typing import Floats, Indices, Mask

_VALUES_AT_ONCE = 1 << 18
# A member keeps as many columns as there are rows, but may always keep this many.
_ALWAYS_ALLOWED = 256
_FALSE_DISCOVERY_RATE = 0.2
_MIN_SIGNIFICANT = 8


@dataclass(frozen=True)
class Screening:
    """Two masks of shape (members, columns). Columns that were not tested are in both.

    Attributes
    ----------
    kept : ndarray of bool
        The columns that a member may read (sure independence screening; Fan and Lv, 2008).
    significant : ndarray of bool
        Those of them that pass the Benjamini-Hochberg procedure, or else the best few.
    """

    kept: Mask
    significant: Mask


def screen(
    rows: Rows, columns: Indices, sample: Indices, codes: Indices, members: Mask
) -> Screening:
    """Test some columns on a sample of rows, with their classes and each member's mask of them."""
    kept, significant = np.ones((2, len(members), rows.shape[1]), dtype=bool)
    if len(columns) <= _MIN_SIGNIFICANT:
        return Screening(kept, significant)
    classes = [_class_indicators(codes, in_training) for in_training in members]
    statistics, size = [], max(_VALUES_AT_ONCE // len(sample), 1)
    for start in range(0, len(columns), size):
        block = rows.data[np.ix_(sample, columns[start : start + size])]
        views = _views(block.toarray() if rows.is_sparse else block)
        statistics.append([np.max([_chi_squared(x, c) for x in views], axis=0) for c in classes])
    for member, statistic in enumerate(np.hstack(statistics)):
        p_values = np.minimum(2 * chi2.sf(statistic, max(classes[member].shape[0] - 1, 1)), 1)
        n_passing = np.count_nonzero(false_discovery_control(p_values) <= _FALSE_DISCOVERY_RATE)
        best_first = columns[np.argsort(-statistic, kind="stable")]
        kept[member, best_first[max(len(sample), _ALWAYS_ALLOWED) :]] = False
        significant[member, best_first[max(n_passing, _MIN_SIGNIFICANT) :]] = False
    return Screening(kept, significant & kept)


def _class_indicators(codes: Indices, in_training: Mask) -> sparse.csr_array:
    """Return a matrix (classes, rows) with a 1 for each training row, in the row of its class."""
    rows = np.flatnonzero(in_training)
    present, classes = np.unique(codes[rows], return_inverse=True)
    return sparse.csr_array((np.ones(len(rows)), (classes, rows)), (len(present), len(codes)))


def _views(block: NDArray[np.number]) -> list[Floats]:
    """Return robustly scaled values, their sizes and where they are missing.

    A class may differ from the others in the mean of any of the three.
    """
    block = block.astype(np.float64)
    is_missing = np.isnan(block)
    last = np.maximum(len(block) - is_missing.sum(axis=0) - 1, 0)
    ranks = (np.array([[0], [0.25], [0.5], [0.75], [1]]) * last).astype(np.intp)
    least, low, median, high, most = np.take_along_axis(np.sort(block, axis=0), ranks, axis=0)
    scale = np.where(high > low, high - low, np.where(most > least, most - least, 1))
    scaled = np.nan_to_num((block - median) / scale).clip(-4, 4)
    return [scaled, np.abs(scaled), *([is_missing.astype(np.float64)] * bool(is_missing.any()))]


def _chi_squared(values: Floats, classes: sparse.csr_array) -> Floats:
    """Return each column's sum of squares between the classes, over its variance (as in ANOVA)."""
    sums, sizes = classes @ values, classes.sum(axis=1)[:, None]
    mean = sums.sum(axis=0) / sizes.sum()
    variance = classes.sum(axis=0) @ values**2 / sizes.sum() - mean**2
    return ((sums - sizes * mean) ** 2 / sizes).sum(axis=0) / (variance + 1e-12)
