"""Target encoding: the classes' log odds at each value of a column, or of a pair of columns.

A *lookup* is one such column or pair, and a *key* is one of its values. The encoding of a training
row is cross-fitted, so that it never depends on that row's label.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sktop.data.categories import is_storable
from sktop.training.randomness import Use, stream
from sktop.training.task import Task
from sktop.typing import Floats, Indices, Mask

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


@dataclass(frozen=True)
class CrossFittedTables:
    """The encodings that training reads: for each member, one table without each fold.

    Attributes
    ----------
    tables : Tensor of shape (members * (folds + 1), keys + 1, features)
    fold : ndarray of shape (members, rows)
        The fold that a row's table leaves out; one past the last for a row not trained on.
    """

    tables: Tensor
    fold: NDArray[np.int8]

    def of(self, rows: Indices) -> tuple[Tensor, Tensor]:
        """Return the tables, and which one to read for each of the rows (members or 1, rows)."""
        members = np.arange(len(self.fold))[:, None]
        return self.tables, torch.from_numpy(members * (_N_FOLDS + 1) + self.fold[members, rows])


def choose_lookups(categories: list[int], numbers: list[int], n_classes: int) -> NDArray[np.int64]:
    """Return the two columns of each lookup. `categories` has the largest first."""
    pairs = combinations(categories[:_MAX_PAIRED_COLUMNS], 2) if n_classes == 2 else ()
    return np.array([*((j, j) for j in categories + numbers), *pairs], np.int64).reshape(-1, 2)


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


def fit_target_encoding(
    lookups: NDArray[np.int64],
    is_number: Mask,
    values: Mapping[int, Floats],
    rows: Indices,
    task: Task,
    n_members: int,
) -> tuple[dict[str, Any], CrossFittedTables]:
    """Return the arrays for the feature layer, and the tables that training reads.

    `values` has each column of the lookups, on the training rows `rows`.
    """
    data, n_classes = task.data, len(task.goal.classes)
    rng = stream(task.seed, Use.ENCODING, 1)
    directions, fold = _directions(n_classes, rng), _draw_folds(task, n_members, rng)
    n_features = directions.shape[1] + 1
    most_keys = min(_MAX_TABLE_VALUES // (n_features * len(lookups)), _MAX_COUNTS // n_classes)
    codes, weights = data.codes[rows].astype(np.intp), data.weights_of(rows)
    weights = None if weights is None else weights / weights.mean()
    folds = fold[:, rows].astype(np.intp)

    known, tables = [], []
    for (first, second), needs_test in zip(lookups, is_number, strict=True):
        left, right = torch.from_numpy(values[first]), torch.from_numpy(values[second])
        keys = keys_of(left, right, is_pair=torch.tensor(first != second)).numpy()
        distinct, position, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        # The encoding of a key with one or two rows would give away their labels.
        sizes *= is_storable(position, len(distinct), data.groups_of(rows))
        kept = np.sort(np.argsort(-sizes, kind="stable")[: min(most_keys, np.count_nonzero(sizes))])
        slot = np.full(len(distinct), len(kept))  # all other keys share the last
        slot[kept] = np.arange(len(kept))
        shape = (_N_FOLDS + 1, n_classes, len(kept) + 1)
        cell = codes * shape[2] + slot[position]
        table = np.zeros((n_members, _N_FOLDS + 1, max(len(kept), 1), n_features), np.float32)
        for member, of_row in enumerate(folds):
            in_training = of_row < _N_FOLDS
            if needs_test and not exact_value_matters(position[in_training], codes[in_training]):
                continue
            counts = np.bincount(of_row * (n_classes * shape[2]) + cell, weights, np.prod(shape))
            counts = counts.reshape(shape).astype(np.float32)
            counts[_N_FOLDS] = 0  # the member's validation rows
            table[member, :, : len(kept)] = _encode(counts.sum(axis=0) - counts, directions)[:, :-1]
        known.append(distinct[kept] if len(kept) else [_MISSING_KEY])  # `find` needs one key
        tables.append(table)

    whole = np.concatenate([*tables, np.zeros_like(tables[0][:, :, :1])], axis=2)
    arrays = {
        "target_bounds": np.cumsum([0, *map(len, known)]),
        "target_keys": np.concatenate(known),
        "target_tables": whole[:, _N_FOLDS],
    }
    return arrays, CrossFittedTables(torch.from_numpy(whole).flatten(0, 1), fold)


def _draw_folds(task: Task, n_members: int, rng: np.random.Generator) -> NDArray[np.int8]:
    """Return `CrossFittedTables.fold`. The rows of a group share a fold."""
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
