"""What the splitter in `sktop.goals.splitting` returns: a `Split`, with its `Folds`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sktop.data.dataset import Data
from sktop.typing import Indices, Mask

# The number of folds of a cross-fit, unless the user gives one.
CROSS_FIT_FOLDS = 6
# The default of the parameter `validation_fraction`.
VALIDATION_FRACTION = 0.125


class Folds:
    """Stratified validation folds, one for each member of an ensemble.

    A row that one member validates on is trained on by the others. Every class keeps a row for
    training in every member.

    Parameters
    ----------
    rows : ndarray of int
        The rows to divide, sorted.
    codes : ndarray of int
        The class of every row of the data.
    fraction : float
        The share of each class in a member's validation rows.
    rng : numpy.random.Generator
    every_class : bool
        Whether a class with two rows or more must be in every fold, however small its share.
    groups : ndarray of int, optional
        The group of every row of the data. Whole groups are then divided, each under its rarest
        class.
    """

    def __init__(
        self,
        rows: Indices,
        codes: Indices,
        fraction: float,
        rng: np.random.Generator,
        *,
        every_class: bool,
        groups: Indices | None = None,
    ) -> None:
        self._rows, self._codes, self._groups = rows, codes, groups
        shuffled = rng.permutation(rows)
        if groups is not None:
            # One row stands for each group. Large groups would lead a shuffle of all rows.
            rarest_first = rows[np.argsort(np.bincount(codes[rows])[codes[rows]], kind="stable")]
            _, first = np.unique(groups[rarest_first], return_index=True)
            shuffled = rng.permutation(rarest_first[first])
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
            rotated = np.roll(rows, -start)
            validation.append(rotated[:size])
            training.append(rotated[size:])
        if self._groups is not None:
            left_out = np.isin(self._groups[self._rows], self._groups[np.concatenate(validation)])
            return self._rows[~left_out], self._rows[left_out]
        return np.sort(np.concatenate(training)), np.sort(np.concatenate(validation))

    def suit(self, is_enough: Callable[[Mask], bool], n_members: int) -> bool:
        """Return whether each member has enough classes on both sides, which groups can prevent."""
        if self._groups is None:
            return True
        size = int(self._codes.max()) + 1
        parts = (rows for member in range(n_members) for rows in self.split(member))
        return all(is_enough(np.bincount(self._codes[x], minlength=size) > 0) for x in parts)

    def first_of_each_class(self) -> Indices:
        return self._rows[np.unique(self._codes[self._rows], return_index=True)[1]]


@dataclass(frozen=True)
class Split:
    """How a fit uses its rows.

    Attributes
    ----------
    training : ndarray of int
        The rows that a learner may use, also for validation folds.
    calibration : ndarray of int
        The rows of `source` that set the threshold.
    source : Data
        The fit's data, or the caller's validation rows.
    validation : Data or None
        The caller's validation rows, which replace the folds.
    cross_fit : bool
        Whether out-of-fold scores set the threshold. The folds then partition the training rows.
    folds : Folds or None
        The validation rows of an ensemble's members, among the training rows.
    """

    training: Indices
    calibration: Indices
    source: Data
    validation: Data | None = None
    cross_fit: bool = False
    folds: Folds | None = None
