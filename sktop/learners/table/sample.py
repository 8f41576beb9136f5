"""The sample of training rows from which the built-in network's features are learnt."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sktop.data.rows import Rows
from sktop.learners.table.values import Values
from sktop.training.randomness import Use, stream
from sktop.training.task import Task
from sktop.typing import Floats, Indices, Mask

# Wide tables get fewer bins a column, so that all together stay near this number. Past so many
# numbers, as in embeddings, each has one bin and one split, and keeps some of its scale.
_BIN_BUDGET = 512
MANY_NUMBERS = 128
_MAX_SAMPLE_VALUES = 10_000_000
_VALUES_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class SampledColumn:
    """One input of the feature layer, on the sampled rows.

    Attributes
    ----------
    position : int
        Its place among the layer's inputs.
    content : str
        "numbers", "codes", "times" or "vectors", as the encoder has it; or "pairs".
    sampled : ndarray
        Its values, with NaN where one is missing.
    low, high, has_gaps : float, float, bool
        Its ends, and whether it lacks a value, in all training rows. A sample misses rare values.
    source : int or None
        The column of X that it comes from, unless it is derived.
    """

    position: int
    content: str
    sampled: Floats
    low: float
    high: float
    has_gaps: bool
    source: int | None = None

    @cached_property
    def is_present(self) -> Mask:
        return ~np.isnan(self.sampled)

    @cached_property
    def present(self) -> Floats:
        return self.sampled[self.is_present] if self.has_gaps else self.sampled

    @cached_property
    def values(self) -> Values:
        """Its distinct values, which are its two ends if the sample shows fewer than two."""
        is_inside = (self.low < self.present) & (self.present < self.high)
        if is_inside.any() and len((values := Values.of(self.present)).distinct) > 1:
            return values
        return Values.of(np.array([self.low, self.high]))

    @property
    def n_levels(self) -> int:
        """How many distinct values it has as a number. Categories and vectors have none."""
        is_number = self.content not in ("codes", "vectors") and self.low < self.high
        return len(self.values.distinct) if is_number else 0


@dataclass(frozen=True)
class Sample:
    """Random training rows, and the user's settings of the features.

    Attributes
    ----------
    rows : ndarray of int
        The sampled rows of the fit's data.
    members : ndarray of bool, of shape (members, rows)
        The rows that each member trains on, and so may learn from the labels of.
    """

    task: Task
    rows: Indices
    members: Mask
    columns: list[SampledColumn]
    most_bins: int
    supervised_bins: bool
    target_encoding: bool

    @cached_property
    def codes(self) -> Indices:
        """Each row's class."""
        return self.task.data.codes[self.rows]

    @cached_property
    def numbers(self) -> list[SampledColumn]:
        """The columns of numbers or times that have more than two values."""
        return [column for column in self.columns if column.n_levels > 2]

    @property
    def n_bins(self) -> int:
        """The bins that each number can be given."""
        if len(self.numbers) > MANY_NUMBERS:
            return 1
        return min(_BIN_BUDGET // max(len(self.numbers), 1), self.most_bins)

    def holding(self, content: str) -> list[SampledColumn]:
        return [column for column in self.columns if column.content == content]

    def with_columns(self, content: str, values: Floats) -> Self:
        """Return the sample with further columns, given as an array of shape (rows, columns)."""
        added = [
            SampledColumn(
                position, content, x, np.fmin.reduce(x), np.fmax.reduce(x), np.isnan(x).any()
            )
            for position, x in enumerate(np.ascontiguousarray(values.T), len(self.columns))
        ]
        return replace(self, columns=self.columns + added)


def draw_rows(task: Task, most_rows: int, n_columns: int) -> Indices:
    """Return random training rows, sorted."""
    training, affordable = task.split.training, _MAX_SAMPLE_VALUES // max(n_columns, 1)
    size = min(len(training), most_rows, max(1000, affordable))
    return np.sort(stream(task.seed, Use.ENCODING).choice(training, size, replace=False))


def training_masks(task: Task, rows: Indices, n_members: int) -> Mask:
    """Return which of some training rows each member trains on."""
    return np.array([~np.isin(rows, task.folds.split(member)[1]) for member in range(n_members)])


def dense_blocks(rows: Rows, indices: Indices, columns: Indices) -> Iterator[Floats]:
    """Yield some columns of some rows, in dense blocks of bounded size."""
    width = len(columns) + rows.data.nnz // len(rows) if rows.is_sparse else rows.shape[1]
    size = max(_VALUES_AT_ONCE // max(width, 1), 16)
    for start in range(0, len(indices), size):
        block = rows.take(indices[start : start + size])[:, columns]
        yield (block.toarray() if rows.is_sparse else block).astype(np.float64, copy=False)
