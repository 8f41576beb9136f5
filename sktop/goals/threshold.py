"""What the goals that are met by a threshold share."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from sktop.data.dataset import Data, Floats
from sktop.data.rows import Indices
from sktop.data.splits import Split
from sktop.data.warn import warn
from sktop.goals.base import Evidence, Goal, Rule
from sktop.metrics.report import OperatingPointReport, build_report
from sktop.thresholds import Target, check_holdout, draw_holdout, find_threshold

_TINY = np.finfo(np.float64).tiny


@dataclass(frozen=True, eq=False)
class ThresholdGoal(Goal):
    """One class is flagged above a threshold, which must meet a target."""

    target: Target
    common_settings: ClassVar[dict[str, Any]] = {"positive_share": None}

    @property
    def n_outputs(self) -> int:
        return 1 if len(self.classes) == 2 else len(self.classes)

    @property
    def pos_label(self) -> Any:
        return self.classes.tolist()[self.positive]

    def ranking(self, scores: NDArray[Any]) -> NDArray[Any]:
        """Return a model's one output, or the log-odds of the positive class among several."""
        if scores.shape[-1] == 1:
            return scores[..., 0]
        return scores[..., self.positive] - logsumexp(np.delete(scores, self.positive, -1), -1)

    def split(self, data: Data, validation: Data | None, rng: np.random.Generator) -> Split:
        if validation is not None:
            if validation.counts(validation.active)[self.positive] in (0, len(validation.active)):
                raise ValueError("y_val needs both positive and negative rows. Add what it lacks.")
            if self.target.confidence is None:
                return Split(data.active, validation.active, validation, validation)
        codes = data.codes[data.active]
        drawn = draw_holdout(self.target, codes == self.positive, data.weights_of(data.active), rng)
        # Every class keeps a row for training.
        classes, first, n_drawn = np.unique(codes[drawn], return_index=True, return_counts=True)
        held_out = data.active[np.delete(drawn, first[n_drawn == np.bincount(codes)[classes]])]
        return Split(data.without(held_out), held_out, data, validation)

    def check_held_out(self, data: Data, rows: Indices) -> None:
        check_holdout(self.target, data.codes[rows] == self.positive, data.weights_of(rows))

    def can_validate(self, divisible: NDArray[np.bool_]) -> bool:
        return bool(divisible[self.positive] and np.delete(divisible, self.positive).any())

    def needs_every_class(self, fold_counts: NDArray[Any]) -> bool:
        return True

    def loss_settings(self, class_counts: Floats) -> dict[str, Any]:
        return {self.target.kind: self.target.rate}

    def objective(self, family: str) -> tuple[str, dict[str, Any]]:
        if family != "accuracy_at_top":
            return "rank_reg", {"positive_share": 0.25, "buffer_size": 0}
        name, own = self.at_the_top()
        return name, {"positive_share": 0.25, "surrogate": "logistic", "cross_entropy": 1.0, **own}

    @abstractmethod
    def at_the_top(self) -> tuple[str, dict[str, Any]]:
        """Return the accuracy-at-the-top objective that suits the target, and its own settings."""

    def summarize(self, scores: NDArray[Any], codes: NDArray[np.integer]) -> NDArray[Any]:
        if self.n_outputs == 1:
            return scores
        rest = scores.copy()
        rest[..., self.positive] = -np.inf
        return np.stack([self.ranking(scores), rest.argmax(axis=-1) != codes], axis=-1)

    def error(self, summary: NDArray[Any], codes: NDArray[np.integer], weights: Floats) -> float:
        is_positive = codes == self.positive
        error = self.ranking_error(summary[:, 0], is_positive, weights)
        if self.n_outputs > 1:
            error += np.average(summary[~is_positive, 1], weights=weights[~is_positive])
        return float(error)

    @abstractmethod
    def ranking_error(
        self, scores: NDArray[Any], is_positive: NDArray[np.bool_], weights: Floats
    ) -> float:
        """Return the validation error of the positive class against all others."""

    def rough_rule(
        self, summary: NDArray[Any], codes: NDArray[np.integer], weights: Floats
    ) -> Rule:
        counted = self.target.counts(codes == self.positive)
        scores = summary[counted, 0]
        order = np.argsort(-scores)
        above = np.cumsum(weights[counted][order])
        quantile = scores[order[np.searchsorted(above[:-1], self.target.rate * above[-1])]]
        return ThresholdRule(self, float(quantile), None)

    def calibrate(self, evidence: Evidence) -> Rule:
        split = evidence.split
        n_held = len(split.held_out)
        if not n_held:
            warn(
                "No row could be held out, so the threshold is set on training rows and "
                f"{self.target} may be missed by far. It needs at least {self.target.min_rows:,} "
                "held-out rows. Add data."
            )
        rows = evidence.score(split.source, split.held_out if n_held else split.training)
        is_positive, scores = rows.codes == self.positive, self.ranking(rows.scores)
        threshold = find_threshold(self.target, scores, is_positive, rows.weights)
        report = build_report(
            is_positive[:n_held],
            scores[:n_held] > threshold,
            threshold=threshold,
            target=self.target,
            pos_label=self.pos_label,
            sample_weight=rows.take(slice(n_held)).weights,
        )
        return ThresholdRule(self, threshold, report)


@dataclass(frozen=True)
class ThresholdRule(Rule):
    """A row gets the positive class if and only if its score is above the threshold."""

    goal: ThresholdGoal
    threshold: float
    report: OperatingPointReport | None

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
        report = None if self.report is None else self.report.to_dict()
        return {"threshold": self.threshold, "operating_point": report}
