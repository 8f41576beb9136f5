"""Features of two columns, as analysts make them: ratios, differences and products.

The second operand is another number, or the first number's mean in the row's category.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sktop.learners.table.families.base import DerivedColumns, Inputs
from sktop.learners.table.pair_search import (
    DIFFERENCE,
    PRODUCT,
    RATIO,
    category_means,
    choose_pairs,
)
from sktop.learners.table.sample import MANY_NUMBERS, Sample
from sktop.typing import Mask

_SIGNS = {RATIO: "/", DIFFERENCE: "-", PRODUCT: "*"}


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
        by_member = [choose_pairs(sample, member) for member in range(len(sample.members))]
        if not (pairs := sorted(set().union(*by_member))):
            return None
        uses_mean = [sample.columns[pair.second].content == "codes" for pair in pairs]
        tables = [
            category_means(sample, sample.columns[pair.first], sample.columns[pair.second])
            if uses
            else np.zeros(1)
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

    def forward(self, batch: Inputs) -> Tensor:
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
            f"{inputs[first]} {_SIGNS[int(operation)]} {'its mean by ' * uses_mean}{inputs[second]}"
            for (first, second), operation, uses_mean in pairs
        ]

    def chosen_by(self, n_members: int) -> Mask:
        return self.members.numpy() > 0
