"""What a learner hands the training loop: the data, the hyperparameters and a batch loader."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from sktop.data.dataset import Data
from sktop.data.splits import Folds, Split
from sktop.goals.base import Goal
from sktop.typing import Floats, Indices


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
        return self.goal.training.class_counts(self.data, self.split.training)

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


# The indices (members, rows) of one batch, and the seed of its transform.
Job = tuple[Indices, int]


@dataclass(frozen=True)
class Hyperparameters:
    """The numbers of a fit, with every default filled in.

    Attributes
    ----------
    steps : int
        Steps in an epoch.
    check_every : int
        Steps between validations. The end of an epoch always has one.
    patience : int
        Steps without progress that end a stage.
    optimizer : dict
        The optimizer's arguments.
    validation_batch : int
        Rows that a member scores at once in validation.
    averaging : float
        The decay of the running average of the weights, which is what predicts; 0 for none.
    draws_globally : bool
        Whether the module draws from the global generators, which must then be seeded.
    horizon : float
        The steps over which the learner lowers the learning rate, if it does.
    small_error : float
        The validation error under which the patience is cut, since little is left to gain.
    """

    n_members: int
    batch_size: int
    steps: int
    max_epochs: int
    check_every: int
    patience: int
    optimizer: dict[str, Any]
    validation_batch: int
    averaging: float = 0.0
    draws_globally: bool = False
    horizon: float = math.inf
    small_error: float = 0.0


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
