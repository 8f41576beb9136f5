"""Probabilities from a threshold model's scores: Platt's scaling, for any number of classes."""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from sktop.data.dataset import Floats, Scored


def _by_class(scores: Floats, positive: int) -> Floats:
    """Give a binary model's one score to the positive class, and zero to the other."""
    return scores if scores.shape[1] > 1 else scores * (np.arange(2) == positive)


class Probabilities(NamedTuple):
    """They are the softmax of ``scale * scores + biases``."""

    scale: float
    biases: list[float]

    @classmethod
    def fit(cls, rows: Scored, positive: int) -> Self:
        """Minimise the cross-entropy of rows that are weighted to the data's class balance."""
        scores = _by_class(rows.scores, positive)
        n_rows, n_classes = scores.shape
        centres = scores.mean(axis=0)
        unit = (scores - centres).std() or 1.0
        scores = (scores - centres) / unit
        weights = np.ones(n_rows) if rows.weights is None else rows.weights
        weights = weights[:, None] / weights.sum()
        # One imagined mistake in each class keeps a perfect validation from giving 0 and 1.
        doubt = 1 / (np.bincount(rows.codes)[rows.codes, None] + 2)
        wanted = np.where(
            np.arange(n_classes) == rows.codes[:, None], 1 - doubt, doubt / (n_classes - 1)
        )

        def cross_entropy(x: Floats) -> tuple[float, Floats]:
            logs = log_softmax(x[0] * scores + x[1:], axis=1)
            pull = weights * (np.exp(logs) - wanted)
            return -np.sum(weights * wanted * logs), np.append(np.sum(pull * scores), pull.sum(0))

        # A scale above zero keeps the ranking.
        bounds, start = [(1e-6, None)] + [(None, None)] * n_classes, np.eye(n_classes + 1)[0]
        x = minimize(cross_entropy, start, jac=True, bounds=bounds, tol=1e-10).x
        return cls(float(x[0] / unit), (x[1:] - x[0] / unit * centres).tolist())

    def of(self, scores: Floats, positive: int) -> Floats:
        return softmax(self.scale * _by_class(scores, positive) + self.biases, axis=1)
