"""A numeric column's distinct values: their quantiles, and their best splits by the labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from sktop.typing import Floats, Indices, Mask

# The quantiles at which a column may be split. They are dense in the tails, where rare classes lie.
_CANDIDATE_QUANTILES = np.sin(np.linspace(0, np.pi / 2, 256)) ** 2
_MIN_ROWS_IN_A_BIN = 20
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

    def _positions_at(self, shares: list[float] | Floats) -> NDArray[np.intp]:
        below = np.cumsum(np.bincount(self.position))
        return np.searchsorted(below, np.round(np.multiply(shares, below[-1] - 1)), side="right")

    def quantiles(self, shares: list[float] | Floats) -> Floats:
        return self.distinct[self._positions_at(shares)]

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
        """Return the median, and the interquartile range or else the usual distance from it."""
        low, median, high = self.quantiles([0.25, 0.5, 0.75])
        if high > low:
            return median, high - low
        distances = np.abs(self.distinct - median)[self.position]
        return median, float(np.median(distances[distances > 0]))

    def best_splits(self, codes: Indices, members: Mask, n_splits: int) -> NDArray[np.intp]:
        """Return the positions (splits, members) that start a new bin, or 0 where there is none.

        They are the splits of a decision tree on this one column, grown best first by entropy on
        each member's training rows. All members' trees grow at once, from histograms.
        """
        starts = np.unique(self._positions_at(_CANDIDATE_QUANTILES))
        n_cells, n_classes = len(starts), int(codes.max()) + 1
        cell = np.searchsorted(starts, np.arange(len(self.distinct)), side="right")[self.position]
        slots, size = codes.astype(np.intp) * (n_cells + 1) + cell, n_classes * (n_cells + 1)
        counts = np.array([np.bincount(slots[rows], minlength=size) for rows in members])
        # For each class and member, the rows below each candidate edge.
        below = counts.reshape(-1, n_classes, n_cells + 1).cumsum(axis=2).swapaxes(0, 1)
        n_log_n = xlogy(*[np.arange(len(codes) + 1.0)] * 2)

        def entropy(counts: NDArray[np.intp]) -> Floats:
            return n_log_n[counts.sum(axis=0)] - n_log_n[counts].sum(axis=0)

        # The rows between each candidate and the two ends of its bin.
        left, right = below, below[:, :, -1:] - below
        edges, every_member = np.arange(n_cells + 1), np.arange(len(members))
        splits = np.zeros((n_splits, len(members)), dtype=np.intp)
        for split in splits:
            gains = entropy(left + right) - entropy(left) - entropy(right)
            gains[np.minimum(left.sum(axis=0), right.sum(axis=0)) < _MIN_ROWS_IN_A_BIN] = 0
            best = np.where(gains.max(axis=1) > 1e-9, gains.argmax(axis=1), 0)
            split[:] = starts[best]
            offset = below - below[:, every_member, best, None]
            left = np.where(edges >= best[:, None], np.minimum(left, offset), left)
            right = np.where(edges < best[:, None], np.minimum(right, -offset), right)
        return splits[splits.any(axis=1)]
