"""Fitting a classifier on some of the rows, or one on each fold."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.utils import check_random_state

from sktop.data.dataset import Data, Scored, join, take
from sktop.data.duplicates import threshold_set_elsewhere
from sktop.data.rows import Indices
from sktop.data.splits import CROSS_FIT_FOLDS, Folds, Split
from sktop.goals.base import Goal
from sktop.goals.holding import cross_fits
from sktop.learners.base import Learner
from sktop.learners.wrapped.folds import FoldAverage
from sktop.learners.wrapped.forwarding import cut_params
from sktop.learners.wrapped.model import WrappedModel, frame_columns

Parts = tuple[Indices, Indices]


@dataclass
class FrozenLearner(Learner):
    """The classifier is fitted already, so all rows set the threshold."""

    estimator: Any

    def split(self, data: Data, validation: Data | None, goal: Goal) -> Split:
        goal.check_held_out(data, data.active)
        return Split(data.active[:0], data.active, data)

    def fit(self, data: Data, split: Split, goal: Goal) -> WrappedModel:
        pos_label = goal.classes.tolist()[goal.positive]
        estimator, columns = self._fitted(data, split, pos_label), frame_columns(data.X)
        # A frozen classifier may have seen these columns in another order.
        own = list(map(str, getattr(estimator, "feature_names_in_", [])))
        self.model = WrappedModel(
            estimator, pos_label, own if columns and {*own} == {*columns} else columns
        )
        return self.model

    def _fitted(self, data: Data, split: Split, pos_label: Any) -> Any:
        return self.estimator

    def score(self, data: Data, rows: Indices) -> Scored:
        return _scored(self.model, data, rows)


def _scored(model: WrappedModel, data: Data, rows: Indices) -> Scored:
    X = data.X if len(rows) == len(data.codes) else take(data.X, rows)
    return data.scored(rows, model.scores(X, lambda scores: scores))


@dataclass
class WrappedLearner(FrozenLearner):
    """Fits clones of the classifier. The two dicts are the arguments of its fit, and of `cv`."""

    cv: Any
    cross_fit: bool | str
    random_state: Any
    fit_params: dict[str, Any]
    split_params: dict[str, Any]
    _folds: list[Parts] = field(default_factory=list)
    _out_of_fold: Scored | None = None

    def split(self, data: Data, validation: Data | None, goal: Goal) -> Split:
        if self.cv is not None:
            return self._given_split(data, goal)
        seed = self.random_state
        if seed is not None:
            seed = check_random_state(seed).randint(2**31 - 1)
        seed = np.random.SeedSequence(seed)

        def folds() -> Folds:
            rng, share = np.random.default_rng(seed), 1 / CROSS_FIT_FOLDS
            return Folds(data.active, data.codes, share, rng, every_class=False, groups=data.groups)

        if not cross_fits(self.cross_fit, goal, data, None, CROSS_FIT_FOLDS, folds):
            return goal.split(data, None, np.random.default_rng(seed))
        self._folds = list(map(folds().split, range(CROSS_FIT_FOLDS)))
        return Split(data.active, data.active[:0], data, cross_fit=True)

    def _given_split(self, data: Data, goal: Goal) -> Split:
        labels, splitter, params = data.classes[data.codes], self.cv, self.split_params
        if isinstance(splitter, Integral) and data.groups is not None:
            splitter, params = StratifiedGroupKFold(splitter), {"groups": data.groups}
        elif isinstance(splitter, Integral):
            params = {}
        splits = check_cv(splitter, labels, classifier=True).split(data.X, labels, **params)
        if not cross_fits(self.cross_fit, goal, data, None, 2, None):
            [(train, held)] = _checked(deque(splits, maxlen=1), data)
            goal.check_held_out(data, held)
            return Split(train, held, data)
        self._folds = _checked(splits, data)
        tested = np.concatenate([held for _, held in self._folds])
        if len(np.unique(tested)) < len(tested):
            raise ValueError(
                "With cross_fit, no row may be among the test rows of two splits of cv. Pass a "
                "number of folds, or a splitter such as StratifiedKFold."
            )
        goal.check_held_out(data, tested)
        return Split(data.active, data.active[:0], data, cross_fit=True)

    def _fitted(self, data: Data, split: Split, pos_label: Any) -> Any:
        if not split.cross_fit:
            return self._fit_clone(data, split.training)
        members = [self._fit_clone(data, train) for train, _ in self._folds]
        pairs = zip(members, self._folds, strict=True)
        parts = (
            _scored(WrappedModel(x, pos_label), data, held) for x, (_, held) in pairs if len(held)
        )
        self._out_of_fold = reduce(join, parts)
        return FoldAverage(members, pos_label)

    def _fit_clone(self, data: Data, rows: Indices) -> Any:
        try:
            estimator = clone(self.estimator)
        except RuntimeError as error:
            raise RuntimeError(
                f"{error}. Pass that parameter in a form that the constructor keeps as it is, such "
                "as a tuple for CatBoost's cat_features; or fit the classifier yourself, and pass "
                "it in a FrozenEstimator with new rows."
            ) from error
        params = cut_params(self.fit_params, rows, len(data.codes))
        with threshold_set_elsewhere():
            estimator.fit(take(data.X, rows), data.classes[data.codes[rows]], **params)
        return estimator

    def out_of_fold(self) -> Scored | None:
        return self._out_of_fold


def _checked(splits: Iterable[Parts], data: Data) -> list[Parts]:
    """Return the active training rows and test rows of the user's splits."""
    rows = np.arange(len(data.codes))
    checked: list[Parts] = []
    for split in splits:
        train, held = (rows[part][np.isin(rows[part], data.active)] for part in split)
        if np.isin(held, train).any() or len(np.unique(held)) < len(held):
            raise ValueError(
                "A split of cv repeats test rows, or has them among its training rows too. "
                "The threshold needs distinct rows that the classifier has not seen."
            )
        if data.groups is not None and np.isin(data.groups[held], data.groups[train]).any():
            raise ValueError(
                "A split of cv has groups on both of its sides, so the threshold would be set on "
                "groups that the classifier has seen. Set cv=None, or pass a splitter that keeps "
                "groups apart, such as GroupShuffleSplit(1, test_size=0.25)."
            )
        if not data.counts(train).all():
            raise ValueError(
                "The training rows of a split of cv hold only one class. Use a stratified "
                "splitter, or a smaller test part."
            )
        checked.append((train, np.sort(held)))
    if not checked:
        raise ValueError("cv gave no split. A generator serves once only; pass a list.")
    return checked
