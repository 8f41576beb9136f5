"""Target encoding: the classes' log odds at each value of a column, or of a pair of columns.

A *lookup* is one such column or pair, and a *key* is one of its values. The encoding of a training
row is cross-fitted, so that it never depends on that row's label.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from sktop.data.privacy import is_storable
from sktop.learners.table.families.base import Family, Inputs
from sktop.learners.table.sample import Sample, SampledColumn
from sktop.training.randomness import Use, stream
from sktop.training.task import Task
from sktop.typing import Array, Floats, Indices

# A column with more values than this may be target-encoded.
_FEW_VALUES = 16
_N_FOLDS = 8
_MAX_PAIRED_COLUMNS = 8
# The values that one member's tables may hold, and the class counts of one lookup.
_MAX_TABLE_VALUES = 1_000_000
_MAX_COUNTS = 2_000_000
# The log odds of more classes than this are projected onto so many random directions.
_MAX_DIRECTIONS = 16
# Each key gets this many pseudo-counts, at the classes' overall shares.
_SMOOTHING = 2.0
# A number is target-encoded if neighbouring values differ in class by so many standard errors.
_EXACT_VALUE_Z = 4.0
_MISSING_KEY = -(2.0**30)
_PAIR_BASE = 2.0**-20  # turns the second category's code into a fraction


class TargetEncoding(Family):
    """For each lookup, the log of its key's count, and the classes' log odds at that key.

    Attributes
    ----------
    columns : Tensor of shape (lookups, 2)
        A single column stands twice.
    keys, bounds : Tensor
        Lookup j has the sorted keys ``keys[bounds[j]:bounds[j + 1]]``.
    tables : Tensor of shape (members, keys + 1, features)
        The last row is that of all other keys.
    """

    key = "target_encoding"
    bounds: Tensor
    tables: Tensor

    def __init__(
        self, columns: ArrayLike, keys: ArrayLike, bounds: ArrayLike, tables: ArrayLike
    ) -> None:
        super().__init__(columns=columns, bounds=bounds, tables=tables)
        # Keys are exact in float64 alone, so they are no buffer, which ``float()`` would round.
        self.keys = torch.tensor(np.asarray(keys), dtype=torch.float64)
        self.most_keys = int(np.diff(bounds).max())

    def state(self) -> dict[str, Array]:
        state = super().state()  # the tables were counted in float32
        return {**state, "keys": self.keys.numpy(), "tables": state["tables"].astype(np.float32)}

    @classmethod
    def learn(cls, sample: Sample) -> Self | None:
        """Choose the lookups. They have no keys until they are `counted`."""
        if not sample.target_encoding:
            return None
        sizes = {x.position: len(np.unique(x.present)) for x in sample.holding("codes")}
        large = sorted((j for j in sizes if sizes[j] > _FEW_VALUES), key=lambda j: -sizes[j])
        # Not of dates: those to come are new ones, so nothing is to be had from their exact values.
        exact = [x.position for x in sample.holding("numbers") if _is_a_code(x, sample)]
        lookups = [(j, j) for j in large + exact]
        if len(sample.task.goal.classes) == 2:
            lookups += combinations(large[:_MAX_PAIRED_COLUMNS], 2)
        return cls(lookups, [], [0, 0], np.zeros((1, 1, 1))) if lookups else None

    def counted(
        self,
        values: Mapping[int, Tensor],
        categories: Indices,
        rows: Indices,
        task: Task,
        n_members: int,
    ) -> "CrossFittedEncoding":
        """Count the classes at each key. `values` has each column on the training rows `rows`."""
        data, n_classes = task.data, len(task.goal.classes)
        rng = stream(task.seed, Use.ENCODING, 1)
        directions, fold = _directions(n_classes, rng), _draw_folds(task, n_members, rng)
        n_features = directions.shape[1] + 1
        most_keys = _MAX_TABLE_VALUES // (n_features * len(self.columns))
        most_keys = min(most_keys, _MAX_COUNTS // n_classes)
        codes, weights = data.codes[rows].astype(np.intp), data.weights_of(rows)
        weights = None if weights is None else weights / weights.mean()

        known, tables = [], []
        for first, second in self.columns.tolist():
            keys = keys_of(values[first], values[second], torch.tensor(first != second)).numpy()
            distinct, position = np.unique(keys, return_inverse=True)
            kept = _commonest(position, most_keys, data.groups_of(rows))
            slot = np.full(len(distinct), len(kept))  # all other keys share the last
            slot[kept] = np.arange(len(kept))
            table = np.zeros((n_members, _N_FOLDS + 1, max(len(kept), 1), n_features), np.float32)
            for member, folds in enumerate(fold[:, rows]):
                own = folds < _N_FOLDS
                if first in categories or exact_value_matters(position[own], codes[own]):
                    shape = _N_FOLDS + 1, n_classes, len(kept) + 1
                    counts = _count((folds, codes, slot[position]), shape, weights)
                    table[member, :, : len(kept)] = _encode(counts, directions)[:, :-1]
            known.append(distinct[kept] if len(kept) else [_MISSING_KEY])  # `find` needs one key
            tables.append(table)

        by_fold = np.concatenate([*tables, np.zeros_like(tables[0][:, :, :1])], axis=2)
        bounds = np.cumsum([0, *map(len, known)])
        encoding = CrossFittedEncoding(self.columns, np.concatenate(known), bounds, by_fold[:, -1])
        encoding.by_fold, encoding.fold = torch.from_numpy(by_fold).flatten(0, 1), fold
        return encoding

    def forward(self, batch: Inputs) -> Tensor:
        first, second = self.columns.unbind(dim=1)
        keys = keys_of(batch.read(first).double(), batch.read(second).double(), first != second)
        found = find(keys, self.keys.to(keys.device), self.bounds, self.most_keys)
        tables, chosen = self._tables_of(batch)
        cells = chosen.to(found.device)[..., None] * tables.shape[1] + found
        return nn.functional.embedding(cells, tables.flatten(0, 1)).flatten(2).to(batch.dtype)

    def _tables_of(self, batch: Inputs) -> tuple[Tensor, Tensor]:
        """Return the tables, and which of them each member reads for each row."""
        return self.tables, torch.arange(self.n_members)[:, None]

    def names(self, inputs: Sequence[str]) -> list[str]:
        lookups = (" and ".join(dict.fromkeys(inputs[j] for j in row)) for row in self.columns)
        features = ["count"] + ["log odds"] * (self.tables.shape[2] - 1)
        return [f"{feature} of {lookup}" for lookup in lookups for feature in features]

    def sources(self) -> Indices:
        return self.columns.numpy().repeat(self.tables.shape[2], axis=0)

    def groups(self) -> Indices:
        return np.arange(len(self.columns)).repeat(self.tables.shape[2])

    @property
    def n_members(self) -> int:
        return len(self.tables)


class CrossFittedEncoding(TargetEncoding):
    """The encoding in training, when a row of the fit reads a table that left out its fold.

    Attributes
    ----------
    by_fold : Tensor of shape (members * (folds + 1), keys + 1, features)
    fold : ndarray of shape (members, rows)
        The fold that a row's table leaves out; one past the last for a row not trained on.
    """

    by_fold: Tensor
    fold: NDArray[np.int8]

    def _tables_of(self, batch: Inputs) -> tuple[Tensor, Tensor]:
        if batch.rows is None:
            return super()._tables_of(batch)
        members = np.arange(len(self.fold))[:, None]
        chosen = members * (_N_FOLDS + 1) + self.fold[members, batch.rows]
        return self.by_fold, torch.from_numpy(chosen)


def keys_of(first: Tensor, second: Tensor, is_pair: Tensor) -> Tensor:
    """Return one number for each value, or for each pair of category codes.

    Fractions are rounded to float32, so that a table which passes through it keeps its keys.
    """
    first = torch.where(first == first.floor(), first, first.float().to(first.dtype))
    pairs = first.nan_to_num(-2.0) + _PAIR_BASE * second.nan_to_num(-2.0)
    return torch.where(is_pair, pairs, first.nan_to_num(_MISSING_KEY))


def find(keys: Tensor, known: Tensor, bounds: Tensor, most: int) -> Tensor:
    """Return the positions in `known` of keys (..., lookups), or its length where one is absent.

    Lookup j's keys are ``known[bounds[j]:bounds[j + 1]]``: sorted, and from 1 to `most` of them.
    This is a binary search in operations that ONNX has.
    """

    def known_at(positions: Tensor) -> Tensor:
        return known.index_select(0, positions.flatten()).view(positions.shape)

    position, last = bounds[:-1].expand(keys.shape), bounds[1:] - 1
    for power in reversed(range((most - 1).bit_length())):
        further = torch.minimum(position + 2**power, last)
        position = torch.maximum(position, further * (known_at(further) <= keys))
    return torch.where(known_at(position) == keys, position, known.shape[0])


def _is_a_code(column: SampledColumn, sample: Sample) -> bool:
    """Return whether a number's values repeat, and some member finds that they matter exactly."""
    if not _FEW_VALUES < column.n_levels <= len(column.present) / 3:
        return False
    position, codes = column.values.position, sample.codes[column.is_present]
    members = sample.members[:, column.is_present]
    return any(exact_value_matters(position[rows], codes[rows]) for rows in members)


