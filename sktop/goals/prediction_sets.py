"""The goal of a set of classes for each row, which holds the true class often enough."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from sktop.data.checks import warn
from sktop.data.dataset import Data, Floats
from sktop.data.labels import name_labels
from sktop.data.rows import Indices
from sktop.data.segments import rows_by_segment
from sktop.data.splits import Split
from sktop.goals.base import Evidence
from sktop.goals.holding import hold_out, share_validation
from sktop.goals.top_k import TopK, TopKRule
from sktop.thresholds import Target, draw_holdout, find_threshold
from sktop.thresholds.holdout import holdout_size, is_scarce

_MOST_SCORES = 20_000_000  # that a cross-fit which nobody asked for may hold


@dataclass(frozen=True, eq=False)
class Coverage(TopK):
    """Trained for k guesses. The true classes' probabilities then set a cut, as for a TPR."""

    target: Target

    @property
    def promise(self) -> Target:
        return self.target

    def is_scarce(self, data: Data) -> bool:
        counts = data.independent_counts(data.active)
        n_rows: float = len(data.active) if data.groups is None else len(np.unique(data.groups))
        if self.macro:
            n_rows = min(n_rows, len(counts) ** 2 / np.sum(1 / counts))
        return is_scarce(self.target, n_rows) and len(data.active) * len(counts) < _MOST_SCORES

    def split(self, data: Data, validation: Data | None, rng: np.random.Generator) -> Split:
        given = share_validation(self, data, validation, lambda part: self._draw(part, rng))
        return given or hold_out(data, self._draw(data, rng), validation)

    def _draw(self, data: Data, rng: np.random.Generator) -> Indices:
        rows, weights = data.active, data.weights_of(data.active)
        anyone = np.zeros(len(rows), dtype=bool)
        drawn = draw_holdout(self.target, anyone, weights, rng, data.groups_of(rows))
        if not self.macro or data.groups is not None:
            return rows[drawn]
        # Every class gives its share, and at least one row if it has two.
        n_effective = int(len(data.classes) ** 2 / np.sum(1 / np.maximum(data.counts(rows), 1)))
        share = max(
            holdout_size(self.target, n_effective, None) / n_effective, len(drawn) / len(rows)
        )
        parts = [
            rng.choice(own, min(int(np.ceil(share * len(own))), len(own) - 1), replace=False)
            for own in rows_by_segment(data.codes[rows]).values()
        ]
        return rows[np.sort(np.concatenate(parts))]

    def calibrate(self, evidence: Evidence) -> "PredictionSetRule":
        temperature, source = super().calibrate(evidence).temperature, evidence.split.source
        rows = evidence.unseen(self.target)
        every = np.arange(len(rows.codes))
        own = softmax(rows.scores / temperature, axis=1)[every, rows.codes]
        # The best class is in every set, whatever the cut.
        own[rows.scores.argmax(axis=1) == rows.codes] = 2.0
        weights, groups = rows.weights, rows.groups
        heaviest = 0.0 if source.weights is None else source.weights.max()
        if self.macro:
            self._warn_of_unmeasured(rows.codes)
            weights = np.ones(len(own)) if weights is None else weights
            weights = weights / np.bincount(rows.codes, weights)[rows.codes]
            # A reserve for the heaviest row would be one for a whole class. As groups, the rows
            # get one that follows how much the classes' misses really vary.
            groups, heaviest = every if groups is None else groups, 0.0
        cut = find_threshold(self.target, own, every < 0, weights, groups, heaviest)
        return PredictionSetRule(self, temperature, min(cut, 1.0))

    def _warn_of_unmeasured(self, codes: NDArray[np.integer]) -> None:
        absent = np.delete(self.classes, np.unique(codes))
        if len(absent) > self.target.error * len(self.classes) / 2:
            warn(
                f"No row of {len(absent):,} of the {len(self.classes):,} classes, such as "
                f"{name_labels(absent)}, could be held out, so {self.target} holds only as a mean "
                "over the others. Add rows of these classes, or join them with others."
            )


@dataclass(frozen=True)
class PredictionSetRule(TopKRule):
    """A row's set has its best class, and every class whose probability is above the threshold."""

    goal: Coverage
    threshold: float

    def sets(self, scores: Floats) -> NDArray[np.bool_]:
        sets = softmax(scores / self.temperature, axis=1) > self.threshold
        sets[np.arange(len(sets)), scores.argmax(axis=1)] = True
        return sets

    def attributes(self) -> dict[str, Any]:
        return {**super().attributes(), "threshold_": self.threshold}

    def edited(self, attributes: Mapping[str, Any]) -> Self:
        return replace(super().edited(attributes), threshold=attributes["threshold_"])

    def state(self) -> dict[str, Any]:
        coverage = [self.goal.target.rate, self.goal.target.confidence]
        return {**super().state(), "coverage": coverage, "threshold": self.threshold}
