"""Bins of numbers: a feature that rises from 0 to 1 across each, less its mean."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from torch import Tensor

from sktop.learners.table.families.base import Family, Form, Inputs
from sktop.learners.table.sample import Sample, SampledColumn
from sktop.typing import Floats, Indices

_FEWEST_BINS_TO_SPLIT = 4


class QuantileBins(Family):
    """The piecewise-linear encoding (Gorishniy and others, 2022), over bins of equal counts."""

    key = "quantile_bins"
    form: ClassVar[Form] = "bins"
    lows: Tensor
    widths: Tensor
    centres: Tensor

    @classmethod
    def learn(cls, sample: Sample) -> Self | None:
        def edges(column: SampledColumn) -> Floats:
            is_split = _n_splits(sample, column) > 0
            return column.values.edges(max(sample.n_bins // 2, 1) if is_split else sample.n_bins)

        return cls._between([(column, edges(column)) for column in sample.numbers])

    @classmethod
    def _between(cls, edges_by_column: list[tuple[SampledColumn, Floats]]) -> Self | None:
        bins = [
            (column.position, low, width, _mean_rise(column.present, low, width))
            for column, edges in edges_by_column
            for low, width in zip(edges, np.diff(edges), strict=False)
        ]
        return cls.from_records(("columns", "lows", "widths", "centres"), bins)

    def forward(self, batch: Inputs) -> Tensor:
        values = batch.read(self.columns).to(self.lows.dtype)
        rises = (values - self.lows).div_(self.widths).to(batch.dtype).clamp_(0, 1)
        return rises.sub_(self.centres.to(batch.dtype)).nan_to_num_(0.0)

    def names(self, inputs: Sequence[str]) -> list[str]:
        return [f"a bin of {inputs[j]}" for j in self.columns]

    def groups(self) -> Indices:
        return self.columns.numpy()


class TwoValued(QuantileBins):
    """A number with only two values has one bin between them, and no other form."""

    key = "two_valued"
    form = "common"

    @classmethod
    def learn(cls, sample: Sample) -> Self | None:
        return cls._between([(x, x.values.distinct) for x in sample.columns if x.n_levels == 2])


class SupervisedBins(QuantileBins):
    """A step at each split of a decision tree on one number. Each member has its own splits."""

    key = "supervised_bins"

    @classmethod
    def learn(cls, sample: Sample) -> Self | None:
        columns, splits = [], []
        for column in sample.numbers:
            if n_splits := _n_splits(sample, column):
                codes, members = (
                    sample.codes[column.is_present],
                    sample.members[:, column.is_present],
                )
                positions = column.values.best_splits(codes, members, n_splits)
                columns += [column.position] * len(positions)
                splits.append(_steps(column, positions.T))
        if not columns:
            return None
        lows, widths, centres = np.concatenate(splits, axis=2)[:, :, None]
        return cls(columns=columns, lows=lows, widths=widths, centres=centres)

    @property
    def n_members(self) -> int:
        return len(self.lows)


def _mean_rise(values: Floats, low: float, width: float) -> float:
    return np.clip(values - low, 0, width).sum() / max(len(values), 1) / width


def _n_splits(sample: Sample, column: SampledColumn) -> int:
    """A number with more values than bins gives half of its bins to supervised splits."""
    may_split = sample.supervised_bins and sample.most_bins >= _FEWEST_BINS_TO_SPLIT
    return (
        max(sample.n_bins // 2 - 1, 1) if may_split and column.n_levels > sample.n_bins + 1 else 0
    )


def _steps(column: SampledColumn, positions: Indices) -> Floats:
    """Return the lower edge, width and mean feature of each split, as (3, members, splits)."""
    values = column.values
    share_above = 1 - np.cumsum(np.bincount(values.position)) / len(values.position)
    lows = values.distinct[positions - 1]
    steps = np.stack([lows, values.distinct[positions] - lows, share_above[positions - 1]])
    # A member with fewer splits than the others gets one that no value passes.
    return np.where(positions > 0, steps, np.reshape([np.inf, 1.0, 0.0], (3, 1, 1)))
