"""The goals that limit a rate: of false alarms, of misses, or of rows flagged."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from sktop.data.dataset import Floats
from sktop.goals.threshold import ThresholdGoal
from sktop.metrics import scorers
from sktop.metrics.binary import share_at_or_above
from sktop.metrics.inputs import Sample


class FewAlerts(ThresholdGoal):
    """Catch as much as possible while the flagged share of some rows stays under a limit."""

    def ranking_error(
        self, scores: NDArray[Any], is_positive: NDArray[np.bool_], weights: Floats
    ) -> float:
        rows, rivals = Sample(scores, weights), self.target.counts(is_positive)
        ahead = share_at_or_above(rows.take(rivals), scores[is_positive])
        allowed = max(self.target.rate, 1 / np.count_nonzero(rivals))
        return np.average(ahead / (ahead + allowed), weights=weights[is_positive])


class FalsePositiveRate(FewAlerts):
    """The limit is on the negatives."""

    def at_the_top(self) -> tuple[str, dict[str, Any]]:
        if self.target.rate == 0:
            return "deep_top_push", {}
        return "pat_mat_np", {"quantile": "surrogate", "theta": 1.0}

    def scorer(self) -> scorers.Scorer:
        return scorers.tpr_at_fpr_scorer(self.target.rate, self.pos_label)


class TopFraction(FewAlerts):
    """The limit is on all rows."""

    needs_labels: ClassVar[bool] = False

    def at_the_top(self) -> tuple[str, dict[str, Any]]:
        return "rec_at_k", {}

    def scorer(self) -> scorers.Scorer:
        return scorers.recall_at_top_scorer(top_fraction=self.target.rate, pos_label=self.pos_label)


class TruePositiveRate(ThresholdGoal):
    """Raise as few false alarms as possible while a share of the positives is caught."""

    def at_the_top(self) -> tuple[str, dict[str, Any]]:
        return "prec_at_rec", {}

    def ranking_error(
        self, scores: NDArray[Any], is_positive: NDArray[np.bool_], weights: Floats
    ) -> float:
        ahead = share_at_or_above(Sample(scores, weights).take(~is_positive), scores[is_positive])
        return np.sqrt(np.average(ahead**2, weights=weights[is_positive]))

    def scorer(self) -> scorers.Scorer:
        if self.n_outputs > 1:
            return scorers.neg_error_at_tpr_scorer(self.target.rate, self.pos_label)
        return scorers.neg_fpr_at_tpr_scorer(self.target.rate, self.pos_label)