def exact_value_matters(position: NDArray[np.intp], codes: Indices) -> bool:
    """Return whether neighbouring values of a number differ in their classes beyond chance.

    Each second value is compared with the next by Pearson's statistic, so that a trend cancels.
    """
    n_pairs, n_classes = position.max(initial=0) // 2 + 1, int(codes.max(initial=0)) + 1
    if 2 * n_pairs * n_classes > _MAX_COUNTS:
        return False
    counts = np.bincount(position * n_classes + codes, minlength=2 * n_pairs * n_classes)
    counts = counts.reshape(n_pairs, 2, n_classes)
    counts = counts[counts.sum(axis=2).min(axis=1) > 0]
    total = counts.sum(axis=(1, 2))
    expected = counts.sum(axis=2, keepdims=True) * counts.sum(axis=1, keepdims=True)
    expected = expected / total[:, None, None]
    pearson = ((counts - expected) ** 2 / np.maximum(expected, 1e-12)).sum(axis=(1, 2))
    freedom = counts.any(axis=1).sum(axis=1) - 1
    # The cap keeps one sharp change, which bins can learn, from passing for many.
    excess = np.minimum(pearson * (1 - 1 / total), 5 * freedom) - freedom
    return bool(excess.sum() > _EXACT_VALUE_Z * np.sqrt(2 * freedom.sum()))


