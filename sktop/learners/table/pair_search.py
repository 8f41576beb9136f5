"""Choosing features of two columns, by a score test on the residuals of an additive model."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtri, expit

from sktop.data.privacy import is_storable
from sktop.learners.table.sample import Sample, SampledColumn
from sktop.training.randomness import Use, stream
from sktop.typing import Floats, Indices

RATIO, DIFFERENCE, PRODUCT = range(3)
_OPERATIONS = {RATIO: np.divide, DIFFERENCE: np.subtract, PRODUCT: np.multiply}
# The best pairs are often of columns that say nothing by themselves, so many are tried. The more
# candidates there are, the fewer rows they are tested on.
_MOST_NUMBERS = 64
_MOST_CATEGORIES = 5
_MOST_VALUES = 4_000_000
_MOST_ROWS = 8000
_VALUES_AT_ONCE = 1 << 17
_COLUMN_BINS = 24
_CANDIDATE_BINS = 11
_ROWS_FOR_EDGES = 250
_PASSES = 3
_LEAST_SIGNIFICANCE = 2.5
_RIDGE = 3.0
_MOST_PAIRS = 12
# The chance that some candidate passes where none helps.
_FALSE_POSITIVE_RATE = 0.2


class Pair(NamedTuple):
    """Two inputs. If the second is a category, it stands for the first one's mean in it."""

    first: int
    second: int
    operation: int


