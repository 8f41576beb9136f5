"""The interfaces of a goal, of its parts for training and validation, and of its decision rule."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from sktop.data.dataset import Data, Scored
from sktop.data.splits import Split
from sktop.metrics.scoring import Scorer
from sktop.thresholds import Target
from sktop.typing import Array, Floats, Indices, Label, Mask, Matrix, Params, State

# From a rule and a batch's scores to a result, such as labels or probabilities.
Output = Callable[[Any, Floats], Array]


@dataclass(frozen=True)
class FitScores:
    """A fitted model's scores of the rows of its split. Those that a fit lacks are None.

    Attributes
    ----------
    calibration : Scored
        The rows that set the threshold: held-out ones, or all rows out of fold.
    validation : Scored
        Each validation row once, scored by a model that was not trained on it.
    for_temperature : Scored
        The rows on which the scores' scale is fitted, unless they are logits already.
    training : Scored
        A sample of the training rows. These scores flatter the model, but they show its ties.
    """

    calibration: Scored | None = None
    validation: Scored | None = None
    for_temperature: Scored | None = None
    training: Scored | None = None


@dataclass(frozen=True, eq=False)
class Goal(ABC):
    """A measure of success, for one set of classes.

    Attributes
    ----------
    classes : ndarray
        The sorted labels.
    positive : int
        The index of the positive class, or 0 if no class stands out.
    target : Target or None
        The rate that must hold on new rows, if there is one.
    probability : bool
        Whether Platt scaling is fitted too, which needs validation rows.
    classwise : bool
        Whether the target must hold within each class.
    """

    classes: Array
    positive: int
    target: Target | None = field(default=None, kw_only=True)
    probability: bool = field(default=False, kw_only=True)
    classwise: bool = field(default=False, kw_only=True)

    @property
    def weighs_classes_equally(self) -> bool:
        """Whether every class counts the same, however few rows it has."""
        return False

    @property
    def is_mean_over_classes(self) -> bool:
        """Whether the target is a mean of the classes' rates, and not a share of rows."""
        return False

    @property
    def flagged(self) -> int | None:
        """The class that is scored against the rest, if there is one."""
        return None

    @property
    def n_outputs(self) -> int:
        """The number of scores that a model gives each row."""
        return 1 if self.flagged is not None and len(self.classes) == 2 else len(self.classes)

    @property
    def pos_label(self) -> Label:
        return self.classes.tolist()[self.positive]

    def ranking(self, scores: Array) -> Array:
        """Return a model's one output, or the log-odds of the positive class among several."""
        if scores.shape[-1] == 1:
            return scores[..., 0]
        return scores[..., self.positive] - logsumexp(np.delete(scores, self.positive, -1), -1)

    @property
    @abstractmethod
    def training(self) -> "LossChoice":
        """The loss that training aims at this goal with."""

    @property
    @abstractmethod
    def validation(self) -> "ValidationMetric":
        """The measure that early stopping follows."""

    @abstractmethod
    def calibrate(self, data: Data, split: Split, scores: FitScores) -> "Rule":
        """Return the rule by which a fitted model meets this goal."""

    @abstractmethod
    def scorer(self) -> Scorer:
        """Return what an estimator's ``score`` measures."""


@dataclass(frozen=True)
class LossChoice(ABC):
    """The part of a goal that training reads: its labels, and its default loss."""

    goal: Goal
    # Settings that every objective takes under this goal, with their defaults.
    common_settings: ClassVar[Params]

    def targets(self, codes: Indices) -> Array:
        """Return the labels as losses take them."""
        if self.goal.n_outputs == 1:
            return (codes == self.goal.positive).astype(np.float32)
        return codes.astype(np.int64)

    def class_counts(self, data: Data, rows: Indices) -> Floats:
        """Return each class's weight, in rows; (negatives, positives) if there is one output."""
        goal = self.goal
        totals = np.bincount(data.codes[rows], data.weights_of(rows), len(goal.classes))
        totals = totals * (len(rows) / totals.sum())
        return totals[[1 - goal.positive, goal.positive]] if goal.n_outputs == 1 else totals

    @abstractmethod
    def loss_settings(self, class_counts: Floats) -> Params:
        """Return the arguments that make a loss, if it takes them, aim at the goal."""

    @abstractmethod
    def objective(self, family: str) -> tuple[str, Params]:
        """Return the objective of a family that "auto" takes, and its settings."""


@dataclass(frozen=True)
class ValidationMetric(ABC):
    """The part of a goal that validation reads: a smooth stand-in for it.

    The goal itself rests on a handful of validation rows, so stopping on it would follow noise.
    """

    goal: Goal

    @abstractmethod
    def is_defined(self, has_class: Mask) -> bool:
        """Return whether the metric can be computed from rows of just these classes."""

    def class_weights(self, class_counts: Floats) -> Floats:
        """Return how much a validation row of each class counts."""
        if self.goal.weighs_classes_equally:
            return 1 / np.where(class_counts > 0, class_counts, 1)
        return np.ones(len(self.goal.classes))

    @abstractmethod
    def summarize(self, scores: Array, codes: Indices) -> Array:
        """Reduce scores (..., rows, outputs) to the few numbers a row that `error` needs."""

    @abstractmethod
    def error(self, summary: Array, codes: Indices, weights: Floats) -> float:
        """Return the validation error, from 0 (best) upwards."""

    @abstractmethod
    def empirical_rule(self, summary: Array, codes: Indices, weights: Floats) -> "Rule":
        """Return a rule that suits the validation rows, for logs. It has no guarantee."""

    def rule_of(self, rows: Scored) -> "Rule":
        """Return the `empirical_rule` of some scored rows."""
        weights = np.ones(len(rows.codes)) if rows.weights is None else rows.weights
        return self.empirical_rule(self.summarize(rows.scores, rows.codes), rows.codes, weights)


@dataclass(frozen=True)
class Rule(ABC):
    """Turns a model's scores, of shape (rows, outputs), into decisions."""

    tag: ClassVar[str]  # names the kind of rule in a saved state
    editable: ClassVar[tuple[str, ...]]  # fields that are the estimator's attributes, with a "_"
    goal: Goal
    is_edited: bool = field(default=False, kw_only=True)

    @abstractmethod
    def decide(self, scores: Floats) -> Floats:
        """Return what ``decision_function`` gives."""

    def choose(self, scores: Floats) -> NDArray[np.intp]:
        """Return the index of each row's predicted class."""
        values = self.decide(scores)
        return (values > 0).astype(np.intp) if values.ndim == 1 else values.argmax(axis=1)

    def apply(self, X: Matrix, scores: Callable[..., Array], output: Output) -> Array:
        """Return ``output(rule, scores)`` for the rows of X, given a model's ``scores`` method."""
        return scores(X, lambda batch: output(self, batch))

    @property
    def decision_threshold(self) -> float | None:
        """The threshold that ``predict`` applies, if it applies one."""
        return None

    def all_thresholds(self) -> list[float]:
        """Return every threshold that ``predict`` may apply to some row."""
        return [] if self.decision_threshold is None else [self.decision_threshold]

    def attributes(self) -> State:
        """Return the estimator's public attributes."""
        return {f"{name}_": copy(getattr(self, name)) for name in self.editable}

    def with_attributes(self, attributes: State) -> Self:
        """Return the rule as the estimator's attributes now have it: users may change them."""
        values = {name: attributes[f"{name}_"] for name in self.editable}
        if all(value == getattr(self, name) for name, value in values.items()):
            return self
        return replace(self, **values, is_edited=True)

    @abstractmethod
    def state(self) -> State:
        """Return the rule's part of the saved format, as plain values."""
