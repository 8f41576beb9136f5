"""The rule that flags a row above a threshold, which may be its segment's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from sktop.data.dataset import Floats
from sktop.data.labels import name_labels
from sktop.data.rows import Indices
from sktop.data.segments import SegmentColumn
from sktop.goals.base import Question, Rule
from sktop.goals.probabilities import Probabilities
from sktop.metrics.report import OperatingPointReport

if TYPE_CHECKING:
    from sktop.goals.threshold import ThresholdGoal

_TINY = np.finfo(np.float64).tiny


@dataclass(frozen=True)
class ThresholdRule(Rule):
    """A row gets the positive class if and only if its score is above the threshold."""

    goal: "ThresholdGoal"
    threshold: Any  # a float; while rows of several segments are decided, one for each row
    report: OperatingPointReport | None = None
    probabilities: Probabilities | None = None

    def decide(self, scores: Floats) -> Floats:
        positive = self.goal.positive
        excess = self.goal.ranking(scores) - self.threshold
        excess[excess == 0] = -_TINY  # not flagged, whichever sign stands for the positive class
        if scores.shape[1] == 1:
            return excess if positive == 1 else -excess
        others = np.delete(scores, positive, axis=1)
        return np.insert(others - others.max(axis=1, keepdims=True), positive, excess, axis=1)

    def cut(self) -> float:
        return self.threshold

    def attributes(self) -> dict[str, Any]:
        return {
            "pos_label_": self.goal.pos_label,
            "threshold_": self.threshold,
            "operating_point_": self.report,
        }

    def edited(self, attributes: Mapping[str, Any]) -> Self:
        return replace(self, threshold=attributes["threshold_"])

    def state(self) -> dict[str, Any]:
        return {
            "threshold": self.threshold,
            "operating_point": self.report and self.report.to_dict(),
            "probabilities": self.probabilities and self.probabilities._asdict(),
        }


@dataclass(frozen=True)
class SegmentRule(ThresholdRule):
    """Some values of a column have thresholds of their own, and all others share one."""

    column: SegmentColumn = field(kw_only=True)
    thresholds: dict[Any, float] = field(kw_only=True)

    def by_code(self) -> Floats:
        """Return the threshold of each of the column's values, and last the shared one."""
        if unknown := self.thresholds.keys() - set(self.column.values):
            raise ValueError(
                f"thresholds_ has the keys {name_labels(list(unknown))}, which the segment column "
                f"did not hold in fit. It held {name_labels(self.column.values)}."
            )
        own = [self.thresholds.get(value, self.threshold) for value in self.column.values]
        return np.array([*own, self.threshold], dtype=np.float64)

    def of_codes(self, codes: Indices) -> Floats:
        return self.by_code()[codes]

    def cuts(self) -> list[float]:
        return [self.threshold, *self.thresholds.values()]

    def answer(self, X: Any, scores: Callable[..., Any], question: Question) -> NDArray[Any]:
        found = scores(X, lambda batch: batch)
        return question(replace(self, threshold=self.of_codes(self.column.codes(X))), found)

    def attributes(self) -> dict[str, Any]:
        return {**super().attributes(), "thresholds_": self.thresholds}

    def edited(self, attributes: Mapping[str, Any]) -> Self:
        return replace(super().edited(attributes), thresholds=attributes["thresholds_"])

    def state(self) -> dict[str, Any]:
        thresholds = [list(pair) for pair in self.thresholds.items()]
        return {**super().state(), "segment": self.column.state(), "thresholds": thresholds}
