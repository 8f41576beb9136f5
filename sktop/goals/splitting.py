"""The splitter: which rows train a model, which validate it, and which calibrate its threshold.

It keeps groups whole. It samples calibration rows within each stratum that gets a threshold of its
own, which is a segment or a class; of time-ordered rows it takes the latest.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from sktop.data.checks import warn
from sktop.data.dataset import Data
from sktop.data.labels import name_labels
from sktop.data.segments import rows_by_segment
from sktop.data.splits import CROSS_FIT_FOLDS, Folds, Split
from sktop.goals.base import Goal
from sktop.thresholds.conformal import shortage, too_few_groups
from sktop.thresholds.design_effect import count_groups, fewest_groups
from sktop.thresholds.precision import wanted_positives
from sktop.thresholds.target import (
    USUAL_SHARE,
    Target,
    calibration_size,
    counted_rows,
    refuse_weights,
)
from sktop.typing import Indices

Rng = np.random.Generator

# With fewer errors than this among the calibration rows, the rate varies by over 30% of itself.
_FEW_ERRORS = 10
# With fewer folds, each member loses much of its data. That pays only where a calibration split
# would set the threshold by its one worst score.
_FEW_FOLDS = 4
_TOO_FEW_ERRORS = 2
_SPARE_GROUPS = 5  # that a confidence must leave for training
_MAX_SCORES = 20_000_000  # that cross_fit="auto" may keep in memory


def split_rows(
    data: Data,
    validation: Data | None,
    goal: Goal,
    *,
    calibration_rng: Rng,
    fold_rng: Rng,
    cross_fit: bool | str,
    n_folds: int = CROSS_FIT_FOLDS,
    validation_fraction: float = 0.0,
) -> Split:
    """Divide the rows of a fit.

    Parameters
    ----------
    data : Data
    validation : Data or None
        The caller's validation rows. They replace the folds, and calibrate too where they can.
    goal : Goal
    calibration_rng, fold_rng : numpy.random.Generator
        These draw the calibration rows and the folds.
    cross_fit : bool or "auto"
        Whether out-of-fold scores calibrate. "auto" does so where calibration rows are scarce.
    n_folds : int
        The number of members, each of which gets a fold.
    validation_fraction : float
        The share of the training rows in a fold, unless the fit cross-fits. 0 gives empty folds.
    """
    if _wants_cross_fit(cross_fit, goal, data, n_folds):
        share, groups = 1 / n_folds, data.groups
        folds = Folds(data.active, data.codes, share, fold_rng, every_class=False, groups=groups)
        if _can_cross_fit(cross_fit, goal, data, validation, n_folds, folds):
            return Split(data.active, data.active[:0], data, cross_fit=True, folds=folds)
    split = _calibration_split(data, validation, goal, calibration_rng)
    fraction = validation_fraction if split.validation is None else 0.0
    folds = _validation_folds(data, split.training, goal, fraction, n_folds, fold_rng)
    return replace(split, folds=folds)


def split_by_cv(data: Data, goal: Goal, splits: Iterable[Any], cross_fit: bool | str) -> Split:
    """Divide the rows as the user's `cv` does: by its last split, or by all with a cross-fit."""
    cross_fits = _wants_cross_fit(cross_fit, goal, data, CROSS_FIT_FOLDS) and _can_cross_fit(
        cross_fit, goal, data, None, 2, None
    )
    parts = [_check_cv_split(data, x) for x in list(splits)[0 if cross_fits else -1 :]]
    if not parts:
        raise ValueError("cv gave no split. A generator serves once only; pass a list.")
    tested = np.concatenate([test for _, test in parts])
    if len(np.unique(tested)) < len(tested):
        raise ValueError(
            "With cross_fit, no row may be among the test rows of two splits of cv. Pass a "
            "number of folds, or a splitter such as StratifiedKFold."
        )
    _check_calibration_rows(data, tested, goal)
    if cross_fits:
        return Split(data.active, data.active[:0], data, cross_fit=True, cv_splits=parts)
    return Split(*parts[0], data)