def _commonest(position: Indices, most: int, groups: Indices | None) -> Indices:
    """Return the keys to store. The encoding of one or two rows would give away their labels."""
    sizes = np.bincount(position)
    sizes *= is_storable(position, len(sizes), groups)
    return np.sort(np.argsort(-sizes, kind="stable")[: min(most, np.count_nonzero(sizes))])


def _count(
    cells: tuple[Indices, ...], shape: tuple[int, ...], weights: Floats | None
) -> NDArray[np.float32]:
    """Given each row's fold, class and key, return the counts of the rows outside each fold."""
    counts = np.bincount(np.ravel_multi_index(cells, shape), weights, np.prod(shape))
    counts = counts.reshape(shape).astype(np.float32)
    counts[_N_FOLDS] = 0  # the member's validation rows
    return counts.sum(axis=0) - counts


def _draw_folds(task: Task, n_members: int, rng: np.random.Generator) -> NDArray[np.int8]:
    """Return `CrossFittedEncoding.fold`. The rows of a group share a fold."""
    groups = task.data.groups
    drawn = rng.integers(_N_FOLDS, size=len(task.data.codes), dtype=np.int8)
    fold = np.full((n_members, len(drawn)), _N_FOLDS, dtype=np.int8)
    for member in range(n_members):
        rows = task.folds.split(member)[0]
        fold[member, rows] = drawn[rows if groups is None else groups[rows]]
    return fold


def _directions(n_classes: int, rng: np.random.Generator) -> Floats:
    """Return the linear map from the classes' log ratios to the features."""
    if n_classes == 2:
        return np.array([[-1.0], [1.0]])
    return np.linalg.qr(rng.normal(size=(n_classes, min(n_classes, _MAX_DIRECTIONS))))[0]


def _encode(counts: NDArray[np.float32], directions: Floats) -> NDArray[np.float32]:
    """Map counts (folds, classes, keys) to a log count and log odds, which are 0 without rows."""
    counts = counts.clip(min=0)
    sizes, totals = counts.sum(axis=1, keepdims=True), counts.sum(axis=2, keepdims=True) + 1
    prior = totals * (_SMOOTHING / totals.sum(axis=1, keepdims=True))
    ratios = np.log1p(counts / prior) - np.log1p(sizes / _SMOOTHING)
    # As if counted on all of the member's rows, so that training and prediction agree.
    sizes *= totals[-1].sum() / totals.sum(axis=1, keepdims=True)
    return np.concatenate([np.log1p(sizes) / 4, directions.T @ ratios], axis=1).swapaxes(1, 2)