def choose_pairs(sample: Sample, member: int) -> list[Pair]:
    """Return the pairs that pass the test on a member's training rows. There are two classes."""
    n_numbers = min(len(sample.numbers), _MOST_NUMBERS)
    n_candidates = n_numbers * (3 * n_numbers // 2 + _MOST_CATEGORIES)
    rows = _balanced_rows(sample, member, min(_MOST_VALUES // n_candidates, _MOST_ROWS))
    model = _AdditiveModel(sample.codes[rows])
    best_first = _fit_single_columns(model, sample, rows)
    numbers = [x for x in best_first if x.content == "numbers" and x.n_levels > 2][:_MOST_NUMBERS]
    categories = [x for x in best_first if x.content == "codes"][:_MOST_CATEGORIES]
    pairs, bins = _candidates(sample, numbers, categories, rows)

    chosen: list[Pair] = []
    passing = np.arange(len(pairs))
    least_gain = chdtri(_CANDIDATE_BINS - 1, _FALSE_POSITIVE_RATE / max(len(pairs), 1))
    while len(passing) and len(chosen) < _MOST_PAIRS:
        gains = model.gains(bins[passing])
        if gains.max() >= least_gain:
            best = passing[gains.argmax()]
            chosen.append(pairs[best])
            model.add(bins[best], n_steps=_PASSES)
        passing = passing[(gains >= least_gain) & (gains < gains.max())]
    return chosen


def category_means(sample: Sample, number: SampledColumn, category: SampledColumn) -> Floats:
    """Return a number's mean at each code from -1 up. Rare categories get the overall mean."""
    cells, size = _cells(category)[number.is_present], int(category.high) + 2
    groups = sample.task.data.groups_of(sample.rows[number.is_present])
    means = np.bincount(cells, number.present, size) / np.bincount(cells, minlength=size).clip(1)
    is_stored = is_storable(cells, size, groups) & (np.arange(size) > 0)
    return np.where(is_stored, means, number.present.mean())


def _cells(category: SampledColumn) -> Indices:
    """Return each row's code plus one, which is 0 for a rare or missing category."""
    return np.nan_to_num(category.sampled + 1).astype(np.intp)


def _balanced_rows(sample: Sample, member: int, most: int) -> Indices:
    """Return some of a member's training rows in random order, with little of a common class."""
    rng = stream(sample.task.seed, Use.ENCODING, 2, member)
    rows = rng.permutation(np.flatnonzero(sample.members[member]))
    rare, common = sorted((rows[sample.codes[rows] == code] for code in (0, 1)), key=len)
    rare = rare[: most // 2]
    return rng.permutation(np.concatenate([rare, common[: min(most - len(rare), 4 * len(rare))]]))


def _fit_single_columns(
    model: "_AdditiveModel", sample: Sample, rows: Indices
) -> list[SampledColumn]:
    """Add the columns that are significant to the model. Return all, by their use on their own."""
    numbers = [x for x in sample.columns if x.n_levels]
    categories = [x for x in sample.holding("codes") if x.high > 0]
    bins = [
        *_quantile_bins(np.array([x.sampled[rows] for x in numbers]), _COLUMN_BINS),
        *(_cells(x)[rows] for x in categories),
    ]
    order = np.argsort([-model.significance(x) for x in bins], kind="stable")
    is_used = np.zeros(len(bins), dtype=bool)
    for j in np.tile(order, _PASSES):
        if is_used[j] or model.significance(bins[j]) > _LEAST_SIGNIFICANCE:
            is_used[j] = True
            model.add(bins[j])
    return [(numbers + categories)[j] for j in order]


def _candidates(
    sample: Sample, numbers: list[SampledColumn], categories: list[SampledColumn], rows: Indices
) -> tuple[list[Pair], Indices]:
    """Return all pairs of some columns, and their values' bins with shape (pairs, rows)."""
    numbers = sorted(numbers, key=lambda column: column.position)
    values = np.array([column.sampled[rows] for column in numbers])
    pairs: list[Pair] = []
    bins: list[Indices] = [np.empty((0, len(rows)), np.uint8)]
    for i, first in enumerate(numbers):
        for operation, function in _OPERATIONS.items():
            pairs += [Pair(first.position, x.position, operation) for x in numbers[i + 1 :]]
            with np.errstate(all="ignore"):
                bins.append(_quantile_bins(function(values[i], values[i + 1 :]), _CANDIDATE_BINS))
    for category in categories if numbers else ():
        pairs += [Pair(x.position, category.position, DIFFERENCE) for x in numbers]
        means = np.array([category_means(sample, x, category) for x in numbers])
        bins.append(_quantile_bins(values - means[:, _cells(category)[rows]], _CANDIDATE_BINS))
    return pairs, np.concatenate(bins)


def _quantile_bins(values: Floats, n_bins: int) -> Indices:
    """Return the bin of each value of (columns, rows in random order). NaN has one of its own."""
    ordered = np.sort(values[:, :_ROWS_FOR_EDGES], axis=1)
    n_present = np.count_nonzero(~np.isnan(ordered), axis=1)
    edges = np.take_along_axis(ordered, np.outer(n_present, range(1, n_bins)) // n_bins, axis=1)
    bins = np.isnan(values) * np.uint8(n_bins)
    for edge in edges.T:
        bins += values > edge[:, None]
    return bins


class _AdditiveModel:
    """A logistic model that is a sum of step functions, fitted by Newton steps on one at a time."""

    def __init__(self, labels: Indices) -> None:
        counts = np.bincount(labels, minlength=2) + 1
        self.labels, self.log_odds = labels, np.zeros(len(labels))
        self._move(np.log(counts[1] / counts[0]))

    def _move(self, change: Floats) -> None:
        self.log_odds += change
        probabilities = expit(self.log_odds)
        self.derivatives = np.array(
            [self.labels - probabilities, probabilities * (1 - probabilities)]
        )

    def add(self, bins: Indices, n_steps: int = 1) -> None:
        """Improve the function of one column's bins."""
        for _ in range(n_steps):
            slopes, curvatures = (np.bincount(bins, x) for x in self.derivatives)
            self._move((slopes / (curvatures + _RIDGE)).clip(-1, 1)[bins])

    def significance(self, bins: Indices) -> float:
        """Return by how many standard errors one column's score statistic exceeds chance."""
        slopes, curvatures = (np.bincount(bins, x) for x in self.derivatives)
        weights = curvatures / (curvatures + _RIDGE)
        gain = np.sum(slopes**2 / (curvatures + _RIDGE))
        return (gain - weights.sum()) / np.sqrt(2 * weights @ weights)

    def gains(self, bins: Indices) -> Floats:
        """Return the score statistic of each candidate, given its bins as (candidates, rows)."""
        n_rows, width, found = bins.shape[1], _CANDIDATE_BINS + 1, []
        for part in np.array_split(bins, min(bins.size // _VALUES_AT_ONCE + 1, len(bins))):
            cells = (part.T + width * np.arange(len(part), dtype=np.int32)).ravel()
            starts = np.arange(0, len(cells) + 1, len(part), dtype=np.int32)
            one_hot = sparse.csc_array(
                (np.ones(len(cells)), cells, starts), (len(part) * width, n_rows)
            )
            slopes, curvatures = (one_hot @ self.derivatives.T).T
            found.append((slopes**2 / (curvatures + _RIDGE)).reshape(-1, width).sum(axis=1))
        return np.concatenate(found)
