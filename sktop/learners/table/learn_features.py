"""Choosing the built-in network's features from the training rows."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sktop.data.columns import TableEncoder
from sktop.data.rows import Rows
from sktop.learners.table.bins import Values
from sktop.learners.table.features import FeatureLayer, with_cycles
from sktop.learners.table.screening import Screening, screen
from sktop.learners.table.target_encoding import (
    CrossFittedTables,
    choose_lookups,
    exact_value_matters,
    fit_target_encoding,
)
from sktop.training.randomness import Use, stream
from sktop.training.task import Task
from sktop.typing import Array, Floats, Indices, Mask

# Bins are placed on a sample of the rows, and classes are counted on a larger one.
_SAMPLE_ROWS = 50_000
_COUNTED_ROWS = 500_000
_MAX_SAMPLE_VALUES = 10_000_000
_VALUES_AT_ONCE = 1 << 17
_SPARSE_ROWS_AT_ONCE = 10_000
# Wide tables get fewer bins a column, so that all together stay near this number. Past so many
# numbers, as in embeddings, each has one bin and one split, and keeps some of its scale.
_BIN_BUDGET = 512
MANY_NUMBERS = 128
# A column with more values than this may be target-encoded; its commonest are still one-hot.
_FEW_VALUES = 16
_MAX_ONE_HOT = 32
_MAX_ONE_HOT_ALONE = 255
# The hour, the weekday and the day of the year: seconds in a unit, and units in the cycle.
_CYCLES = ((3600, 24), (86_400, 7), (86_400, 365.2425))
# Columns of sparse input that are filled this often are encoded like those of a dense table.
_DENSE_SHARE = 0.9
_MAX_DENSE_COLUMNS = 256
# A column keeps the scale that it shares with the others, unless it is off by more than this.
_SCALE_SLACK = 4.0


@dataclass(frozen=True)
class TrainingTable:
    """The encoded rows of a fit. Columns are numbered with the dates' cycles in front."""

    rows: Rows
    encoder: TableEncoder
    task: Task
    n_members: int
    cycles: dict[str, Array]

    @property
    def n_cycles(self) -> int:
        return len(self.cycles["cycle_columns"])

    def is_category(self, columns: Indices) -> Mask:
        of_table = [names is not None for names in self.encoder.categories]
        return np.array([False] * self.n_cycles + of_table)[columns]

    @cached_property
    def dense_and_sparse(self) -> tuple[Indices, dict[str, Array]]:
        """The columns to treat as dense, and the arrays that describe the sparse ones."""
        if self.rows.is_sparse:
            return _sparse_columns(self.rows, self.task.split.training)
        texts = [self.n_cycles + j for j in self.encoder.words]
        dense = np.delete(np.arange(self.n_cycles + self.rows.shape[1]), texts)
        return dense, _word_arrays(self.rows, self.task.split.training) if texts else {}

    @cached_property
    def screening(self) -> Screening:
        """Which of the table's columns each member may read."""
        dense = self.dense_and_sparse[0]
        numbers = dense[~self.is_category(dense)] - self.n_cycles
        numbers = np.setdiff1d(numbers[numbers >= 0], self.encoder.dates)
        sample = self.sample(_SAMPLE_ROWS, n_columns=1)
        return screen(self.rows, numbers, sample, self.task.data.codes[sample], self.masks(sample))

    def sample(self, most_rows: int, n_columns: int) -> Indices:
        """Return random training rows, sorted."""
        training, affordable = self.task.split.training, _MAX_SAMPLE_VALUES // max(n_columns, 1)
        size = min(len(training), most_rows, max(1000, affordable))
        return np.sort(stream(self.task.seed, Use.ENCODING).choice(training, size, replace=False))

    def masks(self, sample: Indices) -> Mask:
        """Return which rows each member trains on, and so may learn from the labels of."""
        folds = self.task.folds
        return np.array([np.isin(sample, folds.split(m)[0]) for m in range(self.n_members)])

    def values(self, sample: Indices, columns: Indices) -> Floats:
        """Return a dense array of shape (columns, rows)."""
        values, done = np.empty((len(columns), len(sample))), 0
        for block in self.blocks(sample, columns):
            values[:, done : done + len(block)] = block.T
            done += len(block)
        return values

    def blocks(self, indices: Indices, columns: Indices) -> Iterator[Floats]:
        """Yield some columns of some rows, in dense blocks of bounded size."""
        rows, cycles = self.rows, [torch.tensor(array) for array in self.cycles.values()]
        size = max(_VALUES_AT_ONCE // max(len(columns) if rows.is_sparse else rows.shape[1], 1), 16)
        for start in range(0, len(indices) if len(columns) else 0, size):
            block = rows.take(indices[start : start + size])
            if rows.is_sparse:
                yield block[:, columns].toarray().astype(np.float64)
            else:
                x = torch.from_numpy(block.astype(np.float64, copy=False))
                yield with_cycles(x, *cycles).numpy()[:, columns]


def learn_cycles(rows: Rows, dates: list[int], training: Indices) -> dict[str, Array]:
    """Return the arrays of the dates' cycles. One that the rows span only once is a mere trend."""
    cycles = []
    for column in dates:
        seconds = rows.data[training, column]
        span = np.fmax.reduce(seconds) - np.fmin.reduce(seconds)
        cycles += [(column, unit, length) for unit, length in _CYCLES if span > unit * length]
    columns, units, lengths = np.reshape(cycles, (-1, 3)).T
    return _named("cycle", "columns units lengths", [columns.astype(np.int64), units, lengths])


def learn_features(
    table: TrainingTable, *, n_bins: int, supervised_bins: bool, target_encoding: bool
) -> dict[str, Any]:
    """Return the arrays of a `FeatureLayer`, except the target encoding's tables.

    Constant columns, and those that no member's screening keeps, get no feature.
    """
    columns, sparse_arrays = table.dense_and_sparse
    columns = columns[np.r_[[True] * table.n_cycles, table.screening.kept.any(axis=0)][columns] > 0]
    sample = table.sample(_SAMPLE_ROWS, len(columns))
    sampled, masks = table.values(sample, columns), table.masks(sample)
    codes, is_category = table.task.data.codes[sample], table.is_category(columns)
    lows, highs, has_gaps = _extremes(table, columns)
    is_many_valued: Any = ((lows < sampled.T) & (highs > sampled.T)).any(axis=0)
    n_numbers = int(np.count_nonzero(is_many_valued & ~is_category))
    may_split = supervised_bins and n_bins >= 4
    n_bins = 1 if n_numbers > MANY_NUMBERS else min(_BIN_BUDGET // max(n_numbers, 1), n_bins)
    n_splits = max(n_bins // 2 - 1, 1) if may_split else 0

    found: dict[str, list[Any]] = defaultdict(list)
    for j, column in enumerate(columns.tolist()):
        is_present = ~np.isnan(sampled[j])
        present = sampled[j, is_present]
        if has_gaps[j] and highs[j] >= lows[j]:
            found["one-hot"].append((column, np.nan, 1 - is_present.mean()))
        if is_category[j]:
            most = _MAX_ONE_HOT if target_encoding else _MAX_ONE_HOT_ALONE
            found["one-hot"] += _one_hot(column, present, len(sample), most)
            found["categories"].append((len(np.unique(present)), column))
            continue
        if not highs[j] > lows[j]:
            continue
        ends = np.array([lows[j], highs[j]])
        values = Values.of(present if is_many_valued[j] else ends)
        if len(values.distinct) <= 2:
            edges = (values if len(values.distinct) == 2 else Values.of(ends)).distinct
            found["two-valued"] += _bins(column, edges, present)
            continue

        is_split = n_splits > 0 and len(values.distinct) > n_bins + 1
        found["bins"] += _bins(column, values.edges(max(n_bins // (1 + is_split), 1)), present)
        found["smooth"].append((column, *values.centre_and_scale()))
        labels, members = codes[is_present], masks[:, is_present]
        if is_split:
            found["splits"] += _splits(
                column, values, values.best_splits(labels, members, n_splits)
            )
        repeats = _FEW_VALUES < len(values.distinct) <= len(present) / 3
        # The dates to come are new ones, so nothing is to be had from their exact values.
        if target_encoding and repeats and column - table.n_cycles not in table.encoder.dates:
            tests = (exact_value_matters(values.position[mask], labels[mask]) for mask in members)
            found["exact"] += [column] if any(tests) else []

    smooth = np.reshape(found["smooth"], (-1, 3)).T
    if n_numbers > MANY_NUMBERS and smooth.size:
        smooth[2] *= (2 * np.sqrt(np.median(smooth[2]) / smooth[2])).clip(1, _SCALE_SLACK)
    by_size = sorted(found["categories"], key=lambda pair: -pair[0])
    large = [column for size, column in by_size if target_encoding and size > _FEW_VALUES]
    bins, one_hot = found["bins"] + found["two-valued"], found["one-hot"]
    splits = np.reshape([arrays for _, arrays in found["splits"]], (-1, 3, table.n_members, 1))
    return {
        **table.cycles,
        "split_columns": [column for column, _ in found["splits"]],
        **_named(
            "split", "lows widths centres", splits.transpose(1, 2, 3, 0) if splits.size else ()
        ),
        **_named("bin", "columns lows widths", np.transpose(bins)),
        **_named("onehot", "columns codes", np.transpose(one_hot)),
        "centres": [feature[-1] for feature in bins + one_hot],
        "target_columns": choose_lookups(large, found["exact"], len(table.task.goal.classes)),
        **_named("smooth", "columns centres scales", smooth),
        **sparse_arrays,
    }


def build_layer(
    arrays: dict[str, Any], table: TrainingTable
) -> tuple[FeatureLayer, CrossFittedTables | None]:
    """Return the layer, target-encoded on this fit's rows, and the tables that training reads."""
    lookups = arrays["target_columns"]
    if not len(lookups):
        return FeatureLayer(arrays), None
    columns = np.unique(lookups)
    sample = table.sample(_COUNTED_ROWS, len(columns))
    values = dict(zip(columns, table.values(sample, columns), strict=True))
    counted, cross_fitted = fit_target_encoding(
        lookups, ~table.is_category(lookups[:, 0]), values, sample, table.task, table.n_members
    )
    return FeatureLayer({**arrays, **counted}), cross_fitted


def _named(prefix: str, names: str, arrays: Any) -> dict[str, Any]:
    return {f"{prefix}_{name}": x for name, x in zip(names.split(), arrays, strict=False)}


def _one_hot(column: int, present: Floats, n_rows: int, most: int) -> list[tuple[float, ...]]:
    """Return the column, the code and the share of each of the commonest categories."""
    codes, counts = np.unique(present, return_counts=True)
    commonest = np.sort(np.argsort(-counts, kind="stable")[:most])
    return [(column, codes[i], counts[i] / n_rows) for i in commonest if counts[i] < n_rows]


def _bins(column: int, edges: Floats, present: Floats) -> list[tuple[float, ...]]:
    """Return the column, the lower edge, the width and the mean feature of each bin."""
    return [
        (column, low, width, np.clip(present - low, 0, width).sum() / max(len(present), 1) / width)
        for low, width in zip(edges, np.diff(edges), strict=False)
    ]


def _splits(column: int, values: Values, positions: NDArray[np.intp]) -> list[tuple[int, Floats]]:
    """Return each split's column, with its lower edge, width and mean feature (3, members)."""
    share_above = 1 - np.cumsum(np.bincount(values.position)) / len(values.position)
    lows = values.distinct[positions - 1]
    arrays = np.stack([lows, values.distinct[positions] - lows, share_above[positions - 1]], axis=1)
    # A member with fewer splits than the others gets one that no value passes.
    arrays = np.where(positions[:, None] > 0, arrays, [[np.inf], [1.0], [0.0]])
    return [(column, split) for split in arrays]


def _extremes(table: TrainingTable, columns: Indices) -> tuple[Floats, Floats, Any]:
    """Return each column's ends, and whether it has gaps. A sample would miss rare values."""
    lows, highs = np.full(len(columns), np.inf), np.full(len(columns), -np.inf)
    has_gaps = np.zeros(len(columns), dtype=bool)
    for block in table.blocks(table.task.split.training, columns):
        lows, highs = np.fmin(lows, np.fmin.reduce(block)), np.fmax(highs, np.fmax.reduce(block))
        has_gaps |= np.isnan(block).any(axis=0)
    return lows, highs, has_gaps


def _word_arrays(rows: Rows, training: Indices) -> dict[str, Array]:
    """Return the arrays that describe the words of free text, which share one scale."""
    weights, n_words = rows.sparse[training].data, rows.sparse.shape[1]
    return {
        "sparse_columns": rows.shape[1] + np.arange(n_words),
        "sparse_scales": np.full(n_words, np.exp(np.log(weights).mean())),
        "sparse_gain": np.array([max(len(weights) / len(training), 1.0) ** -0.5]),
    }


def _sparse_columns(rows: Rows, training: Indices) -> tuple[Indices, dict[str, Array]]:
    """Return the columns to treat as dense, and the arrays that describe the other used ones."""
    n_columns = rows.shape[1]
    counts, log_sums = np.zeros(n_columns), np.zeros(n_columns)
    for start in range(0, len(training), _SPARSE_ROWS_AT_ONCE):
        block = rows.take(training[start : start + _SPARSE_ROWS_AT_ONCE])
        block.sum_duplicates()
        sizes = np.abs(block.data.astype(np.float64))
        filled = sizes > 0
        counts += np.bincount(block.indices[filled], minlength=n_columns)
        log_sums += np.bincount(block.indices[filled], np.log(sizes[filled]), minlength=n_columns)
    dense = np.flatnonzero(counts >= _DENSE_SHARE * len(training))
    dense = np.sort(dense[np.argsort(-counts[dense], kind="stable")[:_MAX_DENSE_COLUMNS]])
    others = np.setdiff1d(np.flatnonzero(counts), dense)
    # Geometric means of the filled cells, of each column and of all.
    scales = np.exp(log_sums[others] / counts[others])
    common = np.exp(log_sums[others].sum() / max(counts[others].sum(), 1))
    filled_in_a_row = max(counts[others].sum() / len(training), 1.0)
    return dense, {
        "sparse_columns": others,
        "sparse_scales": np.clip(common, scales / _SCALE_SLACK, scales * _SCALE_SLACK),
        "sparse_gain": np.array([filled_in_a_row**-0.5]),
    }
