"""What every goal, and every rule that a goal calibrates, must answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from sktop.data.checks import warn
from sktop.data.dataset import Data, Floats, Scored
from sktop.data.rows import Indices
from sktop.data.splits import Split
from sktop.metrics.scorers import Scorer
from sktop.thresholds import Target

# From a rule and a batch's scores to what is asked of them.
Question = Callable[[Any, Floats], NDArray[Any]]


@dataclass(frozen=True)
class Evidence:
    """What a fit can tell a goal of the model. Rows are scored only if the goal asks for them.

    Attributes
    ----------
    score : callable
        From a `Data` of this fit, and some of its rows, to the model's scores of them.
    out_of_fold : callable
        Gives each member's scores of its validation rows, or None if there are no such rows.
    """

    data: Data
    split: Split
    score: Callable[[Data, Indices], Scored]
    out_of_fold: Callable[[], Scored | None]

    def validated(self) -> Scored | None:
        """Return each validation row once, scored by a model that was not trained on it."""
        if (given := self.split.validation) is not None:
            return self.score(given, given.active)
        if (found := self.out_of_fold()) is None:
            return None
        rows, first = np.unique(found.rows, return_index=True)
        return self.data.scored(rows, found.scores[first])

    def unseen(self, target: Target) -> Scored:
        """Return the rows that are to keep a promise: held-out ones, or all, out of fold."""
        split = self.split
        if split.cross_fit and (rows := self.validated()) is not None:
            return rows
        if not len(split.calibration):
            warn(
                "No row could be held out, so the threshold is set on training rows and "
                f"{target} may be missed by far. It needs at least {target.min_rows:,} "
                "held-out rows. Add data."
            )
        return self.score(
            split.source, split.calibration if len(split.calibration) else split.training
        )


class Rule(ABC):
    """Turns a model's scores, of shape (rows, outputs), into decisions."""

    goal: "Goal"

    @abstractmethod
    def decide(self, scores: Floats) -> Floats:
        """Return what ``decision_function`` gives."""

    def answer(self, X: Any, scores: Callable[..., Any], question: Question) -> NDArray[Any]:
        """Return ``question(rule, scores)`` for the rows of X, given a model's ``scores``."""
        return scores(X, lambda batch: question(self, batch))

    def choose(self, scores: Floats) -> NDArray[np.intp]:
        """Return the index of each row's predicted class."""
        values = self.decide(scores)
        return (values > 0).astype(np.intp) if values.ndim == 1 else values.argmax(axis=1)

    def cuts(self) -> list[float]:
        """Return all thresholds, if nothing else decides a row's class."""
        return [] if (cut := self.cut()) is None else [cut]

    def cut(self) -> float | None:
        """Return the threshold that an exported module applies, if there is one."""
        return None

    @abstractmethod
    def attributes(self) -> dict[str, Any]:
        """Return the estimator's public attributes."""

    @abstractmethod
    def edited(self, attributes: Mapping[str, Any]) -> Self:
        """Return the rule as the estimator's attributes now have it: users may change them."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Return the rule's part of the saved format, as plain values."""


@dataclass(frozen=True, eq=False)
class Goal(ABC):
    """A measure of success, for one set of classes. `positive` is 0 if no class stands out."""

    classes: NDArray[Any]
    positive: int
    # Settings that every objective takes under this goal, with their defaults.
    common_settings: ClassVar[dict[str, Any]]

    @property
    def n_outputs(self) -> int:
        """The number of scores that a model gives each row."""
        return len(self.classes)

    @property
    def promise(self) -> Target | None:
        """The rate that the rule must keep on new rows, if there is one."""
        return None

    @property
    def needs_validation(self) -> bool:
        """Whether the rule cannot be calibrated without validation rows."""
        return False

    @property
    def flagged(self) -> int | None:
        """The class that is scored against the rest, if there is one."""
        return None

    # Splitting

    def is_scarce(self, data: Data) -> bool:
        """Return whether holding rows out would keep the promise only roughly, or dearly."""
        return False

    @abstractmethod
    def split(self, data: Data, validation: Data | None, rng: np.random.Generator) -> Split:
        """Choose the rows that are kept from training, to calibrate the rule."""

    def check_held_out(self, data: Data, rows: Indices) -> None:  # noqa: B027
        """Raise, before any training, if rows that the user chose cannot calibrate the rule."""

    @abstractmethod
    def can_validate(self, divisible: NDArray[np.bool_]) -> bool:
        """Return whether validation makes sense, given which classes can spare a row for it."""

    @abstractmethod
    def needs_every_class(self, fold_counts: NDArray[Any]) -> bool:
        """Return whether each class must give every fold a row, given its share of one."""

    # Training

    def targets(self, codes: NDArray[np.integer]) -> NDArray[Any]:
        """Return the labels as losses take them."""
        if self.n_outputs == 1:
            return (codes == self.positive).astype(np.float32)
        return codes.astype(np.int64)

    def class_counts(self, data: Data, rows: Indices) -> Floats:
        """Return each class's weight, in rows; (negatives, positives) if there is one output."""
        totals = np.bincount(data.codes[rows], data.weights_of(rows), len(self.classes))
        totals = totals * (len(rows) / totals.sum())
        return totals[[1 - self.positive, self.positive]] if self.n_outputs == 1 else totals

    @abstractmethod
    def loss_settings(self, class_counts: Floats) -> dict[str, Any]:
        """Return the arguments that make a loss, if it takes them, aim at this goal."""

    @abstractmethod
    def objective(self, family: str) -> tuple[str, dict[str, Any]]:
        """Return the objective of a family that "auto" takes, and its settings."""

    # Validating

    @abstractmethod
    def summarize(self, scores: NDArray[Any], codes: NDArray[np.integer]) -> NDArray[Any]:
        """Reduce scores (..., rows, outputs) to the few numbers a row that `error` needs."""

    def class_weights(self, class_counts: Floats) -> Floats:
        """Return how much a validation row of each class counts."""
        return np.ones(len(self.classes))

    @abstractmethod
    def error(self, summary: NDArray[Any], codes: NDArray[np.integer], weights: Floats) -> float:
        """Return a smooth stand-in for the goal on validation rows, from 0 (best) upwards.

        The goal itself rests on a handful of them, and stopping on it would follow their noise.
        """

    @abstractmethod
    def rough_rule(
        self, summary: NDArray[Any], codes: NDArray[np.integer], weights: Floats
    ) -> Rule:
        """Return a rule that suits validation rows, to watch training by. It promises nothing."""

    # Calibrating and scoring

    @abstractmethod
    def calibrate(self, evidence: Evidence) -> Rule:
        """Return the rule by which a fitted model meets this goal."""

    @abstractmethod
    def scorer(self) -> Scorer:
        """Return what an estimator's ``score`` measures."""
