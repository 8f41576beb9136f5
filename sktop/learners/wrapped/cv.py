"""The splits of the wrapper's parameter `cv`, checked for what would leak into the threshold."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import StratifiedGroupKFold, TimeSeriesSplit, check_cv

from sktop.data.dataset import Data
from sktop.goals.base import Goal
from sktop.goals.splitting import cannot_cross_fit, check_calibration_rows, cross_fit_obstacle
from sktop.typing import Indices, Params

CV: TypeAlias = Any  # a number of folds, any object with `split`, or an iterable of splits


def read_cv(
    cv: CV, params: Params, data: Data, goal: Goal, cross_fit: bool | str
) -> list[tuple[Indices, Indices]]:
    """Return the training and test rows of each split. Several of them make a cross-fit."""
    splits = list(_splits(cv, params, data))
    if not splits:
        raise ValueError("cv gave no split. A generator serves once only; pass a list.")
    obstacle = cross_fit_obstacle(data, goal)
    if len(splits) == 1:
        obstacle = "cv gives only one split. Pass a number of folds"
    if cross_fit is True and obstacle:
        raise cannot_cross_fit(obstacle)
    if isinstance(cv, TimeSeriesSplit) and cross_fit is not True:
        splits = splits[-1:]  # which trains on the rows of all the others
    if len(splits) > 1 and (obstacle or not cross_fit):
        raise ValueError(
            f"cv gives {len(splits)} splits, and only a cross-fit can use more than one. "
            f"{obstacle or 'Set cross_fit=True'}; or set cv=None, or pass one split, such as "
            "StratifiedShuffleSplit(1, test_size=0.2)."
        )
    checked = [_check_split(data, *split) for split in splits]
    tested = np.concatenate([test for _, test in checked])
    if len(np.unique(tested)) < len(tested):
        raise ValueError(
            "With cross_fit, no row may be among the test rows of two splits of cv. Pass a "
            "number of folds, or a splitter such as StratifiedKFold."
        )
    check_calibration_rows(data, tested, goal)
    return checked


def _splits(cv: CV, params: Params, data: Data) -> Iterable[tuple[ArrayLike, ArrayLike]]:
    labels = data.classes[data.codes]
    if isinstance(cv, Integral) and data.groups_given and data.groups is not None:
        return StratifiedGroupKFold(cv).split(data.X, labels, data.groups)
    if isinstance(cv, TimeSeriesSplit):
        order = data.oldest_first(data.active)
        return [(order[train], order[test]) for train, test in cv.split(order)]
    params = {} if isinstance(cv, Integral) else params
    return check_cv(cv, labels, classifier=True).split(data.X, labels, **params)


def _check_split(data: Data, *parts: ArrayLike) -> tuple[Indices, Indices]:
    """Return the active training rows and test rows of one split."""
    rows = np.arange(len(data.codes))
    given = (rows[np.asarray(part)] for part in parts)
    train, test = (part[np.isin(part, data.active)] for part in given)
    if np.isin(test, train).any() or len(np.unique(test)) < len(test):
        raise ValueError(
            "A split of cv repeats test rows, or has them among its training rows too. "
            "The threshold needs distinct rows that the classifier has not seen."
        )
    if data.groups is not None and not data.groups_given and data.times is None:
        # Duplicates, which cv knows nothing of, all go to the side of a random one of them.
        shuffled, chosen = np.random.default_rng(0).permutation(data.active), rows.copy()
        chosen[data.groups[shuffled]] = shuffled
        leaders = chosen[data.groups[data.active]]
        train, test = (data.active[np.isin(leaders, part)] for part in (train, test))
    if data.times is not None:
        start = data.times[test].min(initial=np.inf)
        if (data.times[train] > start).any():
            raise ValueError(
                "With time_ordered, the test rows of cv must all be later than its training rows. "
                "Set cv=None, or pass a splitter such as TimeSeriesSplit."
            )
        train = train[data.times[train] < start]  # rows of one time stay on one side
        if not data.groups_given:
            train = np.intersect1d(train, data.without(test))  # and no copy of a test row trains
    if data.groups is not None and np.isin(data.groups[test], data.groups[train]).any():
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
    return train, np.sort(test)
