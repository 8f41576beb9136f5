"""What a learner hands the loop: the numbers of a fit, and the means to feed its module."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from sktop.data.rows import Indices

# The indices (members, rows) of one batch, and the seed of its transform.
Job = tuple[Indices, int]


@dataclass(frozen=True)
class Recipe:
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


class Feed(Protocol):
    """Turns row indices into a module's input."""

    def prefetch(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Any]]:
        """Yield each job with what was loaded ahead for it, or None."""

    def load(self, job: Job, ahead: Any, carried: Indices | None = None) -> Any:
        """Return the input of a job's rows, followed by the carried ones."""


def with_carried(indices: Indices, carried: Indices | None) -> Indices:
    return indices if carried is None else np.concatenate([indices, carried], axis=1)


def chunks(indices: Indices, size: int) -> Iterator[Job]:
    """Cut indices of shape (members, rows) into jobs of at most `size` rows."""
    return ((indices[:, i : i + size], i) for i in range(0, indices.shape[1], size))
