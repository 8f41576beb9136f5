"""What the goals that are met by a threshold share."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from sktop.data.dataset import Data, Floats, Scored
from sktop.data.rows import Indices
from sktop.data.splits import Split
from sktop.goals.base import Evidence, Goal, Rule
from sktop.goals.calibration import Calibration
from sktop.goals.drawing import Drawing
from sktop.goals.holding import hold_out, share_validation
from sktop.goals.threshold_rule import ThresholdRule
from sktop.thresholds import Target
from sktop.thresholds.cut import Cut
from sktop.thresholds.holdout import SizeRule, can_spare, check_holdout, holdout_size, is_scarce
from sktop.thresholds.rates import cut_rate


@dataclass(frozen=True, eq=False)
class ThresholdGoal(Goal):
    """One class is flagged above a threshold, which must meet a target."""

    target: Target
    probability: bool = False
    needs_labels: ClassVar[bool] = True
    ties_can_waste: ClassVar[bool] = True
    common_settings: ClassVar[dict[str, Any]] = {"positive_share": None}

    @property
    def n_outputs(self) -> int:
        return 1 if len(self.classes) == 2 else len(self.classes)

    @property
    def flagged(self) -> int:
        return self.positive

    @property
    def pos_label(self) -> Any:
        return self.classes.tolist()[self.positive]

    def ranking(self, scores: NDArray[Any]) -> NDArray[Any]:
        """Return a model's one output, or the log-odds of the positive class among several."""
        if scores.shape[-1] == 1:
            return scores[..., 0]
        return scores[..., self.positive] - logsumexp(np.delete(scores, self.positive, -1), -1)

    @property
    def promise(self) -> Target:
        return self.target

    @property
    def needs_validation(self) -> bool:
        return self.probability

    @property
    def direction(self) -> int:
        """1 if a higher threshold is safer for the target, and else -1."""
        return -1 if self.target.traits.side else 1

    def errs(self, is_positive: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return which rows can count against the target."""
        return self.target.counts(is_positive)

    def is_scarce(self, data: Data) -> bool:
        rows = data.active[self.errs(data.codes[data.active] == self.positive)]
        n_rows = len(rows) if data.groups is None else len(np.unique(data.groups[rows]))
        return is_scarce(self.target, n_rows / data.n_segments)

    def split(self, data: Data, validation: Data | None, rng: np.random.Generator) -> Split:
        if validation is not None:
            counts = validation.counts(validation.active)
            if counts[self.positive] in (0, counts.sum()):
                raise ValueError("y_val needs both positive and negative rows. Add what it lacks.")
        given = share_validation(self, data, validation, lambda x: Drawing(self, x, rng).rows())
        return given or hold_out(data, Drawing(self, data, rng).rows(), validation)

    def holdout_size(self, is_positive: NDArray[np.bool_], groups: Indices | None) -> SizeRule:
        """Return the rule for how many rows, of those that can set the threshold, are held out."""
        return holdout_size

    def can_spare(
        self, is_positive: NDArray[np.bool_], weights: Floats | None, groups: Indices | None
    ) -> bool:
        """Return whether half of some rows is enough for a threshold of their own."""
        return can_spare(self.target, is_positive, weights, groups)

    def is_worth_a_cut(self, is_positive: NDArray[np.bool_]) -> bool:
        """Return whether a segment with these held-out rows may get a threshold of its own."""
        return len(is_positive) >= self.target.min_rows

    def check_held_out(self, data: Data, rows: Indices) -> None:
        if not data.labelled and self.needs_labels:
            raise ValueError(
                f"{self.target} requires y to be passed, but the target y is None. Only "
                "top_fraction needs no labels."
            )
        is_positive = data.codes[rows] == self.positive
        check_holdout(self.target, is_positive, data.weights_of(rows), data.groups_of(rows))

    def can_validate(self, divisible: NDArray[np.bool_]) -> bool:
        return bool(divisible[self.positive] and np.delete(divisible, self.positive).any())

    def needs_every_class(self, fold_counts: NDArray[Any]) -> bool:
        return True

    def loss_settings(self, class_counts: Floats) -> dict[str, Any]:
        return {self.target.kind: self.target.rate}

    def objective(self, family: str) -> tuple[str, dict[str, Any]]:
        if family != "accuracy_at_top":
            # Among several classes, a module memorises a rare one that is drawn again and again.
            share = 0.25 if self.n_outputs == 1 else None
            return "rank_reg", {"positive_share": share, "buffer_size": 0}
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
        threshold = self.rough_threshold(summary[:, 0], codes == self.positive, weights)
        return ThresholdRule(self, float(threshold))

    def rough_threshold(
        self, scores: NDArray[Any], is_positive: NDArray[np.bool_], weights: Floats
    ) -> float:
        counted = self.target.counts(is_positive)
        order = np.argsort(-scores[counted])
        above = np.cumsum(weights[counted][order])
        return scores[counted][order[np.searchsorted(above[:-1], self.target.rate * above[-1])]]

    def cut(self, rows: Scored, heaviest: float, *, interpolate: bool = False) -> Cut:
        """Return the cut of some rows, given the heaviest weight of all that can err."""
        scores, is_positive = self.ranking(rows.scores), rows.codes == self.positive
        facts = is_positive, rows.weights, rows.groups
        return cut_rate(self.target, scores, *facts, heaviest, interpolate)

    def calibrate(self, evidence: Evidence) -> ThresholdRule:
        return Calibration(self, evidence).rule()
