"""Numbers as they are, on a robust scale, and vectors on a scale that their values share."""

from collections.abc import Sequence
from itertools import groupby
from typing import ClassVar, Self

import numpy as np
from torch import Tensor

from sktop.learners.table.families.base import Family, Form, Inputs
from sktop.learners.table.sample import MANY_NUMBERS, Sample

# A smooth value bends towards this many times its scale.
_LIMIT = 3.0
# A column keeps the scale that it shares with many others, unless it is off by more than this.
SCALE_SLACK = 4.0
_VECTOR_SCALE = 0.5  # in standard deviations


class Smooth(Family):
    """``z / sqrt(1 + (z / 3)²)``, for ``z = (x - median) / interquartile range``."""

    key = "smooth"
    form: ClassVar[Form] = "smooth"
    centres: Tensor
    scales: Tensor

    @classmethod
    def learn(cls, sample: Sample) -> Self | None:
        if not sample.numbers:
            return None
        centres, scales = np.transpose([x.values.centre_and_scale() for x in sample.numbers])
        if len(scales) > MANY_NUMBERS:
            scales *= (2 * np.sqrt(np.median(scales) / scales)).clip(1, SCALE_SLACK)
        return cls(columns=[x.position for x in sample.numbers], centres=centres, scales=scales)

    def forward(self, batch: Inputs) -> Tensor:
        z = batch.read(self.columns).to(self.centres.dtype).sub_(self.centres)
        z = z.div_(self.scales).clamp_(-1e6, 1e6).to(batch.dtype).nan_to_num_(0.0)
        return z / (1 + (z / _LIMIT).square()).sqrt()

    def names(self, inputs: Sequence[str]) -> list[str]:
        return [inputs[j] for j in self.columns]


class VectorValues(Smooth):
    """The same for the values of a vector, whose distances one common scale preserves."""

    key = "vectors"
    form = "vectors"

    @classmethod
    def learn(cls, sample: Sample) -> Self | None:
        found = []
        varying = (x for x in sample.holding("vectors") if x.low < x.high and len(x.present))
        for _, group in groupby(varying, lambda column: column.source):
            values = list(group)
            scale = _VECTOR_SCALE * np.sqrt(np.mean([x.present.var() for x in values])) or 1.0
            found += [(x.position, x.present.mean(), scale) for x in values]
        return cls.from_records(("columns", "centres", "scales"), found)
