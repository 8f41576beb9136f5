"""Checks that later rows are like those of the fit: for a broken feed, and for an unscaled X_val.

Neither is a test of whether two samples differ, which any two months would fail.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from sktop.data.checks import warn
from sktop.data.rows import Rows, sample_of
from sktop.typing import Array, Floats, Indices, Mask

_MIN_BATCH = 50
_SAMPLE_SIZE = 500
_MAX_WARNINGS = 10
# Sorted tables have runs of one value, so fit stores its highest share in so many adjacent rows.
_WINDOW = 100
_BLOCK_VALUES = 1 << 16
# A value has taken over a column once the odds of meeting it have grown so many times.
_ODDS_RATIO = 20
# The values that are counted, each with the least share that it is assumed to have had in fit.
_VALUES = {
    "missing": 0.02,
    "unseen categories, or far outside the earlier range": 0.001,
    "zero": 0.2,
    "equal to the value before": 0.5,
}
_DECADE = 10 * 365 * 86_400.0


class Profile(NamedTuple):
    """How much of each encoded column a single value took up in fit. It holds no row's value.

    Attributes
    ----------
    columns : ndarray of int
        The positions of the columns that are checked.
    low, high : ndarray
        A value outside these bounds counts as unseen.
    shares : ndarray of shape (4, columns)
        The share of each of `_VALUES`.
    """

    columns: Indices
    low: Floats
    high: Floats
    shares: Floats

    @classmethod
    def learn(
        cls,
        rows: Rows,
        categories: Sequence[int] = (),
        dates: Sequence[int] = (),
        texts: Sequence[int] = (),
    ) -> Self | None:
        """Describe dense encoded rows in their own order, unless they are too few."""
        if len(rows) < _WINDOW:
            return None
        is_category, is_date = (np.isin(range(rows.shape[1]), x) for x in (categories, dates))
        least, most = (f.reduce(rows.data).astype(np.float64) for f in (np.fmin, np.fmax))
        low, high = _widen(least, most)
        low[is_date] = np.fmin(low - _DECADE, low)[is_date]
        low[is_category], high[is_category | is_date] = 0, np.inf

        peaks, totals = np.zeros((2, len(_VALUES), rows.shape[1]))
        for counts in _count_in_windows(rows.data, low, high):
            peaks, totals = np.maximum(peaks, counts.max(axis=1)), totals + counts.sum(axis=1)
        floors = np.maximum(list(_VALUES.values()), 3 / len(rows))
        shares = np.maximum(peaks / _WINDOW, floors[:, None])
        # Where values often repeat, a batch may well be the rows of one country, year or day.
        n_missing, _, n_zeros, n_repeats = totals
        often_repeats = n_repeats > (len(rows) - n_missing - n_zeros) / 100
        often_repeats[list(texts)] = False  # only their lengths do
        shares[3, is_category | is_date | often_repeats] = 1
        shares[2, is_category] = 1  # the code of the first category
        columns = np.flatnonzero((least < most) | ((least == most) & is_category))
        return cls(columns, low[columns], high[columns], shares[:, columns])

    def restricted_to(self, columns: Sequence[int]) -> Self:
        """Return the profile of some of the table's columns."""
        kept = np.isin(self.columns, columns)
        return type(self)(self.columns[kept], self.low[kept], self.high[kept], self.shares[:, kept])

    def check(self, rows: Rows, names: Sequence[Any] | None) -> None:
        """Warn once for each column of encoded rows that a single value has taken over."""
        if len(rows) < _MIN_BATCH or rows.is_sparse:
            return
        sample = rows.take(sample_of(len(rows), _SAMPLE_SIZE)).take(self.columns, axis=1)
        counts = _find_values(sample, self.low, self.high).sum(axis=1, dtype=np.int16)
        shares = (counts - 3) / len(sample)  # a few rows are put down to chance
        has_grown = shares * (1 - self.shares) > _ODDS_RATIO * self.shares * (1 - shares)
        broken = np.flatnonzero(has_grown.any(axis=0))
        for rank, i in enumerate(broken[:_MAX_WARNINGS], 1):
            j, value = int(self.columns[i]), has_grown[:, i].argmax()
            n_more = len(broken) - rank if rank == _MAX_WARNINGS else 0
            warn(
                f"Column {j if names is None else names[j]!r} no longer looks as it did in fit: "
                f"{counts[value, i] / len(sample):.0%} of its values are {list(_VALUES)[value]}. "
                "Check where it comes from, or fit again; the target rates may not hold."
                + (f" The same goes for {n_more:,} more columns." if n_more else "")
            )


