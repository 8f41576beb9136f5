"""The check for a broken feed: much of a batch holds what fit almost never saw in a column.

It is no test of whether two samples differ, which any two months would fail.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sktop.data.checks import warn
from sktop.migrations import upgrade
from sktop.typing import Array, Floats, Indices, Label, Mask, State

MIN_BATCH = 50
_MIN_ROWS = 100  # in fit
_MUCH, _ALMOST_NEVER = 0.5, 0.01  # as shares of the rows
_MAX_WARNINGS = 10
_DECADE = 10 * 365 * 86_400.0
_SIGNS = (
    "missing",
    "unseen categories, texts without a known word, or far outside the earlier range",
    "one and the same number",
)


@dataclass(frozen=True)
class Profile:
    """How often each sign of a broken feed occurred in fit. It holds no row's value.

    Attributes
    ----------
    columns : ndarray of int
        The positions of the columns that are checked.
    low, high : ndarray
        A value outside these bounds counts as unseen.
    counts : ndarray of shape (3, columns)
        The number of rows with each of `_SIGNS`, or infinity if the sign was usual.
    """

    columns: Indices
    low: Floats
    high: Floats
    counts: Floats

    @classmethod
    def learn(cls, sample: Array, n_rows: int, bounds: Floats, is_number: Mask) -> Self | None:
        """Describe `n_rows` encoded rows by a sample and `bounds`, unless they are too few."""
        if n_rows < _MIN_ROWS:
            return None
        counts, shares = _count_signs(sample, *bounds)
        counts = np.where(shares < _ALMOST_NEVER, counts * n_rows / len(sample), np.inf)
        counts[2, ~is_number] = np.inf  # a batch may well be of one shop, or of one day
        return cls(np.arange(sample.shape[1]), bounds[0], bounds[1], counts)

    def restricted_to(self, columns: ArrayLike) -> Self:
        """Return the profile of some of the table's columns."""
        kept = np.isin(self.columns, columns)
        return type(self)(self.columns[kept], self.low[kept], self.high[kept], self.counts[:, kept])

    def check(
        self, sample: Array, n_rows: int, names: Sequence[Label] | None, much: float = _MUCH
    ) -> None:
        """Warn once for each broken column of `n_rows` encoded rows, given a sample of them."""
        counts, shares = _count_signs(sample[:, self.columns], self.low, self.high)
        counts = counts * n_rows / len(sample)
        # No batch of the fit's own rows can hold a sign more often than they all did.
        is_broken = (shares >= much) & (counts > np.maximum(self.counts, MIN_BATCH * _MUCH))
        broken = np.flatnonzero(is_broken.any(axis=0))
        for rank, i in enumerate(broken[:_MAX_WARNINGS], 1):
            j, sign = int(self.columns[i]), is_broken[:, i].argmax()
            n_more = len(broken) - rank if rank == _MAX_WARNINGS else 0
            warn(
                f"Column {j if names is None else names[j]!r} no longer looks as it did in fit: "
                f"{shares[sign, i]:.0%} of its values are {_SIGNS[sign]}. "
                "Check where it comes from, or fit again; the target rates may not hold."
                + (f" The same goes for {n_more:,} more columns." if n_more else "")
            )

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**upgrade(state, "profile"))


def _count_signs(sample: Array, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return the counts of `_SIGNS` in each column, and their shares of the cells in question."""
    ordered = np.sort(np.ascontiguousarray(sample.T, dtype=np.float64))
    n_missing = np.isnan(ordered).sum(axis=1)
    n_unseen = ((ordered < low[:, None]) | (ordered > high[:, None])).sum(axis=1)
    # The commonest value has the longest run among the sorted ones.
    places = np.arange(1, len(sample), dtype=np.int32)
    run_starts = np.maximum.accumulate(places * (ordered[:, 1:] != ordered[:, :-1]), axis=1)
    n_repeats = (places - run_starts).max(axis=1)
    n_filled = np.maximum(len(sample) - n_missing, 1)
    shares = [n_missing / len(sample), n_unseen / n_filled, n_repeats / n_filled]
    return np.array([n_missing, n_unseen, n_repeats], dtype=np.float64), np.array(shares)


def wide_bounds(least: Floats, most: Floats, is_number: Mask, times: Indices) -> Floats:
    """Return for each column the bounds beyond which a value is unseen, with shape (2, columns).

    A number's range is widened by half at each end, but not past zero, and is rounded to reveal no
    row's value. A time may be any later one. Any other column is unseen where it is negative.
    """
    with np.errstate(all="ignore"):  # a constant or empty column gets NaN
        margin = (most - least) / 2
        step = 2 ** np.floor(np.log2(margin / 2))
        low, high = np.floor((least - margin) / step), np.ceil((most + margin) / step)
        low, high = np.where(least < 0, low, np.maximum(low, 0)) * step, high * step
    bounds = np.where(is_number, [low, high], np.array([[0], [np.inf]]))
    bounds[0, times] = low[times] - _DECADE
    return bounds