def calibrate_on_all(data: Data, goal: Goal) -> Split:
    """Return the split for a model that is fitted already: every row calibrates."""
    _check_calibration_rows(data, data.active, goal)
    return Split(data.active[:0], data.active, data)


def check_cross_fit(choice: Any) -> bool | str:
    """Return the parameter `cross_fit`, checked."""
    if isinstance(choice, bool | np.bool_):
        return bool(choice)
    if not (isinstance(choice, str) and choice == "auto"):
        raise ValueError(f"cross_fit must be True, False or 'auto'; got {choice!r}.")
    return choice


# Cross-fitting and validation folds


def _wants_cross_fit(choice: bool | str, goal: Goal, data: Data, n_folds: int) -> bool:
    """Return whether it is asked for, or a calibration split would set only a rough threshold."""
    target = goal.target
    if target is None or choice != "auto":
        return target is not None and bool(choice)
    if len(data.active) * goal.n_outputs >= _MAX_SCORES:
        return False
    n_errors = _FEW_ERRORS if n_folds >= _FEW_FOLDS else _TOO_FEW_ERRORS
    if target.traits.among_alerts:
        n_positives = (
            _n_independent(data, _could_be_true(data, data.active, goal)) / data.n_segments
        )
        return bool(
            USUAL_SHARE * n_positives < 2 * wanted_positives(target) * n_errors / _FEW_ERRORS
        )
    n_rows: float = _n_independent(data, _counted(data, data.active, goal))
    if goal.weighs_classes_equally or goal.classwise:
        n_rows = min(n_rows, _balanced_size(data.independent_counts(data.active)))
    n_thresholds = len(data.classes) if goal.classwise else data.n_segments
    return bool(0 < USUAL_SHARE * n_rows / n_thresholds * target.error < n_errors)


def _can_cross_fit(
    choice: bool | str,
    goal: Goal,
    data: Data,
    validation: Data | None,
    n_folds: int,
    folds: Folds | None,
) -> bool:
    """Return whether a cross-fit is possible. If it is not, but was asked for, raise."""
    is_defined = goal.validation.is_defined
    if goal.target is not None and goal.target.confidence is not None:
        obstacle = "No theorem covers out-of-fold scores, so it cannot have a confidence. Drop that"
    elif data.time_ordered:
        obstacle = (
            "Members would score rows that are older than their training rows. Drop time_ordered"
        )
    elif validation is not None:
        obstacle = "X_val replaces the folds. Join those rows to X"
    elif n_folds < 2:
        obstacle = "Each member leaves out one fold, so one is not enough. Raise n_members"
    elif not (
        is_defined(data.independent_counts(data.active) >= n_folds)
        and (folds is None or folds.suit(is_defined, n_folds))
    ):
        noun = "rows" if data.groups is None else "groups"
        obstacle = f"A class has too few {noun} for each of {n_folds} folds to get one. Add data"
    else:
        return True
    if choice == "auto":
        return False
    raise ValueError(f"cross_fit=True does not work here. {obstacle}, or set cross_fit=False.")


def _validation_folds(
    data: Data, rows: Indices, goal: Goal, fraction: float, n_folds: int, rng: Rng
) -> Folds:
    """Return folds of the training rows, which are empty where a class cannot spare any."""
    if fraction:
        counts, is_defined = data.independent_counts(rows), goal.validation.is_defined
        # A ranking needs both of its sides in each fold; top-k needs only some row.
        every_class = goal.flagged is not None or bool(fraction * counts.max() < 1)
        folds = Folds(rows, data.codes, fraction, rng, every_class=every_class, groups=data.groups)
        if is_defined(counts >= 2) and folds.suit(is_defined, n_folds):
            return folds
        if goal.probability:
            raise ValueError(
                "probability=True needs validation rows, and a class has too few to spare any. "
                "Add data, pass X_val and y_val, or set probability=False."
            )
        warn(
            f"There are too few {'rows' if data.groups is None else 'groups'} of a class to "
            "set any aside for validation, so training runs without early stopping. Add data, "
            "or pass X_val and y_val."
        )
    return Folds(rows, data.codes, 0.0, rng, every_class=False, groups=data.groups)


# Calibration rows


