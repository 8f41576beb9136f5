"""The goals of many classes: top-k accuracy, and prediction sets."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.optimize import minimize_scalar

from sktop.data.dataset import Data, Scored
from sktop.data.splits import Split
from sktop.goals.base import FitScores, Goal, LossChoice, Rule, ValidationMetric
from sktop.goals.prediction_sets import calibrate_classwise, calibrate_coverage, calibrate_precision
from sktop.goals.rules import TopKRule
from sktop.metrics.scoring import Scorer, macro_topk_scorer, topk_scorer
from sktop.typing import Array, Floats, Indices, Mask, Params


@dataclass(frozen=True, eq=False)
class TopK(Goal):
    """The true class is to be among the k best. A `target` adds prediction sets."""

    k: int
    macro: bool

    @property
    def weighs_classes_equally(self) -> bool:
        return self.macro

    @property
    def is_mean_over_classes(self) -> bool:
        is_precision = self.target is not None and self.target.traits.is_precision
        return self.macro and not (self.classwise or is_precision)

    @property
    def training(self) -> LossChoice:
        return _TopKLoss(self)

    @property
    def validation(self) -> ValidationMetric:
        return _TopKMetric(self)

    def calibrate(self, data: Data, split: Split, scores: FitScores) -> TopKRule:
        rows = scores.for_temperature
        rule = TopKRule(self, 1.0 if rows is None else _temperature(rows))
        if self.target is None or scores.calibration is None:
            return rule
        arguments = rule, self.target, split.source, scores.calibration
        if self.target.traits.is_precision:
            return calibrate_precision(*arguments)
        return (calibrate_classwise if self.classwise else calibrate_coverage)(*arguments)

    def scorer(self) -> Scorer:
        return (macro_topk_scorer if self.macro else topk_scorer)(self.k)


def _temperature(rows: Scored) -> float:
    """Return the temperature with the least cross-entropy (temperature scaling)."""
    scores = rows.scores - rows.scores.max(axis=1, keepdims=True)
    # Label smoothing keeps a perfect validation from driving the temperature to zero.
    smoothing = 1 / (len(scores) + 1)
    of_true_class = scores[np.arange(len(scores)), rows.codes]
    expected = (1 - smoothing) * of_true_class + smoothing * scores.mean(axis=1)

    def cross_entropy(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        losses = np.log(np.exp(scores * scale).sum(axis=1)) - expected * scale
        return float(np.average(losses, weights=rows.weights))

    return float(np.exp(minimize_scalar(cross_entropy, bounds=(-7, 7), options={"xatol": 1e-3}).x))


class _TopKLoss(LossChoice):
    """The smooth top-k loss, with logit adjustment where every class counts the same."""

    goal: TopK
    common_settings: ClassVar[Params] = {"logit_adjustment": 0.0}

    def loss_settings(self, class_counts: Floats) -> Params:
        return {"k": self.goal.k}

    def objective(self, family: str) -> tuple[str, Params]:
        adjustment = float(self.goal.macro)
        return "smooth", {"tau": 0.2, "cross_entropy": 0.5, "logit_adjustment": adjustment}


class _TopKMetric(ValidationMetric):
    """A smooth function of the true class's rank."""

    goal: TopK

    def is_defined(self, has_class: Mask) -> bool:
        return bool(has_class.any())

    def summarize(self, scores: Array, codes: Indices) -> Array:
        of_true_class = np.take_along_axis(scores, codes[..., None], axis=-1)
        return np.count_nonzero(scores >= of_true_class, axis=-1, keepdims=True)

    def error(self, summary: Array, codes: Indices, weights: Floats) -> float:
        # 0 for the best rank, a half between the ranks k and k + 1, and then towards 1.
        lag = ((summary[:, 0] - 1) / (self.goal.k - 0.5)) ** 2
        return float(np.average(lag / (1 + lag), weights=weights))

    def empirical_rule(self, summary: Array, codes: Indices, weights: Floats) -> Rule:
        return TopKRule(self.goal, 1.0)
