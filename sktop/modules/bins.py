"""Where to put the bin edges of one numeric column."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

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
    starts = np.unique(np.sort(position)[:: max(1, len(position) // _CANDIDATE_CUTS)])
    cell = np.searchsorted(starts, position, side="right") - 1
    n_classes = int(codes.max()) + 1
    counts = np.bincount(cell * n_classes + codes, minlength=len(starts) * n_classes)
    below = np.vstack([np.zeros(n_classes), counts.reshape(-1, n_classes).cumsum(axis=0)])

    def gains(low: int, high: int) -> NDArray[np.float64]:
        left, right = below[low:high] - below[low], below[high] - below[low:high]
        gain = _entropy(right[:1]) - _entropy(left) - _entropy(right)
        smaller = np.minimum(left.sum(axis=1), right.sum(axis=1))
        return np.where(smaller >= _FEWEST_ROWS_IN_A_BIN, gain, 0.0)

    bounds = [0, len(starts)]
    gain = gains(*bounds)
    for _ in range(n_cuts):
        cut = int(gain.argmax())
        if gain[cut] <= 1e-9:
            break
        place = int(np.searchsorted(bounds, cut))
        low, high = bounds[place - 1], bounds[place]
        bounds.insert(place, cut)
        gain[low:cut], gain[cut:high] = gains(low, cut), gains(cut, high)
    return starts[bounds[1:-1]]


def _entropy(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the total entropy of the rows behind each line of class counts."""
    total = counts.sum(axis=1)
    return xlogy(total, total) - xlogy(counts, counts).sum(axis=1)