def _calibration_split(data: Data, validation: Data | None, goal: Goal, rng: Rng) -> Split:
    """Take the calibration rows from the caller's validation rows if possible, or else from X."""
    if (target := goal.target) is None:
        return Split(data.active, data.active[:0], data, validation)
    if validation is not None:
        has_class = validation.counts(validation.active) > 0
        if not goal.validation.is_defined(has_class):
            raise ValueError("y_val needs both positive and negative rows. Add what it lacks.")
        if target.confidence is None:
            return Split(data.active, validation.active, validation, validation)
        if data.groups_given and data.groups is not None:
            raise ValueError(
                "groups describes X alone, so a confidence cannot allow for the groups in X_val. "
                "Pass no X_val, or set the threshold on those rows afterwards, with "
                "OperatingPointClassifier(FrozenEstimator(model)).fit(X_val, y_val, groups=...)."
            )
        # A guarantee needs rows that have no say in early stopping.
        try:
            calibration = _sample(validation, goal, target, rng)
        except ValueError as error:
            if data.time_ordered:  # the rows of X are older than those that stop its training
                raise
            warn(
                "X_val cannot set the threshold, so rows of X do, and it holds for rows like "
                f"those. In X_val: {error}"
            )
        else:
            rest = replace(validation, active=_rows_left(validation, calibration))
            return Split(data.active, calibration, validation, rest)
    calibration = _sample(data, goal, target, rng)
    if data.time_ordered:
        return Split(_rows_left(data, calibration), calibration, data, validation)
    # Every class keeps a row for training, even if a drawn row or group must go back for that.
    while len(lost := np.flatnonzero(data.counts(training := data.without(calibration)) == 0)):
        first = data.active[np.argmax(data.codes[data.active] == lost[0])]
        units = np.arange(len(data.codes)) if data.groups is None else data.groups
        calibration = calibration[units[calibration] != units[first]]
    return Split(training, calibration, data, validation)


def _rows_left(data: Data, calibration: Indices) -> Indices:
    """Return the rows outside the calibration rows' groups; in time order, only earlier ones."""
    rows = data.without(calibration)
    if not data.time_ordered or not len(calibration):
        return rows
    # Only calibration rows are later than the first of them, so `rows` are all earlier.
    n_earlier = len(data.active) - len(calibration)
    if len(rows) < n_earlier / 4:
        raise ValueError(
            f"With time_ordered=True, the groups of the latest rows stay out of training, which "
            f"leaves {len(rows):,} of the {n_earlier:,} earlier rows. If new rows will come from "
            "these same groups, pass no groups; otherwise set time_ordered=False."
        )
    lost = (data.counts(rows) == 0) & (data.counts(data.active) > 0)
    if lost.any():
        raise ValueError(
            f"With time_ordered=True, the latest {len(calibration):,} rows set the threshold, and "
            f"the classes {name_labels(data.classes[lost])} occur in no earlier row. Check that "
            "the rows are sorted by time, oldest first, or set time_ordered=False."
        )
    return rows


def _sample(data: Data, goal: Goal, target: Target, rng: Rng) -> Indices:
    """Return the sorted calibration rows."""
    if data.time_ordered:
        return _latest_rows(data, goal, target)
    if strata := _strata(data, goal):
        return _sample_strata(data, strata, goal, target, rng)
    drawn = _sample_rows(data, goal, target, rng)
    if not goal.weighs_classes_equally or target.traits.among_alerts or data.groups is not None:
        return drawn
    # Every class gives its share, and at least one row if it has two.
    n_effective = int(_balanced_size(np.maximum(data.counts(data.active), 1)))
    share = max(calibration_size(target, n_effective) / n_effective, len(drawn) / len(data.active))
    parts = [
        rng.choice(rows, min(math.ceil(share * len(rows)), len(rows) - 1), replace=False)
        for rows in rows_by_segment(data.codes[data.active]).values()
    ]
    return data.active[np.sort(np.concatenate(parts))]


