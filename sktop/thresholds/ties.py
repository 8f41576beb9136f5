"""Rows of equal score next to a threshold, which it cannot part."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sktop.thresholds.target import Floats, Target

_FEWEST_ROWS = 5


def _equal(scores: Floats, score: float) -> NDArray[np.bool_]:
    # Equal rows may differ in their last bits, by their place in a batch.
    return np.abs(scores - score) <= 1e-12 * abs(score)


class Tie(NamedTuple):
    """The first score that a looser threshold would let pass.

    `tied` is the share of the rows that have it, and `passed` that of the rows beyond it.
    """

    score: float
    n_rows: int
    tied: float
    passed: float

    @classmethod
    def at(cls, threshold: float, direction: int, scores: Floats, weights: Floats | None) -> Self:
        """Find it among the rows that set a threshold, which is stricter in `direction`."""
        beyond = (scores > threshold) == (direction > 0)
        if beyond.all():
            return cls(np.nan, 0, 0.0, 1.0)
        score = direction * np.max(direction * scores[~beyond])
        tied = _equal(scores, score)
        shares = (float(np.average(rows, weights=weights)) for rows in (tied, beyond))
        return cls(score, int(tied.sum()), *shares)

    @property
    def is_heavy(self) -> bool:
        """Whether letting it pass would raise the rate by more than a quarter."""
        return self.n_rows >= _FEWEST_ROWS and self.tied > self.passed / 4

    def wastes(self, target: Target) -> bool:
        """Return whether it keeps most of the allowed rate unused."""
        return self.is_heavy and 2 * self.passed < target.error < self.passed + self.tied

    def complaint(self, target: Target, rivals: Floats) -> str | None:
        """Return a warning, unless the other class's scores show that the tie costs little."""
        if len(rivals) and _equal(rivals, self.score).mean() <= 0.1:
            return None
        outcome = f"flags {1 - self.passed if target.traits.is_floor else self.passed:.1%} of them"
        return (
            f"{self.tied:.0%} of the {target.traits.rows} tie at the score {self.score:.6g}. No "
            f"threshold can part them, so the one for {target} {outcome}. Use features or a model "
            "that give finer scores, or loosen the target."
        )
