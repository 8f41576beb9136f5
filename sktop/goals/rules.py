"""The decision rules of fitted estimators: a threshold, one for each segment, top-k, and sets."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from sktop.data.dataset import Scored
from sktop.data.labels import name_labels
from sktop.data.segments import SegmentColumn
from sktop.goals.base import Output, Rule
from sktop.metrics import OperatingPointReport
from sktop.metrics.responses import best_columns
from sktop.typing import Array, Floats, Label, Mask, Matrix, State

_TINY = np.finfo(np.float64).tiny


class PlattScaling(NamedTuple):
    """Probabilities for any number of classes: the softmax of ``scale * scores + biases``."""

    scale: float
    biases: list[float]

    @classmethod
    def fit(cls, rows: Scored, positive: int) -> Self:
        """Minimise the cross-entropy of rows that are weighted to the data's class balance."""
        scores = _by_class(rows.scores, positive)
        n_rows, n_classes = scores.shape
        centres = scores.mean(axis=0)
        spread = (scores - centres).std() or 1.0
        scores = (scores - centres) / spread
        weights = np.ones(n_rows) if rows.weights is None else rows.weights
        weights = weights[:, None] / weights.sum()
        # Platt's smoothed labels keep a perfect validation from giving 0 and 1.
        smoothing = 1 / (np.bincount(rows.codes)[rows.codes, None] + 2)
        is_true = np.arange(n_classes) == rows.codes[:, None]
        labels = np.where(is_true, 1 - smoothing, smoothing / (n_classes - 1))

        def cross_entropy(x: Floats) -> tuple[float, Floats]:
            logs = log_softmax(x[0] * scores + x[1:], axis=1)
            by_logit = weights * (np.exp(logs) - labels)
            gradient = np.append(np.sum(by_logit * scores), by_logit.sum(axis=0))
            return -np.sum(weights * labels * logs), gradient

        # A scale above zero keeps the ranking.
        bounds, start = [(1e-6, None)] + [(None, None)] * n_classes, np.eye(n_classes + 1)[0]
        x = minimize(cross_entropy, start, jac=True, bounds=bounds, tol=1e-10).x
        return cls(float(x[0] / spread), (x[1:] - x[0] / spread * centres).tolist())

    def of(self, scores: Floats, positive: int) -> Floats:
        """Return the probabilities of some rows' scores."""
        return softmax(self.scale * _by_class(scores, positive) + self.biases, axis=1)


def _by_class(scores: Floats, positive: int) -> Floats:
    """Give a binary model's one score to the positive class, and zero to the other."""
    return scores if scores.shape[1] > 1 else scores * (np.arange(2) == positive)


@dataclass(frozen=True)
class ThresholdRule(Rule):
    """A row gets the positive class if and only if its score is above the threshold."""

    tag: ClassVar[str] = "threshold"
    editable: ClassVar[tuple[str, ...]] = ("threshold",)
    threshold: Any  # a float; while rows of several segments are decided, one for each row
    report: OperatingPointReport | None = None
    probabilities: PlattScaling | None = None

    def decide(self, scores: Floats) -> Floats:
        positive = self.goal.positive
        excess = self.goal.ranking(scores) - self.threshold
        excess[excess == 0] = -_TINY  # not flagged, whichever sign stands for the positive class
        if scores.shape[1] == 1:
            return excess if positive == 1 else -excess
        others = np.delete(scores, positive, axis=1)
        return np.insert(others - others.max(axis=1, keepdims=True), positive, excess, axis=1)

    @property
    def decision_threshold(self) -> float:
        return self.threshold

    def attributes(self) -> State:
        fixed = {"pos_label_": self.goal.pos_label, "operating_point_": self.report}
        return fixed | super().attributes()

    def state(self) -> State:
        return {
            "rule": self.tag,
            "threshold": self.threshold,
            "operating_point": self.report and self.report.to_dict(),
            "probabilities": self.probabilities and self.probabilities._asdict(),
        }


