"""What the loop trains on."""

from dataclasses import dataclass
from functools import cached_property

from sktop.data.dataset import Data, Floats
from sktop.data.rows import Indices
from sktop.data.splits import Folds, Split
from sktop.goals.base import Goal


@dataclass(frozen=True)
class Task:
    """The data, split and goal of a fit, with its members' folds and its seed."""

    data: Data
    split: Split
    goal: Goal
    folds: Folds
    seed: int

    @cached_property
    def class_counts(self) -> Floats:
        return self.goal.class_counts(self.data, self.split.training)

    @property
    def validation(self) -> Data:
        """The data that holds the validation rows."""
        return self.split.validation or self.data

    @property
    def validates(self) -> bool:
        return self.split.validation is not None or self.folds.fraction > 0

    def validation_rows(self, member: int) -> Indices:
        given = self.split.validation
        return self.folds.split(member)[1] if given is None else given.active