def _widen(least: Floats, most: Floats) -> tuple[Floats, Floats]:
    """Widen ranges by half at each end, but not past zero. Round them, to reveal no row's value."""
    with np.errstate(all="ignore"):  # a constant or empty column gets NaN
        margin = (most - least) / 2
        step = 2 ** np.floor(np.log2(margin / 2))
        low, high = np.floor((least - margin) / step), np.ceil((most + margin) / step)
        return np.where(least < 0, low, np.maximum(low, 0)) * step, high * step


def _find_values(block: Array, low: Floats, high: Floats) -> Mask:
    """Return where each of `_VALUES` is in some rows, with shape (4, rows, columns)."""
    found = np.zeros((len(_VALUES), *block.shape), dtype=bool)
    found[0], found[1], found[2] = np.isnan(block), (block < low) | (block > high), block == 0
    found[3, 1:] = (block[1:] == block[:-1]) & ~found[2, 1:]
    return found


def _count_in_windows(matrix: Array, low: Floats, high: Floats) -> Iterator[Array]:
    """Yield the counts of `_VALUES`, with shape (4, windows, columns). The last window overlaps."""
    size = _WINDOW * max(_BLOCK_VALUES // (_WINDOW * len(low)), 1)
    whole = matrix[: len(matrix) - len(matrix) % _WINDOW]
    blocks = [whole[start : start + size] for start in range(0, len(whole), size)]
    for block in blocks if len(whole) == len(matrix) else [*blocks, matrix[-_WINDOW:]]:
        found = _find_values(block, low, high).view(np.uint8)
        yield found.reshape(len(_VALUES), -1, _WINDOW, len(low)).sum(axis=2, dtype=np.uint8)


def check_same_scale(rows: Rows, validation: Rows, columns: Indices) -> None:
    """Raise if most of some columns are on another scale in X_val than in X.

    The middle of one sample is compared with the ends of the other, so that an X_val with other
    shares of the classes passes.
    """
    columns = columns[sample_of(len(columns), 200)]
    least, q25, q75, most = _quantiles(rows, columns, [0, 0.25, 0.75, 1])
    v_least, v10, v50, v90, v_most = _quantiles(validation, columns, [0, 0.1, 0.5, 0.9, 1])
    is_shifted = (v50 < least) | (v50 > most)
    is_rescaled = (v90 - v10 > most - least) | (v_most - v_least < q75 - q25)
    comparable = (least < most) & (v_least < v_most)
    if 2 * np.count_nonzero((is_shifted | is_rescaled) & comparable) > max(comparable.sum(), 2):
        raise ValueError(
            "Most columns of X_val are on another scale than those of X. A Pipeline transforms "
            "X_val only if its transform_input names it, which needs metadata routing; or "
            "transform it yourself."
        )


def _quantiles(rows: Rows, columns: Indices, levels: list[float]) -> Floats:
    """Return quantiles of a sample without its NaNs, or NaN for a column of under 20 values."""
    sample = rows.take(sample_of(len(rows), _SAMPLE_SIZE))[:, columns].astype(np.float64)
    counts = np.count_nonzero(~np.isnan(sample), axis=0)
    positions = np.outer(levels, np.maximum(counts - 1, 0)).astype(np.intp)
    return np.where(counts < 20, np.nan, np.take_along_axis(np.sort(sample, axis=0), positions, 0))