@dataclass(frozen=True)
class SegmentRule(ThresholdRule):
    """Some values of a column have thresholds of their own, and all others share one."""

    tag: ClassVar[str] = "segment_thresholds"
    editable = ("threshold", "thresholds")
    column: SegmentColumn = field(kw_only=True)
    thresholds: dict[Label, float] = field(kw_only=True)

    def by_code(self) -> Floats:
        """Return the threshold of each of the column's values, and last the shared one."""
        if unknown := self.thresholds.keys() - set(self.column.values):
            raise ValueError(
                f"thresholds_ has the keys {name_labels(list(unknown))}, which the segment column "
                f"did not hold in fit. It held {name_labels(self.column.values)}."
            )
        by_value = [self.thresholds.get(value, self.threshold) for value in self.column.values]
        return np.array([*by_value, self.threshold], dtype=np.float64)

    def row_thresholds(self, X: Matrix) -> Floats:
        """Return the threshold of each row's segment."""
        return self.by_code()[self.column.codes(X)]

    def all_thresholds(self) -> list[float]:
        return [self.threshold, *self.thresholds.values()]

    def apply(self, X: Matrix, scores: Callable[..., Array], output: Output) -> Array:
        all_scores = scores(X, lambda batch: batch)
        return output(replace(self, threshold=self.row_thresholds(X)), all_scores)

    def state(self) -> State:
        return super().state() | {
            "segment": self.column.state(),
            "thresholds": [list(pair) for pair in self.thresholds.items()],
        }


@dataclass(frozen=True)
class TopKRule(Rule):
    """The k best scores are the prediction. Divided by the temperature, scores are logits."""

    tag: ClassVar[str] = "top_k"
    editable: ClassVar[tuple[str, ...]] = ("temperature",)
    goal: Any  # a TopK
    temperature: float

    def decide(self, scores: Floats) -> Floats:
        # Of two classes scikit-learn expects one value.
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def probabilities(self, scores: Floats) -> Floats:
        return softmax(scores / self.temperature, axis=1)

    def guesses(self, scores: Floats) -> tuple[Mask, Floats]:
        """Return whether each class is among each row's k best, and their summed probability."""
        is_guess = np.zeros(scores.shape, dtype=bool)
        np.put_along_axis(is_guess, best_columns(scores, self.goal.k), True, axis=1)
        # Rounding keeps equal probabilities equal, such as a forest's shares of votes.
        return is_guess, np.sum(self.probabilities(scores), axis=1, where=is_guess).round(12)

    def sets(self, scores: Floats) -> Mask:
        """Return whether each class is in each row's prediction set."""
        raise ValueError(
            "This model was fitted without coverage or precision, so it makes no prediction sets. "
            "Fit it with one of them, or use predict_topk."
        )

    def attributes(self) -> State:
        return {"k_": self.goal.k} | super().attributes()

    def with_attributes(self, attributes: State) -> Self:
        rule, k = super().with_attributes(attributes), attributes["k_"]
        return (
            rule
            if k == rule.goal.k
            else replace(rule, goal=replace(rule.goal, k=k), is_edited=True)
        )

    def state(self) -> State:
        return {
            "rule": self.tag,
            "k": self.goal.k,
            "macro": self.goal.macro,
            "temperature": self.temperature,
            "is_edited": self.is_edited,
        }


@dataclass(frozen=True)
class PredictionSetRule(TopKRule):
    """A row's set has its best class, and every class whose probability is above the threshold."""

    tag: ClassVar[str] = "prediction_sets"
    editable: ClassVar[tuple[str, ...]] = ("temperature", "threshold")
    threshold: float

    def by_class(self) -> Floats:
        """Return each class's threshold."""
        return np.full(len(self.goal.classes), self.threshold)

    def sets(self, scores: Floats) -> Mask:
        sets = self.probabilities(scores) > self.by_class()
        sets[np.arange(len(sets)), scores.argmax(axis=1)] = True
        return sets

    def state(self) -> State:
        target = self.goal.target
        return super().state() | {
            target.kind: [target.rate, target.confidence],
            "threshold": self.threshold,
        }


@dataclass(frozen=True)
class ClasswiseRule(PredictionSetRule):
    """Some classes have thresholds of their own, and all others share one."""

    tag: ClassVar[str] = "classwise_sets"
    editable = ("temperature", "threshold", "thresholds")
    thresholds: dict[Label, float]

    def by_class(self) -> Floats:
        labels = self.goal.classes.tolist()
        if unknown := self.thresholds.keys() - set(labels):
            raise ValueError(
                f"thresholds_ has the keys {name_labels(list(unknown))}, which are not among the "
                f"classes, {name_labels(labels)}."
            )
        return np.array([self.thresholds.get(label, self.threshold) for label in labels], float)

    def state(self) -> State:
        return super().state() | {"thresholds": [list(pair) for pair in self.thresholds.items()]}


@dataclass(frozen=True)
class SelectiveRule(PredictionSetRule):
    """A row's set is its k best if their summed probability is above the threshold, else empty."""

    tag: ClassVar[str] = "selective_sets"

    def sets(self, scores: Floats) -> Mask:
        is_guess, probability = self.guesses(scores)
        return is_guess & (probability > self.threshold)[:, None]
