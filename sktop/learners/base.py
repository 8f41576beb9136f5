"""The interfaces of a learner and of the model that it fits. Free of torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from sktop.data.checks import warn
from sktop.data.dataset import Data, Scored
from sktop.data.rows import sample_of
from sktop.data.splits import Split
from sktop.goals.base import FitScores, Goal
from sktop.typing import Array, Floats, Indices, Matrix, State

# From a batch's scores, of shape (rows, outputs), to what is kept of them.
Finish = Callable[[Floats], Array]

# Training rows that are scored to look for ties: in a cross-fit, and of a class not held out.
_MAX_TRAINING_ROWS = 20_000
_MAX_OTHER_ROWS = 200


class Model(ABC):
    """What a fit has learnt. Scoring changes no state, so threads may share a model."""

    @abstractmethod
    def scores(self, X: Matrix, finish: Finish) -> Array:
        """Return ``finish(scores)`` for the rows of X."""

    def exact_near(self, thresholds: list[float]) -> Self:
        """Return a model that may round its scores, if they keep their side of these thresholds."""
        return self

    @abstractmethod
    def attributes(self) -> State:
        """Return the estimator's public attributes."""

    @abstractmethod
    def with_attributes(self, attributes: State) -> Self:
        """Return the model as the estimator's attributes now have it: users may change them."""

    @abstractmethod
    def state(self) -> State:
        """Return the model's part of the saved format."""


class Learner(ABC):
    """Makes one model. Its methods are called in their order here."""

    @abstractmethod
    def split(self, data: Data, validation: Data | None, goal: Goal) -> Split:
        """Divide the rows by `sktop.goals.splitting`, under this learner's seed and settings."""

    @abstractmethod
    def fit(self, data: Data, split: Split, goal: Goal) -> Model:
        """Learn from the training rows."""

    def out_of_fold(self) -> Scored | None:
        """Return each member's scores of rows that it was not trained on, if it has any."""
        return None

    @abstractmethod
    def score(self, data: Data, rows: Indices) -> Scored:
        """Return the model's scores of some rows of this fit's data, or of its validation data."""

    def score_split(self, data: Data, split: Split, goal: Goal) -> FitScores:
        """Return the scores that a goal calibrates its rule on."""
        out_of_fold, target = self.out_of_fold(), goal.target
        if target is None:
            return FitScores(for_temperature=out_of_fold)
        validation = None
        if split.validation is not None:
            validation = self.score(split.validation, split.validation.active)
        elif out_of_fold is not None:
            rows, first = np.unique(out_of_fold.rows, return_index=True)
            validation = data.scored(rows, out_of_fold.scores[first])

        rows, size = split.training, _MAX_TRAINING_ROWS
        if not split.cross_fit:
            rows, size = rows[~target.counts(data.codes[rows] == goal.positive)], _MAX_OTHER_ROWS
        training = None
        if goal.flagged is not None and len(rows):
            training = self.score(data, rows[sample_of(len(rows), size)])

        if split.cross_fit or split.source is split.validation:
            calibration = validation
        elif len(split.calibration):
            calibration = self.score(split.source, split.calibration)
        else:
            warn(
                f"No row could be held out, so the threshold is set on training rows and {target} "
                f"may be missed by far. It needs at least {target.min_rows:,} held-out rows. Add "
                "data."
            )
            calibration = self.score(data, split.training)
        return FitScores(calibration, validation, out_of_fold, training)
