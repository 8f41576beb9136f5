"""One-hot categories, and missing indicators."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from torch import Tensor

from sktop.learners.table.families.base import Family, Inputs, take_columns
from sktop.learners.table.sample import Sample

_MOST_VALUES = 32
_MOST_VALUES_WITHOUT_TARGET_ENCODING = 255
# Stands for NaN in a comparison. It is exact in float32, and no column will hold it.
_MISSING_CODE = -(2.0**100)


class OneHot(Family):
    """Whether a column holds one of its commonest categories, or is missing, whose code is NaN."""

    key = "one_hot"
    codes: Tensor
    centres: Tensor

    @classmethod
    def learn(cls, sample: Sample) -> Self | None:
        most = _MOST_VALUES if sample.target_encoding else _MOST_VALUES_WITHOUT_TARGET_ENCODING
        found = []
        for column in sample.columns:
            if column.has_gaps and column.low <= column.high and column.content != "vectors":
                found.append((column.position, np.nan, 1 - column.is_present.mean()))
            if column.content == "codes":
                codes, counts = np.unique(column.present, return_counts=True)
                shares = counts / len(sample.rows)
                commonest = np.sort(np.argsort(-counts, kind="stable")[:most])
                found += [
                    (column.position, codes[i], shares[i]) for i in commonest if shares[i] < 1
                ]
        return cls.from_records(("columns", "codes", "centres"), found)

    def forward(self, batch: Inputs) -> Tensor:
        values = batch.values.masked_fill(batch.values.isnan(), _MISSING_CODE)
        is_hot = take_columns(values, self.columns) == self.codes.nan_to_num(_MISSING_CODE)
        return is_hot.to(batch.dtype).sub_(self.centres.to(batch.dtype))

    def names(self, inputs: Sequence[str]) -> list[str]:
        return [
            f"{inputs[j]} is missing" if code.isnan() else f"{inputs[j]} is category {code:.0f}"
            for j, code in zip(self.columns, self.codes, strict=True)
        ]
