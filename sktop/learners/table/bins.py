"""Where to put the bin edges of one numeric column."""

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier

_CANDIDATE_CUTS = 1024
_FEWEST_ROWS_IN_A_BIN = 30


def bin_edges(
    values: NDArray[np.float64], codes: NDArray[np.integer], n_bins: int, supervised: bool
) -> NDArray[np.float64]:
    """Return increasing edges that span a column's values, none of which is missing.

    Half of the bins hold equal numbers of rows. With `supervised`, the other half come from the
    cuts that best separate the classes; each gets an edge on both sides, and so a steep step.
    """
    distinct, position = np.unique(values, return_inverse=True)
    if len(distinct) <= n_bins + 1:
        return distinct
    if n_bins < 4:  # so few bins cannot spare their range for outliers
        edges = np.unique(
            np.quantile(values, np.linspace(0.01, 0.99, n_bins + 1), method="nearest")
        )
        return edges if len(edges) > 1 else distinct[[0, len(distinct) // 2]]
    n_even = n_bins // 2 if supervised else n_bins
    shares = np.concatenate([np.linspace(0, 1, n_even + 1), [0.005, 0.995]])
    edges = np.quantile(values, shares, method="nearest")
    if supervised:
        cuts = _best_cuts(position, codes, n_bins - n_even - 1)
        edges = np.concatenate([edges, distinct[cuts - 1], distinct[cuts]])
    return np.unique(edges)


def _best_cuts(
    position: NDArray[np.intp], codes: NDArray[np.integer], n_cuts: int
) -> NDArray[np.intp]:
    """Return the positions that start a new bin, chosen greedily to lower the labels' entropy."""
    if len(position) < 2 * _FEWEST_ROWS_IN_A_BIN:
        return position[:0]
    starts = np.unique(np.sort(position)[:: max(1, len(position) // _CANDIDATE_CUTS)])
    cell = np.searchsorted(starts, position, side="right") - 1
    # The tree sees one weighted row for each class in each cell between two candidates.
    n_classes = int(codes.max()) + 1
    counts = np.bincount(cell * n_classes + codes)
    cells, labels = np.divmod(np.flatnonzero(counts), n_classes)
    tree = DecisionTreeClassifier(
        criterion="entropy",
        max_leaf_nodes=n_cuts + 1,
        min_weight_fraction_leaf=(_FEWEST_ROWS_IN_A_BIN - 0.5) / len(position),
        random_state=0,
    ).fit(cells[:, None], labels, counts[counts > 0])
    return starts[np.ceil(tree.tree_.threshold[tree.tree_.feature >= 0]).astype(np.intp)]
