"""Which rows train, which validate, and which set the threshold."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sktop.data.dataset import Data
from sktop.data.rows import Indices


@dataclass(frozen=True)
class Split:
    """How a fit uses its rows.

    Attributes
    ----------
    training : ndarray of int
        The rows that a learner may use, also for validation folds.
    held_out : ndarray of int
        The rows of `source` that set the threshold.
    source : Data
        The fit's data, or the caller's validation rows.
    validation : Data or None
        The caller's validation rows, which replace the folds.
    """

    training: Indices
    held_out: Indices
    source: Data
    validation: Data | None = None


class Folds:
    """Stratified validation rows that move on from one member to the next.

    So a row that one member validates on is trained on by the others. Every class keeps a row for
    training in every member.

    Parameters
    ----------
    rows : ndarray of int
        The rows to divide.
    codes : ndarray of int
        The class of every row of the data.
    fraction : float
        The share of each class in a member's validation rows.
    rng : numpy.random.Generator
    every_class : bool
        Whether a class with two rows or more must be in every fold, however small its share.
    """

    def __init__(
        self,
        rows: Indices,
        codes: NDArray[np.integer],
        fraction: float,
        rng: np.random.Generator,
        *,
        every_class: bool,
    ) -> None:
        shuffled = rng.permutation(rows)
        by_class = shuffled[np.argsort(codes[shuffled], kind="stable")]
        self._classes = np.split(by_class, np.flatnonzero(np.diff(codes[by_class])) + 1)
        # A random offset rounds each class's share up or down in proportion.
        self._offsets = rng.random(len(self._classes))
        self.fraction = fraction
        self._fewest = int(every_class and fraction > 0)

    def split(self, member: int) -> tuple[Indices, Indices]:
        """Return a member's training rows and validation rows, each sorted."""
        training, validation = [], []
        for rows, offset in zip(self._classes, self._offsets, strict=True):
            share = max(self.fraction * len(rows), self._fewest)
            start, stop = int(member * share + offset), int((member + 1) * share + offset)
            size = min(stop - start, len(rows) - 1)
            turned = np.roll(rows, -start)
            validation.append(turned[:size])
            training.append(turned[size:])
        return np.sort(np.concatenate(training)), np.sort(np.concatenate(validation))

    def first_of_each_class(self) -> Indices:
        return np.array([rows[0] for rows in self._classes])
