"""Validation folds for the members of an ensemble."""

import numpy as np
from numpy.typing import NDArray

from sktop.data.rows import Indices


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
        self._fraction = fraction
        self._fewest = int(every_class and fraction > 0)

    def split(self, member: int) -> tuple[Indices, Indices]:
        """Return a member's training rows and validation rows, each sorted."""
        training, validation = [], []
        for rows, offset in zip(self._classes, self._offsets, strict=True):
            share = max(self._fraction * len(rows), self._fewest)
            start, stop = int(member * share + offset), int((member + 1) * share + offset)
            size = min(stop - start, len(rows) - 1)
            turned = np.roll(rows, -start)
            validation.append(turned[:size])
            training.append(turned[size:])
        return np.sort(np.concatenate(training)), np.sort(np.concatenate(validation))
