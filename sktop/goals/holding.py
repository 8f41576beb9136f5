"""Which rows keep a goal's promise: held-out ones, or all rows by cross-fitting."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sktop.data.checks import warn
from sktop.data.dataset import Data
from sktop.data.rows import Indices
from sktop.data.splits import Folds, Split
from sktop.goals.base import Goal


def hold_out(data: Data, drawn: Indices, validation: Data | None) -> Split:
    """Return the split that keeps sorted rows, and the rest of their groups, from training.

    Every class keeps a row for training, even if a drawn row or group must go back for that.
    """
    training = data.without(drawn)
    while len(lost := np.flatnonzero(data.counts(training) == 0)):
        first = data.active[np.argmax(data.codes[data.active] == lost[0])]
        drawn = drawn[
            drawn != first if data.groups is None else data.groups[drawn] != data.groups[first]
        ]
        training = data.without(drawn)
    return Split(training, drawn, data, validation)


def share_validation(
    goal: Goal, data: Data, validation: Data | None, draw: Callable[[Data], Indices]
) -> Split | None:
    """Return the split in which the caller's validation rows keep the promise, if they can.

    With a confidence, only a part of them does so, which has no say in early stopping.
    """
    if validation is None or goal.promise is None:
        return None
    if goal.promise.confidence is None:
        return Split(data.active, validation.active, validation, validation)
    if data.groups is not None:
        raise ValueError(
            "groups describes X alone, so a confidence cannot allow for the groups in X_val. Pass "
            "no X_val, or set the threshold on those rows afterwards, with "
            "OperatingPointClassifier(FrozenEstimator(model)).fit(X_val, y_val, groups=...)."
        )
    try:
        held_out = draw(validation)
    except ValueError as error:
        warn(
            f"X_val cannot set the threshold, so rows of X do, and it holds for rows like those. "
            f"In X_val: {error}"
        )
        return None
    rest = replace(validation, active=validation.without(held_out))
    return Split(data.active, held_out, validation, rest)


def check_cross_fit(choice: Any) -> Any:
    """Return the parameter `cross_fit`, checked."""
    if isinstance(choice, bool | np.bool_):
        return bool(choice)
    if not (isinstance(choice, str) and choice == "auto"):
        raise ValueError(f"cross_fit must be True, False or 'auto'; got {choice!r}.")
    return choice


def cross_fits(
    choice: Any,
    goal: Goal,
    data: Data,
    validation: Data | None,
    n_folds: int,
    folds: Callable[[], Folds] | None,
) -> bool:
    """Return whether a fit cross-fits. If it must and cannot, raise."""
    if not choice or goal.promise is None or (choice == "auto" and not goal.is_scarce(data)):
        return False
    if goal.promise.confidence is not None:
        obstacle = "No theorem covers out-of-fold scores, so it cannot have a confidence. Drop that"
    elif validation is not None:
        obstacle = "X_val replaces the folds. Join those rows to X"
    elif n_folds < 2:
        obstacle = "Each member leaves out one fold, so one is not enough. Raise n_members"
    elif not (
        goal.can_validate(data.independent_counts(data.active) >= n_folds)
        and (folds is None or folds().suit(goal.can_validate, n_folds))
    ):
        noun = "rows" if data.groups is None else "groups"
        obstacle = f"A class has too few {noun} for each of {n_folds} folds to get one. Add data"
    else:
        return True
    if choice == "auto":
        return False
    raise ValueError(f"cross_fit=True does not work here. {obstacle}, or set cross_fit=False.")
