"""What one fit is about: the rows, their labels and the goal."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sktop.data.rows import Indices, Rows
from sktop.thresholds import Target


@dataclass(frozen=True)
class TopK:
    """The goal of having the right class among k guesses."""

    k: int
    macro: bool


@dataclass(frozen=True)
class Labelled:
    """Rows with each one's index in ``classes_``, and weights unless these are all equal."""

    rows: Rows
    codes: NDArray[np.integer]
    weights: NDArray[np.float64] | None = None

    def weights_of(self, indices: Indices) -> NDArray[np.float64] | None:
        return None if self.weights is None else self.weights[indices]


@dataclass(frozen=True)
class Problem:
    """The data of a fit, after all checks.

    Attributes
    ----------
    data : Labelled
    usable : ndarray of int
        The rows for training and validation: not held out for the threshold, and with a weight.
    validation : Labelled or None
        The caller's own validation rows.
    n_classes : int
    goal : Target or TopK
    positive : int
        The index of the positive class, if the goal is a Target.
    categories : list
        Those of the table's encoder, or nothing for the user's own input.
    """

    data: Labelled
    usable: Indices
    validation: Labelled | None
    n_classes: int
    goal: Target | TopK
    positive: int
    categories: list[list[str] | None]

    @property
    def is_binary(self) -> bool:
        """Whether the module has a single output."""
        return isinstance(self.goal, Target) and self.n_classes == 2

    @property
    def n_outputs(self) -> int:
        return 1 if self.is_binary else self.n_classes

    @cached_property
    def row_counts(self) -> NDArray[np.intp]:
        """The usable rows of each class."""
        return np.bincount(self.data.codes[self.usable], minlength=self.n_classes)

    @cached_property
    def class_counts(self) -> NDArray[np.float64]:
        """The weight of each class, in rows; (negatives, positives) if there is one output."""
        codes, weights = self.data.codes[self.usable], self.data.weights_of(self.usable)
        totals = np.bincount(codes, weights, minlength=self.n_classes).astype(np.float64)
        totals *= len(codes) / totals.sum()
        return totals[[1 - self.positive, self.positive]] if self.is_binary else totals

    def targets(self, codes: NDArray[np.integer]) -> NDArray[np.float32 | np.int64]:
        """Return the labels as losses take them."""
        if self.is_binary:
            return (codes == self.positive).astype(np.float32)
        return codes.astype(np.int64)
