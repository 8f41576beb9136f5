"""Where to put the bin edges, and the steps, of one numeric column."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier

from sktop.data.dataset import Floats

_CANDIDATE_CUTS = 512
_FEWEST_ROWS_IN_A_BIN = 30
# Two values differ by rounding alone if their gap is this small a share of their size and range.
_FLOAT32_NOISE = 1e-6
_FLOAT64_NOISE = 1e-11


@dataclass(frozen=True)
class Values:
    """A column's values, without the missing ones, as positions among its distinct values."""

    distinct: Floats
    position: NDArray[np.intp]

    @classmethod
    def of(cls, values: Floats) -> Self:
        """Values that differ by rounding alone count as the lowest of them."""
        distinct, position = np.unique(values, return_inverse=True)
        size = np.abs(distinct[1:])
        outliers = len(distinct) // 20  # such as a 0 that stands for a missing time
        noise = np.minimum(size, distinct[-1 - outliers] - distinct[outliers]) * _FLOAT32_NOISE
        is_new = np.append(True, np.diff(distinct) > np.maximum(noise, size * _FLOAT64_NOISE))
        return cls(distinct[is_new], (np.cumsum(is_new) - 1)[position])

    def quantiles(self, shares: list[float] | Floats) -> Floats:
        below = np.cumsum(np.bincount(self.position))
        ranks = np.round(np.multiply(shares, below[-1] - 1))
        return self.distinct[np.searchsorted(below, ranks, side="right")]

    def edges(self, n_bins: int) -> Floats:
        """Return the increasing edges of bins that hold about equal numbers of rows."""
        if len(self.distinct) <= n_bins + 1:
            return self.distinct
        if n_bins >= 4:
            return np.unique(self.quantiles([*np.linspace(0, 1, n_bins + 1), 0.005, 0.995]))
        # So few bins reach into the tails, but cannot spare their range for outliers.
        low, high = self.quantiles([0.01, 0.99])
        reach = (high - low) / 2 or np.inf
        return np.unique(
            self.quantiles(np.linspace(0, 1, n_bins + 1)).clip(low - reach, high + reach)
        )

    def centre_and_scale(self) -> tuple[float, float]:
        """Return the median and the interquartile range, or else the usual distance from it."""
        low, median, high = self.quantiles([0.25, 0.5, 0.75])
        if high > low:
            return median, high - low
        distances = np.abs(self.distinct - median)[self.position]
        return median, float(np.median(distances[distances > 0]))

    def best_cuts(
        self, codes: NDArray[np.integer], members: NDArray[np.bool_], n_cuts: int
    ) -> list[NDArray[np.intp]]:
        """Return for each member's rows the positions that start a new bin, by least entropy."""
        starts = np.unique(np.sort(self.position)[:: max(1, len(codes) // _CANDIDATE_CUTS)])
        n_classes = int(codes.max()) + 1
        cell = (np.searchsorted(starts, self.position, side="right") - 1) * n_classes + codes
        found = []
        for used in members:
            # The tree sees one weighted row for each class in each cell between two candidates.
            counts = np.bincount(cell[used])
            if counts.sum() < 2 * _FEWEST_ROWS_IN_A_BIN:
                found.append(starts[:0])
                continue
            cells, labels = np.divmod(np.flatnonzero(counts), n_classes)
            tree = DecisionTreeClassifier(
                criterion="entropy",
                max_leaf_nodes=n_cuts + 1,
                min_weight_fraction_leaf=(_FEWEST_ROWS_IN_A_BIN - 0.5) / counts.sum(),
                random_state=0,
            ).fit(cells[:, None], labels, counts[counts > 0])
            cuts = tree.tree_.threshold[tree.tree_.feature >= 0]
            found.append(starts[np.floor(cuts).astype(np.intp) + 1])
        return found
