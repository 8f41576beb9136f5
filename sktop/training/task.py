"""What a fit is to learn from, and how its rows are loaded."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from sktop.data.dataset import Data
from sktop.data.rows import Rows
from sktop.data.splits import Folds, Split
from sktop.goals.base import Goal
from sktop.typing import Array, Floats, Indices


@dataclass(frozen=True)
class Task:
    """The data, split and goal of a fit, with its members' folds and its seed."""

    data: Data
    split: Split
    goal: Goal
    folds: Folds
    seed: int

    @property
    def rows(self) -> Rows:
        """The data's rows, checked and encoded."""
        assert self.data.encoded is not None
        return self.data.encoded

    @cached_property
    def targets(self) -> Array:
        """The labels of all rows, as losses take them."""
        return self.goal.training.targets(self.data.codes)

    @cached_property
    def class_counts(self) -> Floats:
        return self.goal.training.class_counts(self.data, self.split.training)

    @property
    def validation(self) -> Data:
        """The data that holds the validation rows."""
        return self.split.validation or self.data

    @property
    def encoded_validation(self) -> Rows:
        """All rows of that data, checked and encoded."""
        assert self.validation.encoded is not None
        return self.validation.encoded

    @property
    def validates(self) -> bool:
        return self.split.validation is not None or self.folds.fraction > 0

    def validation_rows(self, member: int) -> Indices:
        given = self.split.validation
        return self.folds.split(member)[1] if given is None else given.active


# The indices (members, rows) of one batch, and the seed of its transform.
Job = tuple[Indices, int]


class Loader(Protocol):
    """Turns row indices into a module's input."""

    def prefetch(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Any]]:
        """Yield each job with what was loaded ahead for it, or None."""

    def load(self, job: Job, ahead: Any, replayed: Indices | None = None) -> Any:
        """Return the input of a job's rows, followed by the replayed ones."""


def with_replayed(indices: Indices, replayed: Indices | None) -> Indices:
    return indices if replayed is None else np.concatenate([indices, replayed], axis=1)


def chunks(indices: Indices, size: int) -> Iterator[Job]:
    """Cut indices of shape (members, rows) into jobs of at most `size` rows."""
    return ((indices[:, i : i + size], i) for i in range(0, indices.shape[1], size))
