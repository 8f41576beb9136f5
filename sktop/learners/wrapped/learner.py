"""Fitting a classifier on some of the rows, or one on each fold."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from sktop.data.dataset import Data, Scored, join, take
from sktop.data.oversampling import threshold_set_elsewhere
from sktop.data.splits import CROSS_FIT_FOLDS, Split
from sktop.goals.base import FitScores, Goal
from sktop.goals.splitting import calibrate_on_all, split_rows
from sktop.learners.base import Learner
from sktop.learners.wrapped.cross_fit import FoldMedian
from sktop.learners.wrapped.cv import CV, read_cv
from sktop.learners.wrapped.forwarding import params_of_rows
from sktop.learners.wrapped.model import WrappedModel, frame_columns, uses_probabilities
from sktop.typing import Estimator, Indices, Params


@dataclass
class FrozenLearner(Learner):
    """The classifier is fitted already, so all rows set the threshold."""

    estimator: Estimator

    def split(self, data: Data, validation: Data | None, goal: Goal) -> Split:
        return calibrate_on_all(data, goal)

    def fit(self, data: Data, split: Split, goal: Goal) -> WrappedModel:
        estimator, columns = self._fitted(data, split, goal), frame_columns(data.X)
        # A frozen classifier may have seen these columns in another order.
        seen = list(map(str, getattr(estimator, "feature_names_in_", [])))
        columns = seen if columns and {*seen} == {*columns} else columns
        self.model = WrappedModel(estimator, goal, columns)
        return self.model

    def _fitted(self, data: Data, split: Split, goal: Goal) -> Estimator:
        return self.estimator

    def score(self, data: Data, rows: Indices) -> Scored:
        return _scored(self.model, data, rows)

    def score_split(self, data: Data, split: Split, goal: Goal) -> FitScores:
        scores, fitted = super().score_split(data, split, goal), self.model.estimator
        member = fitted.estimators[0] if isinstance(fitted, FoldMedian) else fitted
        # Probabilities are taken as they are. Decision values have no scale of their own.
        rows = None if uses_probabilities(member) else scores.calibration
        return replace(scores, for_temperature=rows)


def _scored(model: WrappedModel, data: Data, rows: Indices) -> Scored:
    X = data.X if len(rows) == len(data.codes) else take(data.X, rows)
    return data.scored(rows, model.scores(X, lambda scores: scores))


@dataclass
class WrappedLearner(FrozenLearner):
    """Fits clones of the classifier. The two dicts are the arguments of its fit, and of `cv`."""

    cv: CV
    cross_fit: bool | str
    random_state: int | np.random.RandomState | None
    fit_params: Params
    split_params: Params
    _out_of_fold: Scored | None = None

    def split(self, data: Data, validation: Data | None, goal: Goal) -> Split:
        if self.cv is not None:
            self._folds = read_cv(self.cv, self.split_params, data, goal, self.cross_fit)
            if len(self._folds) == 1:
                return Split(*self._folds[0], data)
            return Split(data.active, data.active[:0], data, cross_fit=True)
        seed = self.random_state
        if seed is not None:
            seed = check_random_state(seed).randint(2**31 - 1)
        split = split_rows(
            data,
            validation,
            goal,
            calibration_rng=np.random.default_rng(seed),
            fold_rng=np.random.default_rng(seed),
            cross_fit=self.cross_fit,
        )
        if split.cross_fit and split.folds is not None:
            self._folds = [split.folds.split(fold) for fold in range(CROSS_FIT_FOLDS)]
        return split

    def _fitted(self, data: Data, split: Split, goal: Goal) -> Estimator:
        if not split.cross_fit:
            return self._fit_clone(data, data.oldest_first(split.training))
        members, scored = [], []
        for train, test in self._folds:
            members.append(self._fit_clone(data, train))
            if len(test):
                scored.append(_scored(WrappedModel(members[-1], goal), data, test))
        self._out_of_fold = reduce(join, scored)
        return FoldMedian(members, None if goal.flagged is None else goal.pos_label)

    def _fit_clone(self, data: Data, rows: Indices) -> Estimator:
        try:
            estimator = clone(self.estimator)
        except RuntimeError as error:
            raise RuntimeError(
                f"{error}. Pass that parameter in a form that the constructor keeps as it is, such "
                "as a tuple for CatBoost's cat_features; or fit the classifier yourself, and pass "
                "it in a FrozenEstimator with new rows."
            ) from error
        params = params_of_rows(self.fit_params, rows, len(data.codes))
        with threshold_set_elsewhere():
            estimator.fit(take(data.X, rows), data.classes[data.codes[rows]], **params)
        return estimator

    def out_of_fold(self) -> Scored | None:
        return self._out_of_fold
