"""A date's hour, weekday and day of the year."""

from collections.abc import Sequence
from typing import Self

from torch import Tensor

from sktop.learners.table.families.base import DerivedColumns, Inputs
from sktop.learners.table.sample import Sample

# The seconds in each cycle's unit, and the units in the cycle.
_CYCLES = {
    (3600.0, 24.0): "hour",
    (86_400.0, 7.0): "weekday",
    (86_400.0, 365.2425): "day of the year",
}


class Cycles(DerivedColumns):
    """Each date's place in its cycles. A cycle that the rows span only once is a mere trend."""

    key = "cycles"
    content = "numbers"
    units: Tensor
    lengths: Tensor

    @classmethod
    def learn(cls, sample: Sample) -> Self | None:
        found = [
            (column.position, unit, length)
            for column in sample.holding("times")
            for unit, length in _CYCLES
            if column.high - column.low > unit * length
        ]
        return cls.from_records(("columns", "units", "lengths"), found)

    def forward(self, batch: Inputs) -> Tensor:
        count = (batch.read(self.columns) / self.units).floor()
        return count - (count / self.lengths).floor() * self.lengths

    def names(self, inputs: Sequence[str]) -> list[str]:
        cycles = zip(self.columns, self.units.tolist(), self.lengths.tolist(), strict=True)
        return [f"{_CYCLES[unit, length]} of {inputs[j]}" for j, unit, length in cycles]
