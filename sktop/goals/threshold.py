"""The goals that a threshold meets: an FPR, a TPR, a top fraction or a precision.

`_APPROACHES` lists the default loss, the validation error and the scorer of each.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from sktop.data.dataset import Data
from sktop.data.splits import Split
from sktop.goals.base import FitScores, Goal, LossChoice, Rule, ValidationMetric
from sktop.goals.calibration import calibrate_threshold
from sktop.goals.rules import ThresholdRule
from sktop.metrics import scoring
from sktop.metrics.binary import share_at_or_above
from sktop.metrics.inputs import Sample
from sktop.thresholds import Target
from sktop.typing import Array, Floats, Indices, Mask, Params


@dataclass(frozen=True, eq=False)
class ThresholdGoal(Goal):
    """One class is flagged above a threshold, which must meet a target."""

    target: Target = field()

    @property
    def flagged(self) -> int:
        return self.positive

    @property
    def training(self) -> LossChoice:
        return _RankingLoss(self)

    @property
    def validation(self) -> ValidationMetric:
        return _RankingMetric(self)

    def calibrate(self, data: Data, split: Split, scores: FitScores) -> ThresholdRule:
        return calibrate_threshold(self, self.target, data, split, scores)

    def scorer(self) -> scoring.Scorer:
        approach = _APPROACHES[self.target.kind]
        make = approach.scorer
        if self.n_outputs > 1 and approach.multiclass_scorer is not None:
            make = approach.multiclass_scorer
        return make(**{self.target.kind: self.target.rate}, pos_label=self.pos_label)


class _RankingLoss(LossChoice):
    """RankReg, or the accuracy-at-the-top loss that suits the target."""

    goal: ThresholdGoal
    common_settings: ClassVar[Params] = {"positive_share": None}

    def loss_settings(self, class_counts: Floats) -> Params:
        goal, target = self.goal, self.goal.target
        if not target.traits.is_precision:
            return {target.kind: target.rate}
        # Aim at the FPR at which half of the positives are caught at this precision.
        n_positives = class_counts[-1 if goal.n_outputs == 1 else goal.positive]
        false_alarms = n_positives / 2 * target.error / target.rate
        return {"fpr": float(min(false_alarms / (class_counts.sum() - n_positives), 0.5))}

    def objective(self, family: str) -> tuple[str, Params]:
        if family != "accuracy_at_top":
            # Among several classes, a module memorises a rare one that is drawn again and again.
            share = 0.25 if self.goal.n_outputs == 1 else None
            return "rank_reg", {"positive_share": share, "buffer_size": 0}
        target = self.goal.target
        # An FPR of zero asks for the positives above the one highest negative.
        usual = _APPROACHES[target.kind].objective
        name, settings = usual if target.rate else ("deep_top_push", {})
        shared = {"positive_share": 0.25, "surrogate": "logistic", "cross_entropy": 1.0}
        return name, shared | settings


class _RankingMetric(ValidationMetric):
    """How many rows outrank each positive; with several classes, also the others' error rate."""

    goal: ThresholdGoal

    def is_defined(self, has_class: Mask) -> bool:
        positive = self.goal.positive
        return bool(has_class[positive] and np.delete(has_class, positive).any())

    def summarize(self, scores: Array, codes: Indices) -> Array:
        if self.goal.n_outputs == 1:
            return scores
        others = scores.copy()
        others[..., self.goal.positive] = -np.inf
        return np.stack([self.goal.ranking(scores), others.argmax(axis=-1) != codes], axis=-1)

    def error(self, summary: Array, codes: Indices, weights: Floats) -> float:
        target, is_positive = self.goal.target, codes == self.goal.positive
        error = _APPROACHES[target.kind].error(target, Sample(summary[:, 0], weights), is_positive)
        if self.goal.n_outputs > 1:
            error += np.average(summary[~is_positive, 1], weights=weights[~is_positive])
        return float(error)

    def empirical_rule(self, summary: Array, codes: Indices, weights: Floats) -> Rule:
        target, is_positive = self.goal.target, codes == self.goal.positive
        rows = np.flatnonzero(target.counts(is_positive))
        rows = rows[np.argsort(-summary[rows, 0])]
        if target.traits.is_precision:
            is_reached = np.cumsum((weights * (is_positive - target.rate))[rows]) >= 0
            n_flagged = min(np.flatnonzero(is_reached).max(initial=-1) + 1, len(rows) - 1)
        else:
            above = np.cumsum(weights[rows])
            n_flagged = np.searchsorted(above[:-1], target.rate * above[-1])
        return ThresholdRule(self.goal, float(summary[rows[n_flagged], 0]))


def _missed_at_limit(target: Target, rows: Sample, is_positive: Mask) -> float:
    """Return a smooth share of missed positives: one at four times the limit counts a half.

    So few rows lie above the limit itself that their noise would end training too early.
    """
    positives, counted = rows.take(is_positive), target.counts(is_positive)
    ahead = share_at_or_above(rows.take(counted), positives.scores)
    allowed = 4 * max(target.rate, 1 / np.count_nonzero(counted))
    return np.average(ahead / (ahead + allowed), weights=positives.weights)


def _missed_at_precision(target: Target, rows: Sample, is_positive: Mask) -> float:
    """Return a smooth share of missed positives: one that just meets it counts a half."""
    positives = rows.take(is_positive)
    false, true = (
        part.total * share_at_or_above(part, positives.scores)
        for part in (rows.take(~is_positive), positives)
    )
    allowed = true * target.error / target.rate
    return np.average(false / (false + allowed), weights=positives.weights)


def _negatives_ahead(target: Target, rows: Sample, is_positive: Mask) -> float:
    """Return the root mean square, over the positives, of the FPR at which each is caught."""
    positives = rows.take(is_positive)
    ahead = share_at_or_above(rows.take(~is_positive), positives.scores)
    return np.sqrt(np.average(ahead**2, weights=positives.weights))


class _Approach(NamedTuple):
    """How a model is trained, validated and scored for one kind of target."""

    objective: tuple[str, Params]
    error: Callable[[Target, Sample, Mask], float]
    scorer: Callable[..., scoring.Scorer]
    multiclass_scorer: Callable[..., scoring.Scorer] | None = None


_PAT_MAT = "pat_mat_np", {"quantile": "surrogate", "theta": 1.0}
_APPROACHES = {
    "fpr": _Approach(_PAT_MAT, _missed_at_limit, scoring.tpr_at_fpr_scorer),
    "top_fraction": _Approach(("rec_at_k", {}), _missed_at_limit, scoring.recall_at_top_scorer),
    "precision": _Approach(_PAT_MAT, _missed_at_precision, scoring.recall_at_precision_scorer),
    "tpr": _Approach(
        ("prec_at_rec", {}),
        _negatives_ahead,
        scoring.neg_fpr_at_tpr_scorer,
        scoring.neg_error_at_tpr_scorer,
    ),
}
