"""Features of two columns, as analysts make them: ratios, differences and products.

The second operand is another number, or the first number's mean in the row's category. A candidate
is kept if it explains the residuals of an additive model, by a score test over its quantile bins.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from scipy.special import chdtri, expit
from torch import Tensor

from sktop.data.categories import is_storable
from sktop.learners.table.families.base import Batch, DerivedColumns
from sktop.learners.table.sample import MANY_NUMBERS, Column, Sample
from sktop.training.randomness import Use, stream
from sktop.typing import Floats, Indices, Mask

RATIO, DIFFERENCE, PRODUCT = range(3)
_SIGNS = "/-*"
_MOST_NUMBERS = 20
_MOST_CATEGORIES = 5
_MOST_PAIRS = 12
_ROWS_OF_A_CLASS = 4000
_COLUMN_BINS = 24
_CANDIDATE_BINS = 11
_EDGE_ROWS = 500
_RIDGE = 3.0
_PASSES = 4
_LEAST_Z = 2.0
# The chance that some candidate passes where none helps.
_FALSE_DISCOVERY = 0.2


class Pair(NamedTuple):
    first: int
    second: int
    operation: int


class Pairs(DerivedColumns):
    """One column for each chosen pair.

    Attributes
    ----------
    operations : Tensor of shape (pairs,)
    means : Tensor of shape (pairs, most categories + 1)
        Where the second column is a category, the first one's mean at each code from -1 up.
    uses_mean : Tensor of shape (pairs,)
    members : Tensor of shape (members, pairs)
        Which members chose each pair. They choose without their validation rows.
    """

    key = "pairs"
    content = "pairs"
    operations: Tensor
    means: Tensor
    uses_mean: Tensor
    members: Tensor

    @classmethod
    def learn(cls, sample: Sample) -> Self | None:
        n_numbers = len(sample.numbers)
        if len(sample.task.goal.classes) > 2 or not 0 < n_numbers <= MANY_NUMBERS:
            return None
        by_member = [_choose(sample, member) for member in range(len(sample.members))]
        if not (pairs := sorted(set().union(*by_member))):
            return None
        uses_mean = [sample.columns[pair.second].content == "codes" for pair in pairs]
        tables = [
            _category_means(sample, pair.first, pair.second) if uses else np.zeros(1)
            for pair, uses in zip(pairs, uses_mean, strict=True)
        ]
        width = max(map(len, tables)) + 1
        return cls(
            columns=[pair[:2] for pair in pairs],
            operations=[pair.operation for pair in pairs],
            means=[np.pad(x, (0, width - len(x)), constant_values=x[0]) for x in tables],
            uses_mean=uses_mean,
            members=[[pair in chosen for pair in pairs] for chosen in by_member],
        )

    def forward(self, batch: Batch) -> Tensor:
        first, second = (batch.read(columns) for columns in self.columns.unbind(dim=1))
        n_pairs, width = self.means.shape
        cells = (second.nan_to_num(-1.0) + 1).clamp(0, width - 1).long()
        means = self.means.flatten()[cells + width * torch.arange(n_pairs, device=cells.device)]
        second = torch.where(self.uses_mean > 0, means, second)
        # This rises with first / second, but stays between -1 and 1 where the second is zero.
        ratio = torch.where(second < 0, -first, first) / (first.abs() + second.abs())
        others = torch.where(self.operations == DIFFERENCE, first - second, first * second)
        return torch.where(self.operations == RATIO, ratio, others)

    def names(self, inputs: Sequence[str]) -> list[str]:
        pairs = zip(self.columns, self.operations, self.uses_mean, strict=True)
        return [
            f"{inputs[first]} {_SIGNS[operation]} {'its mean by ' * uses_mean}{inputs[second]}"
            for (first, second), operation, uses_mean in pairs
        ]

    def chosen_by(self, n_members: int) -> Mask:
        return self.members.numpy() > 0


def _category_means(sample: Sample, number: int, category: int) -> Floats:
    """Return a number's mean at each code from -1 up. Rare categories get the overall mean."""
    column = sample.columns[number]
    cells = _cells(sample.columns[category])[column.is_present]
    size = int(sample.columns[category].high) + 2
    groups = sample.task.data.groups_of(sample.rows[column.is_present])
    means = np.bincount(cells, column.present, size) / np.bincount(cells, minlength=size).clip(1)
    is_stored = is_storable(cells, size, groups) & (np.arange(size) > 0)
    return np.where(is_stored, means, column.present.mean())


def _cells(category: Column) -> Indices:
    """Return each row's code plus one, which is 0 for a rare or missing category."""
    return np.nan_to_num(category.sampled + 1).astype(np.intp)


