"""The validation measure: a smooth summary of the ranking near the operating point.

The rate at the operating point itself rests on a handful of validation rows, and stopping on it
would follow their noise.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sktop.modules.decision import positive_score
from sktop.thresholds import Target
from sktop.training.problem import Problem, TopK

Floats = NDArray[np.float64]


class Measure:
    """Turns a member's validation scores into an error from 0 (best) upwards."""

    def __init__(self, problem: Problem) -> None:
        self.goal, self.positive = problem.goal, problem.positive
        self.has_rest = not problem.is_binary
        self.summary_size = 2 if self.has_rest and isinstance(self.goal, Target) else 1
        self.class_weights = np.ones(problem.n_classes)
        if isinstance(self.goal, TopK) and self.goal.macro:
            given = problem.validation
            counts = problem.class_counts if given is None else np.bincount(given.codes)
            self.class_weights = 1 / np.where(counts > 0, counts, 1)

    def summarize(self, scores: Tensor, codes: Tensor) -> Tensor:
        """Reduce scores (..., rows, outputs) to the `summary_size` numbers that a row needs."""
        if isinstance(self.goal, TopK):
            own = scores.gather(-1, codes[..., None])
            return (scores >= own).sum(dim=-1, keepdim=True).to(scores.dtype)
        score = positive_score(scores, self.positive)
        if not self.has_rest:
            return score[..., None]
        rest = scores.clone()
        rest[..., self.positive] = -torch.inf
        return torch.stack([score, (rest.argmax(dim=-1) != codes).to(score.dtype)], dim=-1)

    def weights(self, codes: NDArray[Any], weights: Floats | None) -> Floats:
        """Return how much each validation row counts."""
        return self.class_weights[codes] * (1.0 if weights is None else weights)

    def error(self, summary: NDArray[Any], codes: NDArray[Any], weights: Floats) -> float:
        """Return the error of one member's validation rows."""
        if isinstance(self.goal, TopK):
            # 0 for the best rank, a half between the ranks k and k + 1, and then towards 1.
            lag = ((summary[:, 0] - 1) / (self.goal.k - 0.5)) ** 2
            return float(np.average(lag / (1 + lag), weights=weights))
        is_positive = codes == self.positive
        rivals = ~is_positive if self.goal.kind != "top_fraction" else np.ones_like(is_positive)
        ahead = _share_ahead(summary[is_positive, 0], summary[rivals, 0], weights[rivals])
        if self.goal.kind == "tpr":
            error = np.sqrt(np.average(ahead**2, weights=weights[is_positive]))
        else:
            allowed = max(self.goal.rate, 1 / np.count_nonzero(rivals))
            error = np.average(ahead / (ahead + allowed), weights=weights[is_positive])
        if self.has_rest:
            error += np.average(summary[~is_positive, 1], weights=weights[~is_positive])
        return float(error)

    def auc(self, summary: NDArray[Any], codes: NDArray[Any], weights: Floats) -> float:
        """Return the area under the ROC curve."""
        mine = codes == self.positive
        ahead = _share_ahead(summary[mine, 0], summary[~mine, 0], weights[~mine])
        return float(np.clip(1 - np.average(ahead, weights=weights[mine]), 0, 1))

    def threshold(self, summary: NDArray[Any], codes: NDArray[Any], weights: Floats) -> float:
        """Return the plain quantile at which these rows meet the operating point."""
        assert isinstance(self.goal, Target)
        kind = self.goal.kind
        chosen = (kind == "top_fraction") | ((codes == self.positive) == (kind == "tpr"))
        scores = summary[chosen, 0]
        order = np.argsort(-scores)
        above = np.cumsum(weights[chosen][order])
        return float(scores[order[np.searchsorted(above[:-1], self.goal.rate * above[-1])]])


def _share_ahead(scores: NDArray[Any], rivals: NDArray[Any], weights: Floats) -> Floats:
    """Return the share of the rivals' weight that is at or above each score."""
    order = np.argsort(rivals)
    below = np.concatenate([[0.0], np.cumsum(weights[order])])
    return 1 - below[np.searchsorted(rivals[order], scores)] / below[-1]