def _latest_rows(data: Data, goal: Goal, target: Target) -> Indices:
    """Return the shortest run of latest rows, of all classes, that holds enough counted ones."""
    counted = _counted(data, data.active, goal)
    n_rows, n_groups = _sample_size(data, counted, goal, target)
    if strata := _strata(data, goal):
        n_rows = max(n_rows, int(_largest_share(data, strata, goal, target) * len(counted)))
    if data.groups is not None and n_groups:
        ages = np.sort(np.unique(data.groups[counted[::-1]], return_index=True)[1])
        n_rows = max(n_rows, ages[n_groups - 1] + 1)
    return data.active[data.active >= counted[-n_rows]] if n_rows else counted[:0]


def _strata(data: Data, goal: Goal) -> list[Indices]:
    """Return the counted rows of each segment or class, if these get thresholds of their own."""
    if data.segments is None and not goal.classwise:
        return []
    rows = _counted(data, data.active, goal)
    codes = data.codes if data.segments is None else data.segments.codes
    return [rows[members] for members in rows_by_segment(codes[rows]).values()]


def _sample_strata(
    data: Data, strata: list[Indices], goal: Goal, target: Target, rng: Rng
) -> Indices:
    """Sample calibration rows within each stratum."""
    counted = _counted(data, data.active, goal)
    if data.groups is None:
        samples = [
            rng.choice(rows, _stratum_size(data, rows, goal, target), replace=False)
            for rows in strata
        ]
        drawn = np.sort(np.concatenate(samples))
    else:
        # A group may span strata, and draws for each would add up. So one draw serves them all.
        ids, share = np.unique(data.groups[counted]), _largest_share(data, strata, goal, target)
        chosen = rng.choice(ids, math.ceil(share * len(ids)), replace=False)
        drawn = counted[np.isin(data.groups[counted], chosen)]
    if _n_independent(data, drawn) < target.min_rows:
        return _sample_rows(data, goal, target, rng)  # even the shared threshold needs more
    return drawn


