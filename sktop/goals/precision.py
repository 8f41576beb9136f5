"""The goal of catching as much as possible while most alerts are true."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from sktop.data.dataset import Data, Floats, Scored
from sktop.data.rows import Indices
from sktop.goals.threshold import ThresholdGoal
from sktop.metrics import scorers
from sktop.metrics.binary import share_at_or_above
from sktop.metrics.inputs import Sample
from sktop.thresholds.cut import Cut
from sktop.thresholds.holdout import USUAL_SHARE, SizeRule
from sktop.thresholds.precision import cut_precision, fewest_alerts

# Held-out positives, of which only some will be flagged: at least so many, and so many times the
# fewest alerts that can pass. With fewer, the margin for chance costs much recall.
_WANTED_POSITIVES = 100
_WANTED_MULTIPLE = 10
_CONFIDENT_MULTIPLE = 25
_FEWEST_POSITIVES = 10  # in a segment with a threshold of its own


def _count(is_positive: NDArray[np.bool_], groups: Indices | None) -> int:
    """Return the number of positive rows, or of their groups."""
    return int(is_positive.sum()) if groups is None else len(np.unique(groups[is_positive]))


class Precision(ThresholdGoal):
    """Rows of both classes set the threshold, at their own balance."""

    # Below the threshold lie most rows, so ties there waste nothing.
    ties_can_waste: ClassVar[bool] = False

    def holdout_size(self, is_positive: NDArray[np.bool_], groups: Indices | None) -> SizeRule:
        share = self._wanted() / max(_count(is_positive, groups), 1)
        share = min(max(share, USUAL_SHARE), 0.5)
        return lambda target, n_rows, weights: math.floor(share * n_rows)

    def _wanted(self) -> int:
        multiple = _WANTED_MULTIPLE if self.target.confidence is None else _CONFIDENT_MULTIPLE
        return max(_WANTED_POSITIVES, multiple * fewest_alerts(self.target))

    def can_spare(
        self, is_positive: NDArray[np.bool_], weights: Floats | None, groups: Indices | None
    ) -> bool:
        return _count(is_positive, groups) >= 4 * max(fewest_alerts(self.target), _FEWEST_POSITIVES)

    def is_worth_a_cut(self, is_positive: NDArray[np.bool_]) -> bool:
        return _count(is_positive, None) >= _FEWEST_POSITIVES

    def is_scarce(self, data: Data) -> bool:
        n_positives = data.independent_counts(data.active)[self.positive] / data.n_segments
        return bool(USUAL_SHARE * n_positives < 2 * self._wanted())

    def cut(self, rows: Scored, heaviest: float, *, interpolate: bool = False) -> Cut:
        scores, is_positive = self.ranking(rows.scores), rows.codes == self.positive
        return cut_precision(self.target, scores, is_positive, rows.weights, rows.groups, heaviest)

    def errs(self, is_positive: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return ~is_positive

    def loss_settings(self, class_counts: Floats) -> dict[str, Any]:
        """Aim at the FPR at which half of the positives are caught at this precision."""
        n_positives = class_counts[-1 if self.n_outputs == 1 else self.positive]
        false_alarms = n_positives / 2 * self.target.error / self.target.rate
        return {"fpr": float(min(false_alarms / (class_counts.sum() - n_positives), 0.5))}

    def at_the_top(self) -> tuple[str, dict[str, Any]]:
        return "pat_mat_np", {"quantile": "surrogate", "theta": 1.0}

    def ranking_error(
        self, scores: NDArray[Any], is_positive: NDArray[np.bool_], weights: Floats
    ) -> float:
        # A half for a positive at which the precision is just met, and less where it is higher.
        rows = Sample(scores, weights)
        false, true = (
            part.total * share_at_or_above(part, scores[is_positive])
            for part in (rows.take(~is_positive), rows.take(is_positive))
        )
        allowed = true * self.target.error / self.target.rate
        return np.average(false / (false + allowed), weights=weights[is_positive])

    def rough_threshold(
        self, scores: NDArray[Any], is_positive: NDArray[np.bool_], weights: Floats
    ) -> float:
        order = np.argsort(-scores)
        reached = np.cumsum((weights * (is_positive - self.target.rate))[order]) >= 0
        n_flagged = np.flatnonzero(reached).max(initial=-1) + 1
        return scores[order[min(n_flagged, len(order) - 1)]]

    def scorer(self) -> scorers.Scorer:
        return scorers.recall_at_precision_scorer(self.target.rate, self.pos_label)
