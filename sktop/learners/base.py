"""What every learner, and every model that one makes, must answer. Free of torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Self

from numpy.typing import NDArray

from sktop.data.dataset import Data, Floats, Scored
from sktop.data.rows import Indices
from sktop.data.splits import Split
from sktop.goals.base import Goal

# From a batch's scores, of shape (rows, outputs), to what is kept of them.
Finish = Callable[[Floats], NDArray[Any]]


class Model(ABC):
    """What a fit has learnt. Scoring changes no state, so threads may share a model."""

    @abstractmethod
    def scores(self, X: Any, finish: Finish) -> NDArray[Any]:
        """Return ``finish(scores)`` for the rows of X."""

    def exact_near(self, cuts: list[float]) -> Self:
        """Return a model that may round its scores, if they keep their side of these thresholds."""
        return self

    @abstractmethod
    def attributes(self) -> dict[str, Any]:
        """Return the estimator's public attributes."""

    @abstractmethod
    def edited(self, attributes: Mapping[str, Any]) -> Self:
        """Return the model as the estimator's attributes now have it: users may change them."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Return the model's part of the saved format."""


class Learner(ABC):
    """Makes one model. Its methods are called in their order here."""

    @abstractmethod
    def split(self, data: Data, validation: Data | None, goal: Goal) -> Split:
        """Return the goal's split under this learner's seed, or one that the user has chosen."""

    @abstractmethod
    def fit(self, data: Data, split: Split, goal: Goal) -> Model:
        """Learn from the training rows."""

    def out_of_fold(self) -> Scored | None:
        """Return each member's scores of rows that it was not trained on, if it has any."""
        return None

    @abstractmethod
    def score(self, data: Data, rows: Indices) -> Scored:
        """Return the model's scores of some rows of this fit's data, or of its validation data."""
