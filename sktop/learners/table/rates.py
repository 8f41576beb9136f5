"""Counting the classes at each value of a large category, of a pair of them, or of a number."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sktop.data.dataset import Floats
from sktop.data.rows import Indices
from sktop.learners.table.lookups import keys_of
from sktop.learners.table.sample import Sample
from sktop.training.randomness import Use, stream
from sktop.training.task import Task

# A training row's rates are counted without the eighth of the rows in which it lies.
_PARTS = 8
_MOST_PAIRED = 8
# The values that one member's tables may hold, and the classes' counts of one lookup.
_TABLE_VALUES = 1_000_000
_MOST_COUNTS = 2_000_000
# The log odds of more classes than this are projected onto so many random directions.
_MOST_CHANNELS = 16
# Each value is given this many imagined rows, with the classes' overall shares.
_PRIOR_ROWS = 2.0
# Neighbouring values of a number must differ in their classes by so many standard errors.
_EXACT_EVIDENCE = 4.0


@dataclass(frozen=True)
class CrossFitted:
    """The rates that training reads, none of which has seen the label of the row that reads it.

    Attributes
    ----------
    tables : Tensor of shape (members * (parts + 1), keys + 1, channels)
    part : ndarray of shape (members, rows)
        The part that a row's table leaves out; one past the last for a row not trained on.
    """

    tables: Tensor
    part: NDArray[np.int8]

    def of(self, rows: Indices) -> tuple[Tensor, Tensor]:
        """Return the tables, and the one to read for rows (members or 1, rows)."""
        members = np.arange(len(self.part))[:, None]
        return self.tables, torch.from_numpy(members * (_PARTS + 1) + self.part[members, rows])


def choose_lookups(categories: list[int], numbers: list[int], task: Task) -> NDArray[np.int64]:
    """Return the two columns of each lookup. `categories` has the largest first."""
    pairs = combinations(categories[:_MOST_PAIRED], 2) if len(task.goal.classes) == 2 else ()
    return np.array([*((j, j) for j in categories + numbers), *pairs], np.int64).reshape(-1, 2)


def exact_value_matters(position: NDArray[np.intp], codes: NDArray[np.integer]) -> bool:
    """Return whether neighbouring values of a number differ in their classes beyond chance.

    Each second value is compared with the next by Pearson's statistic, so that a trend cancels.
    """
    n_pairs, n_classes = position.max(initial=0) // 2 + 1, int(codes.max(initial=0)) + 1
    if 2 * n_pairs * n_classes > _MOST_COUNTS:
        return False
    counts = np.bincount(position * n_classes + codes, minlength=2 * n_pairs * n_classes)
    counts = counts.reshape(n_pairs, 2, n_classes)
    counts = counts[counts.sum(axis=2).min(axis=1) > 0]
    total = counts.sum(axis=(1, 2))
    expected = counts.sum(axis=2, keepdims=True) * counts.sum(axis=1, keepdims=True)
    expected = expected / total[:, None, None]
    pearson = ((counts - expected) ** 2 / np.maximum(expected, 1e-12)).sum(axis=(1, 2))
    freedom = counts.any(axis=1).sum(axis=1) - 1
    # The cap keeps one sharp step, which bins can learn, from passing for many.
    excess = np.minimum(pearson * (1 - 1 / total), 5 * freedom) - freedom
    return bool(excess.sum() > _EXACT_EVIDENCE * np.sqrt(2 * freedom.sum()))


def count_rates(
    columns: NDArray[np.int64], is_number: NDArray[np.bool_], sample: Sample, task: Task
) -> tuple[dict[str, Any], CrossFitted]:
    """Return the lookups' arrays for the feature layer, and the rates that training reads."""
    data, n_members, n_classes = task.data, len(sample.members), len(task.goal.classes)
    rng = stream(task.seed, Use.ENCODING, 1)
    directions = _directions(n_classes, rng)
    n_channels = directions.shape[1] + 1
    groups = data.groups
    drawn = rng.integers(_PARTS, size=len(data.codes), dtype=np.int8)
    part = np.full((n_members, len(drawn)), _PARTS, dtype=np.int8)
    for member, own in enumerate(part):
        rows = task.folds.split(member)[0]
        own[rows] = drawn[rows if groups is None else groups[rows]]

    codes, weights = data.codes[sample.rows].astype(np.intp), data.weights_of(sample.rows)
    weights = None if weights is None else weights / weights.mean()
    most = max(min(_TABLE_VALUES // (n_channels * len(columns)), _MOST_COUNTS // n_classes), 1)
    known, tables = [], []
    for (first, second), tests in zip(columns, is_number, strict=True):
        one, other = (torch.from_numpy(sample.column(j)) for j in (first, second))
        keys = keys_of(one, other, torch.tensor(first != second)).numpy()
        distinct, position, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        kept = np.sort(np.argsort(-sizes, kind="stable")[:most])
        slot = np.full(len(distinct), len(kept))
        slot[kept] = np.arange(len(kept))
        shape = (_PARTS + 1, n_classes, len(kept) + 1)
        cell = codes * shape[2] + slot[position]
        table = np.zeros((n_members, _PARTS + 1, len(kept), n_channels), dtype=np.float32)
        for member, used in enumerate(sample.members):
            if tests and not exact_value_matters(position[used], codes[used]):
                continue
            cells = part[member, sample.rows].astype(np.intp) * (n_classes * shape[2]) + cell
            counts = np.bincount(cells, weights, np.prod(shape)).reshape(shape).astype(np.float32)
            counts[_PARTS] = 0  # the member's validation rows
            table[member] = _rates(counts.sum(axis=0) - counts, directions)[:, :-1]
        known.append(distinct[kept])
        tables.append(table)
    whole = np.concatenate([*tables, np.zeros_like(tables[0][:, :, :1])], axis=2)
    arrays = {
        "rate_columns": columns,
        "rate_bounds": np.cumsum([0, *map(len, known)]),
        "rate_keys": np.concatenate(known),
        "rate_tables": whole[:, _PARTS],
    }
    return arrays, CrossFitted(torch.from_numpy(whole).flatten(0, 1), part)


def _directions(n_classes: int, rng: np.random.Generator) -> Floats:
    """Return the map from the classes' log ratios to the channels."""
    if n_classes == 2:
        return np.array([[-1.0], [1.0]])
    return np.linalg.qr(rng.normal(size=(n_classes, min(n_classes, _MOST_CHANNELS))))[0]


def _rates(counts: NDArray[np.float32], directions: Floats) -> NDArray[np.float32]:
    """Map counts (parts, classes, keys) to a log count and log odds, which are 0 without rows."""
    counts = counts.clip(min=0)
    sizes, totals = counts.sum(axis=1, keepdims=True), counts.sum(axis=2, keepdims=True) + 1
    prior = totals * (_PRIOR_ROWS / totals.sum(axis=1, keepdims=True))
    ratios = np.log1p(counts / prior) - np.log1p(sizes / _PRIOR_ROWS)
    # As if counted on all of the member's rows, so that training and prediction agree.
    sizes *= totals[-1].sum() / totals.sum(axis=1, keepdims=True)
    return np.concatenate([np.log1p(sizes) / 4, directions.T @ ratios], axis=1).swapaxes(1, 2)
