"""Fitting a classifier on some of the rows."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state

from sktop.data.dataset import Data, Scored, take
from sktop.data.rows import Indices
from sktop.data.splits import Split
from sktop.goals.base import Goal
from sktop.learners.base import Learner
from sktop.learners.wrapped.forwarding import cut_params
from sktop.learners.wrapped.model import WrappedModel


@dataclass
class FrozenLearner(Learner):
    """The classifier is fitted already, so all rows set the threshold."""

    estimator: Any

    def split(self, data: Data, validation: Data | None, goal: Goal) -> Split:
        return Split(data.active[:0], data.active, data)

    def fit(self, data: Data, split: Split, goal: Goal) -> WrappedModel:
        estimator = self._fitted(data, split.training)
        self.model = WrappedModel(estimator, goal.classes.tolist()[goal.positive])
        return self.model

    def _fitted(self, data: Data, rows: Indices) -> Any:
        return self.estimator

    def score(self, data: Data, rows: Indices) -> Scored:
        X = data.X if len(rows) == len(data.codes) else take(data.X, rows)
        return data.scored(rows, self.model.scores(X, lambda scores: scores))


@dataclass
class WrappedLearner(FrozenLearner):
    """Fits a clone of the classifier. The two dicts are the arguments of its fit, and of `cv`."""

    cv: Any
    random_state: Any
    fit_params: dict[str, Any]
    split_params: dict[str, Any]

    def split(self, data: Data, validation: Data | None, goal: Goal) -> Split:
        if self.cv is None:
            seed = self.random_state
            if seed is not None:
                seed = check_random_state(seed).randint(2**31 - 1)
            return goal.split(data, None, np.random.default_rng(seed))

        labels, rows = data.classes[data.codes], np.arange(len(data.codes))
        splitter = check_cv(self.cv, labels, classifier=True)
        last = deque(splitter.split(data.X, labels, **self.split_params), maxlen=1)
        if not last:
            raise ValueError("cv gave no split. A generator serves once only; pass a list.")
        train, held = (rows[part][np.isin(rows[part], data.active)] for part in last[0])
        if np.isin(held, train).any() or len(np.unique(held)) < len(held):
            raise ValueError(
                "The last split of cv repeats test rows, or has them among its training rows too. "
                "The threshold needs distinct rows that the classifier has not seen."
            )
        if not data.counts(train).all():
            raise ValueError(
                "The training rows of the last split of cv hold only one class. Use a stratified "
                "splitter, or a smaller test part."
            )
        goal.check_held_out(data, held)
        return Split(train, np.sort(held), data)

    def _fitted(self, data: Data, rows: Indices) -> Any:
        estimator, params = (
            clone(self.estimator),
            cut_params(self.fit_params, rows, len(data.codes)),
        )
        estimator.fit(take(data.X, rows), data.classes[data.codes[rows]], **params)
        return estimator