def _stratum_size(data: Data, counted: Indices, goal: Goal, target: Target) -> int:
    """Return how many of a stratum's counted rows calibrate: at most half of them."""
    n_units = _n_independent(data, counted)
    n_rows = _wanted_size(data, counted, goal, target, len(counted))
    by_groups = _wanted_size(data, counted, goal, target, n_units) * len(counted) // n_units
    return min(max(n_rows, by_groups), len(counted) // 2)


def _largest_share(data: Data, strata: list[Indices], goal: Goal, target: Target) -> float:
    """Return the largest share of its counted rows that any stratum gives for calibration."""
    return max(_stratum_size(data, rows, goal, target) / len(rows) for rows in strata)


def _sample_rows(data: Data, goal: Goal, target: Target, rng: Rng) -> Indices:
    """Return a simple random sample of the counted rows, or of their groups."""
    counted = _counted(data, data.active, goal)
    n_rows, n_groups = _sample_size(data, counted, goal, target)
    if data.groups is None:
        return np.sort(counted[rng.choice(len(counted), n_rows, replace=False)])
    drawn = rng.permutation(np.unique(data.groups[counted]))[:n_groups]
    return counted[np.isin(data.groups[counted], drawn)]


def _wanted_size(data: Data, counted: Indices, goal: Goal, target: Target, total: int) -> int:
    """Return how many calibrate out of `total`: the number of counted rows, or of their groups."""
    is_positive = data.codes[counted] == goal.positive
    weights = counted_rows(target, is_positive, data.weights_of(counted))[1]
    refuse_weights(target, weights)
    if not target.traits.among_alerts:
        return calibration_size(target, total, weights if total == len(counted) else None)
    share = wanted_positives(target) / max(
        _n_independent(data, _could_be_true(data, counted, goal)), 1
    )
    return math.floor(min(max(share, USUAL_SHARE), 0.5) * total)


def _sample_size(data: Data, counted: Indices, goal: Goal, target: Target) -> tuple[int, int]:
    """Return how many of the counted rows calibrate, and how many of their groups."""
    total, noun = len(counted), target.traits.rows
    n_rows = _wanted_size(data, counted, goal, target, total)
    if target.confidence is not None and n_rows > total - (2 if target.traits.side is None else 1):
        raise ValueError(
            f"{target} needs at least {n_rows:,} held-out {noun}, besides those for training, but "
            f"there are {total:,} in all. Add data, loosen the target, or lower confidence."
        )
    if n_rows > 0.75 * total:
        warn(
            f"{target} holds out {n_rows:,} of the {total:,} {noun}, which leaves only "
            f"{total - n_rows:,} for training. Add data, loosen the target, or lower confidence."
        )
    if data.groups is None:
        return n_rows, n_rows
    n_groups, fewest = _n_independent(data, counted), fewest_groups(target)
    wanted = min(_wanted_size(data, counted, goal, target, n_groups), n_groups // 2)
    wanted = max(wanted, n_rows * n_groups // total)
    if target.confidence is None:
        return n_rows, wanted
    if fewest > n_groups - _SPARE_GROUPS:
        raise ValueError(
            f"{target} needs held-out {noun} from at least {fewest:,} groups, besides some for "
            f"training, but they come from {n_groups:,} in all. Add groups, loosen the target, or "
            "set confidence=None."
        )
    return n_rows, max(wanted, fewest)


def _counted(data: Data, rows: Indices, goal: Goal) -> Indices:
    """Return those rows that the target's rate is measured on."""
    assert goal.target is not None
    return rows[goal.target.counts(data.codes[rows] == goal.positive)]


def _could_be_true(data: Data, rows: Indices, goal: Goal) -> Indices:
    """Return the rows that can count for a precision: positives, or for top-k guesses all."""
    return rows if goal.flagged is None else rows[data.codes[rows] == goal.flagged]


def _n_independent(data: Data, rows: Indices) -> int:
    """Return the number of groups among some rows, or else of the rows."""
    return len(rows) if data.groups is None else count_groups(data.groups[rows])


def _balanced_size(class_sizes: Indices) -> float:
    """Return the effective sample size of a mean over classes of these sizes."""
    return len(class_sizes) ** 2 / np.sum(1 / class_sizes)


# Rows that the user chose


def _check_cv_split(data: Data, split: Any) -> tuple[Indices, Indices]:
    """Return the active training rows and test rows of one split of `cv`."""
    rows = np.arange(len(data.codes))
    train, test = (rows[part][np.isin(rows[part], data.active)] for part in split)
    if np.isin(test, train).any() or len(np.unique(test)) < len(test):
        raise ValueError(
            "A split of cv repeats test rows, or has them among its training rows too. "
            "The threshold needs distinct rows that the classifier has not seen."
        )
    if data.time_ordered and train.max(initial=0) > test.min(initial=len(rows)):
        raise ValueError(
            "With time_ordered=True, the test rows of cv must all be later than its training rows. "
            "Set cv=None, or pass a splitter such as TimeSeriesSplit."
        )
    if data.groups is not None and not data.groups_given:
        # Duplicates, which cv knows nothing of, all go to the side of a random one of them.
        shuffled, chosen = np.random.default_rng(0).permutation(data.active), rows.copy()
        chosen[data.groups[shuffled]] = shuffled
        leaders = chosen[data.groups[data.active]]
        train, test = (data.active[np.isin(leaders, part)] for part in (train, test))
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


def _check_calibration_rows(data: Data, rows: Indices, goal: Goal) -> None:
    """Raise, before any training, if some rows cannot set a threshold for the target."""
    target = goal.target
    assert target is not None
    if not data.labelled and (target.traits.side is not None or target.traits.among_alerts):
        raise ValueError(
            f"{target} requires y to be passed, but the target y is None. Only top_fraction "
            "needs no labels."
        )
    is_positive = data.codes[rows] == goal.positive
    counted, weights = counted_rows(target, is_positive, data.weights_of(rows))
    refuse_weights(target, weights)
    if len(counted) == 0:
        raise ValueError(f"{shortage(target, 0)} Add rows of that class.")
    if target.confidence is None:
        return
    if len(counted) < target.min_rows:
        raise ValueError(
            f"{shortage(target, len(counted))} Add data, loosen the target, or lower confidence."
        )
    if data.groups is not None and (n := _n_independent(data, rows[counted])) < fewest_groups(
        target
    ):
        raise ValueError(too_few_groups(target, n))
