"""The goal of having the right class among k guesses."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from sktop.data.dataset import Data, Floats, Scored
from sktop.data.splits import Split
from sktop.goals.base import Evidence, Goal, Rule
from sktop.metrics.scorers import Scorer, macro_topk_scorer, topk_scorer


@dataclass(frozen=True, eq=False)
class TopK(Goal):
    """Every row counts the same, or with `macro` every class."""

    k: int
    macro: bool
    common_settings: ClassVar[dict[str, Any]] = {"logit_adjustment": 0.0}

    def split(self, data: Data, validation: Data | None, rng: np.random.Generator) -> Split:
        return Split(data.active, data.active[:0], data, validation)

    def can_validate(self, divisible: NDArray[np.bool_]) -> bool:
        return bool(divisible.any())

    def needs_every_class(self, fold_counts: NDArray[Any]) -> bool:
        return bool(fold_counts.max() < 1)  # or else a fold could be empty

    def loss_settings(self, class_counts: Floats) -> dict[str, Any]:
        return {"k": self.k}

    def objective(self, family: str) -> tuple[str, dict[str, Any]]:
        return "smooth", {"tau": 0.2, "cross_entropy": 0.5, "logit_adjustment": float(self.macro)}

    def summarize(self, scores: NDArray[Any], codes: NDArray[np.integer]) -> NDArray[Any]:
        own = np.take_along_axis(scores, codes[..., None], axis=-1)
        return np.count_nonzero(scores >= own, axis=-1, keepdims=True)

    def class_weights(self, class_counts: Floats) -> Floats:
        return 1 / np.where(self.macro & (class_counts > 0), class_counts, 1)

    def error(self, summary: NDArray[Any], codes: NDArray[np.integer], weights: Floats) -> float:
        # 0 for the best rank, a half between the ranks k and k + 1, and then towards 1.
        lag = ((summary[:, 0] - 1) / (self.k - 0.5)) ** 2
        return float(np.average(lag / (1 + lag), weights=weights))

    def rough_rule(
        self, summary: NDArray[Any], codes: NDArray[np.integer], weights: Floats
    ) -> Rule:
        return TopKRule(self, 1.0)

    def calibrate(self, evidence: Evidence) -> "TopKRule":
        rows = evidence.out_of_fold()
        return TopKRule(self, 1.0 if rows is None else _temperature(rows))

    def scorer(self) -> Scorer:
        return (macro_topk_scorer if self.macro else topk_scorer)(self.k)


def _temperature(rows: Scored) -> float:
    """Return the temperature with the least cross-entropy."""
    scores = rows.scores - rows.scores.max(axis=1, keepdims=True)
    # One imagined mistake keeps a perfect validation from driving the temperature to zero.
    doubt = 1 / (len(scores) + 1)
    own = scores[np.arange(len(scores)), rows.codes]
    expected = (1 - doubt) * own + doubt * scores.mean(axis=1)

    def cross_entropy(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        losses = np.log(np.exp(scores * scale).sum(axis=1)) - expected * scale
        return float(np.average(losses, weights=rows.weights))

    return float(np.exp(minimize_scalar(cross_entropy, bounds=(-7, 7), options={"xatol": 1e-3}).x))


@dataclass(frozen=True)
class TopKRule(Rule):
    """The best scores are the guesses; divided by the temperature, they are logits."""

    goal: TopK
    temperature: float

    def decide(self, scores: Floats) -> Floats:
        # Of two classes scikit-learn expects one value.
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def sets(self, scores: Floats) -> NDArray[np.bool_]:
        """Return whether each class is in each row's set."""
        raise ValueError(
            "This model was fitted without coverage, so it makes no label sets. Fit it with "
            "coverage=0.95, or use predict_topk."
        )

    def attributes(self) -> dict[str, Any]:
        return {"k_": self.goal.k, "temperature_": self.temperature}

    def edited(self, attributes: Mapping[str, Any]) -> Self:
        goal = replace(self.goal, k=attributes["k_"])
        return replace(self, goal=goal, temperature=attributes["temperature_"])

    def state(self) -> dict[str, Any]:
        return {"k": self.goal.k, "macro": self.goal.macro, "temperature": self.temperature}