def _choose(sample: Sample, member: int) -> list[Pair]:
    """Return the pairs that pass the test on a member's training rows, best first."""
    rows = _balanced_rows(sample, member)
    labels = sample.codes[rows]
    columns = [x for x in sample.columns if x.n_levels or (x.content == "codes" and x.high > 0)]
    cells = [
        _cells(x)[rows]
        if x.content == "codes"
        else _quantile_bins(x.sampled[None, rows], _COLUMN_BINS)[0]
        for x in columns
    ]
    model = _AdditiveModel(labels)
    best_first = np.argsort([-model.significance(bins) for bins in cells], kind="stable")
    for j in np.tile(best_first, _PASSES):
        if model.significance(cells[j]) > _LEAST_Z:
            model.add(cells[j])

    ranked = [columns[j] for j in best_first]
    numbers = [x for x in ranked if x.content == "numbers" and x.n_levels > 2][:_MOST_NUMBERS]
    categories = [x for x in ranked if x.content == "codes"][:_MOST_CATEGORIES]
    pairs, values = _candidates(sample, numbers, categories, rows)
    if not pairs:
        return []
    binned = _quantile_bins(values, _CANDIDATE_BINS)
    least_gain = chdtri(_CANDIDATE_BINS - 1, _FALSE_DISCOVERY / len(pairs))
    chosen: list[Pair] = []
    passing = np.arange(len(pairs))
    while len(chosen) < _MOST_PAIRS:
        gains = model.gains(binned[passing])
        if gains.max() < least_gain:
            break
        best, passing = passing[gains.argmax()], passing[gains >= least_gain]
        chosen.append(pairs[best])
        model.add(binned[best])
        model.add(binned[best])
    return list(dict.fromkeys(chosen))


def _balanced_rows(sample: Sample, member: int) -> Indices:
    """Return a member's training rows, of which a large class keeps only some, in random order."""
    rng = stream(sample.task.seed, Use.ENCODING, 2, member)
    rows = rng.permutation(np.flatnonzero(sample.members[member]))
    by_class = [rows[sample.codes[rows] == code][:_ROWS_OF_A_CLASS] for code in (0, 1)]
    return rng.permutation(np.concatenate(by_class))


def _candidates(
    sample: Sample, numbers: list[Column], categories: list[Column], rows: Indices
) -> tuple[list[Pair], Floats]:
    """Return all pairs of some columns, and their values with shape (pairs, rows)."""
    found: dict[Pair, Floats] = {}
    values = {x.position: x.sampled[rows] for x in numbers}
    with np.errstate(all="ignore"):
        for first, second in combinations(sorted(values), 2):
            for operation, function in enumerate([np.divide, np.subtract, np.multiply]):
                found[Pair(first, second, operation)] = function(values[first], values[second])
    for category in categories:
        cells = _cells(category)[rows]
        for first in values:
            means = _category_means(sample, first, category.position)
            found[Pair(first, category.position, DIFFERENCE)] = values[first] - means[cells]
    return list(found), np.array(list(found.values()))


def _quantile_bins(values: Floats, n_bins: int) -> Indices:
    """Return the bin of each value of (columns, rows in random order). NaN has one of its own."""
    ordered = np.sort(values[:, :_EDGE_ROWS], axis=1)
    n_present = np.count_nonzero(~np.isnan(ordered), axis=1)
    edges = np.take_along_axis(ordered, np.outer(n_present, range(1, n_bins)) // n_bins, axis=1)
    bins = np.isnan(values) * np.uint8(n_bins)
    for edge in edges.T:
        bins += values > edge[:, None]
    return bins


class _AdditiveModel:
    """A logistic model with one step function for each column, fitted by Newton steps."""

    def __init__(self, labels: Indices) -> None:
        self.labels, n_positives = labels, labels.sum()
        self.log_odds = np.full(
            len(labels), np.log((n_positives + 1) / (len(labels) - n_positives + 1))
        )

    def _derivatives(self) -> tuple[Floats, Floats]:
        probabilities = expit(self.log_odds)
        return self.labels - probabilities, probabilities * (1 - probabilities)

    def add(self, bins: Indices) -> None:
        """Take a step on the function of one column's bins."""
        slopes, curvatures = (np.bincount(bins, x) for x in self._derivatives())
        self.log_odds += (slopes / (curvatures + _RIDGE)).clip(-1, 1)[bins]

    def significance(self, bins: Indices) -> float:
        """Return by how many standard errors one column's score statistic exceeds chance."""
        slopes, curvatures = (np.bincount(bins, x) for x in self._derivatives())
        weights = curvatures / (curvatures + _RIDGE)
        gain = np.sum(slopes**2 / (curvatures + _RIDGE))
        return (gain - weights.sum()) / np.sqrt(2 * weights @ weights)

    def gains(self, bins: Indices) -> Floats:
        """Return the score statistic of each of some columns' bins, given as (columns, rows)."""
        (n_columns, n_rows), width = bins.shape, int(bins.max()) + 1
        cells = bins.T + width * np.arange(n_columns, dtype=np.int32)
        starts = np.arange(0, cells.size + 1, n_columns)
        one_hot = sparse.csc_array(
            (np.ones(cells.size, np.float32), cells.ravel(), starts), (n_columns * width, n_rows)
        )
        slopes, curvatures = (one_hot @ np.transpose(self._derivatives()).astype(np.float32)).T
        return (slopes**2 / (curvatures + _RIDGE)).reshape(n_columns, width).sum(axis=1)
