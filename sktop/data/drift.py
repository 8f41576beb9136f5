"""Telling, column by column, that a batch no longer looks like the training rows.

It catches faults of a data feed, such as another unit or a lost column. It is no test of whether
two samples differ, which any two months would fail.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sktop.data.checks import warn
from sktop.data.rows import Rows

Floats = NDArray[np.float64]

_FEWEST_ROWS = 50
_FEWEST_TRAINING_VALUES = 100
_SAMPLED_ROWS = 500
_MOST_WARNINGS = 10
_SCALE_CHANGE = 10


class Profile(NamedTuple):
    """Each encoded column in a sample of the training rows. NaN stands for no expectation.

    Attributes
    ----------
    n_rows : int
        The size of the sample.
    missing, unseen : ndarray
        The share of rows without a value; for categories, that of the others without a code.
    low, high : ndarray
        The range of a number.
    small, typical, large : ndarray
        The 10%, 50% and 90% quantiles of the size of a number that is not zero.
    """

    n_rows: int
    missing: Floats
    unseen: Floats
    low: Floats
    high: Floats
    small: Floats
    typical: Floats
    large: Floats

    @classmethod
    def learn(cls, sample: Floats, categories: list[int], others: list[int]) -> Self | None:
        """Describe encoded rows, given the columns of categories, and others without numbers."""
        if len(sample) < _FEWEST_TRAINING_VALUES:
            return None
        unseen = np.full(sample.shape[1], np.nan)
        unseen[categories] = _unseen(sample[:, categories], _FEWEST_TRAINING_VALUES)[0]
        missing = np.isnan(sample).mean(axis=0)
        numbers = np.where(np.isfinite(sample), sample, np.nan)
        numbers[:, [*categories, *others]] = np.nan
        low, high = _quantiles(numbers, [0, 1], _FEWEST_TRAINING_VALUES)
        numbers[:, ~(low < high)] = low[~(low < high)] = np.nan  # a constant is not used
        sizes = _quantiles(_sizes(numbers), [0.1, 0.5, 0.9], _FEWEST_TRAINING_VALUES)
        return cls(len(sample), missing, unseen, low, high, *sizes)

    def check(self, rows: Rows, names: Sequence[Any] | None) -> None:
        """Warn once for each column of encoded rows that is far from what it was."""
        if len(rows) < _FEWEST_ROWS or rows.is_sparse:
            return
        sample = rows.take(sample_of(len(rows), _SAMPLED_ROWS)).astype(np.float64)
        faults = sorted(dict(self._faults(sample)).items())
        for count, (j, fault) in enumerate(faults[:_MOST_WARNINGS], 1):
            more = len(faults) - count if count == _MOST_WARNINGS else 0
            warn(
                f"Column {j if names is None else names[j]!r} no longer looks as it did in fit: "
                f"{fault}, or fit again; the promised rates may not hold."
                + (f" The same goes for {more:,} more columns." if more else "")
            )

    def check_validation(self, rows: Rows, names: Sequence[Any] | None) -> None:
        """Warn once if X_val is on another scale as a whole, and else as `check` does."""
        if len(rows) < _FEWEST_ROWS or rows.is_sparse:
            return
        sample = rows.take(sample_of(len(rows), _SAMPLED_ROWS)).astype(np.float64)
        ratios = _quantiles(_sizes(sample), [0.5], _FEWEST_ROWS // 2)[0] / self.typical
        ratios = np.abs(np.log(ratios[np.isfinite(ratios)]))
        if 2 * np.count_nonzero(ratios > 1) <= max(len(ratios), 2):
            self.check(rows, names)
            return
        warn(
            "Most columns of X_val are on another scale than those of X, so what it says of early "
            "stopping and of the threshold does not hold. A Pipeline transforms X_val only if its "
            "transform_input names it, which needs metadata routing; or transform it yourself."
        )

    def _faults(self, sample: Floats) -> Iterator[tuple[int, str]]:
        """Yield columns with what is wrong in them. Of two faults, the later is the better told."""
        [middle] = _quantiles(sample, [0.5], _FEWEST_ROWS)
        slack = (self.high - self.low) / 2
        for j in _where((middle < self.low - slack) | (middle > self.high + slack)):
            span = f"{self.low[j]:.4g} to {self.high[j]:.4g}"
            yield j, f"most of its values are far outside {span}. Check its unit and its scaling"
        least, size, most = _quantiles(_sizes(sample), [0, 0.5, 1], _FEWEST_ROWS)
        grown = size > np.maximum(_SCALE_CHANGE * self.typical, self.large)
        shrunk = size < np.minimum(self.typical / _SCALE_CHANGE, self.small)
        for j in _where((grown | shrunk) & (least < most)):  # one row repeated is still one row
            sizes = f"{size[j]:.3g}, and was {self.typical[j]:.3g}"
            yield j, f"a typical value is {sizes}. Check its unit and its scaling"
        unseen, n_present = _unseen(sample, _FEWEST_ROWS)
        fewer = np.minimum(n_present, self.n_rows * (1 - self.missing))
        for j in _where(_has_soared(unseen, self.unseen, fewer)):
            shares = f"{unseen[j]:.0%} of its values are unseen, against {self.unseen[j]:.0%}"
            yield j, f"{shares}. Check how its categories are written"
        missing = 1 - n_present / len(sample)
        for j in _where(_has_soared(missing, self.missing, min(len(sample), self.n_rows))):
            shares = f"{missing[j]:.0%} of its values are missing, against {self.missing[j]:.0%}"
            yield j, f"{shares}. Check where it comes from"


def sample_of(n_rows: int, size: int) -> NDArray[np.intp]:
    """Return the same scattered rows every time. Even steps could fall in with a period."""
    return np.sort(np.random.default_rng(0).choice(n_rows, min(size, n_rows), replace=False))


def _where(mask: NDArray[np.bool_]) -> list[int]:
    return np.flatnonzero(mask).tolist()


def _has_soared(share: Floats, before: Floats, n_rows: Any) -> NDArray[np.bool_]:
    """Return whether a share has gone half of the way to 1, and further than chance takes it."""
    rise = share - before
    # By Hoeffding's bound, two samples of `n_rows` differ so much with a chance under exp(-12).
    return (rise >= np.maximum((1 - before) / 2, 0.2)) & (n_rows * rise**2 >= 12)


def _unseen(codes: Floats, fewest: int) -> tuple[Floats, NDArray[np.intp]]:
    n_present = np.count_nonzero(~np.isnan(codes), axis=0)
    n_unseen = np.count_nonzero(codes == -1, axis=0)
    return n_unseen / np.where(n_present < fewest, np.nan, n_present), n_present


def _sizes(numbers: Floats) -> Floats:
    return np.where(numbers == 0, np.nan, np.abs(numbers))


def _quantiles(values: Floats, levels: list[float], fewest: int) -> Floats:
    """Return each column's quantiles without its NaNs, or NaN if too few values are left.

    ``np.nanquantile`` loops over the columns in Python.
    """
    counts = np.count_nonzero(~np.isnan(values), axis=0)
    positions = np.outer(levels, np.maximum(counts - 1, 0)).astype(np.intp)
    found = np.take_along_axis(np.sort(values, axis=0), positions, axis=0)
    return np.where(counts < fewest, np.nan, found)
