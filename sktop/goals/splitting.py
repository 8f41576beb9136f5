"""The splitter: which rows train a model, which validate it, and which set its threshold.

`split_rows` takes three steps, and each has its section below.

1. It decides whether to cross-fit. If so, all rows train, and out-of-fold scores calibrate.
2. Otherwise it holds out calibration rows, from the caller's validation rows or from X.
3. It divides the training rows into validation folds.

No step parts a group. The *counted* rows are those that the target's rate is measured on, such as
the negatives for an FPR. A *stratum* is a segment or a class that gets a threshold of its own.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from sktop.data.checks import warn
from sktop.data.dataset import Data
from sktop.data.labels import name_labels
from sktop.data.segments import rows_by_segment
from sktop.data.splits import CROSS_FIT_FOLDS, VALIDATION_FRACTION, Folds, Split
from sktop.goals.base import Goal
from sktop.thresholds.conformal import shortage, too_few_groups
from sktop.thresholds.design_effect import fewest_groups
from sktop.thresholds.precision import wanted_positives
from sktop.thresholds.target import SLACK, USUAL_SHARE, Target, calibration_size, refuse_weights
from sktop.typing import Floats, Indices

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
    calibration_rng: Generator,
    fold_rng: Generator,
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
    if cross_fit is True or (cross_fit == "auto" and _is_scarce(data, goal, n_folds)):
        share, groups = 1 / n_folds, data.groups
        folds = Folds(data.active, data.codes, share, fold_rng, every_class=False, groups=groups)
        obstacle = cross_fit_obstacle(data, goal) or _obstacle_to_folds(
            data, validation, goal, folds, n_folds, validation_fraction
        )
        if obstacle is None:
            return Split(data.active, data.active[:0], data, cross_fit=True, folds=folds)
        if cross_fit != "auto":
            raise cannot_cross_fit(obstacle)
    split = _hold_out(data, validation, goal, calibration_rng)
    fraction = validation_fraction if split.validation is None else 0.0
    folds = _validation_folds(data, split.training, goal, fraction, n_folds, fold_rng)
    return replace(split, folds=folds)


# 1. Whether to cross-fit


def check_cross_fit(choice: object) -> bool | str:
    """Return the parameter `cross_fit`, checked."""
    if isinstance(choice, bool | np.bool_):
        return bool(choice)
    if not (isinstance(choice, str) and choice == "auto"):
        raise ValueError(f"cross_fit must be True, False or 'auto'; got {choice!r}.")
    return choice


def _is_scarce(data: Data, goal: Goal, n_folds: int) -> bool:
    """Return whether the usual share of calibration rows would set only a rough threshold."""
    target = goal.target
    if target is None or len(data.active) * goal.n_outputs >= _MAX_SCORES:
        return False
    n_errors = _FEW_ERRORS if n_folds >= _FEW_FOLDS else _TOO_FEW_ERRORS
    if target.traits.is_precision:
        # Among many classes each has few rows, and cross-fitting answered up to 4 points more.
        n_parts = len(data.classes) if goal.flagged is None else data.n_segments
        n_held_out = USUAL_SHARE * _n_positives(data, data.active, goal) / n_parts
        return n_held_out < 2 * wanted_positives(target) * n_errors / _FEW_ERRORS
    n_rows: float = data.n_independent(_counted(data, data.active, goal, target))
    if goal.weighs_classes_equally or goal.classwise:
        n_rows = min(n_rows, _balanced_size(data.independent_counts(data.active)))
    n_thresholds = len(data.classes) if goal.classwise else data.n_segments
    return 0 < USUAL_SHARE * n_rows / n_thresholds * target.error < n_errors


def cross_fit_obstacle(data: Data, goal: Goal) -> str | None:
    """Return why no folds could set this goal's threshold, with the remedy; or None."""
    if goal.target is None:
        return "Without a target there is no threshold to set. Set coverage or precision"
    if goal.target.confidence is not None:
        return "No theorem covers out-of-fold scores, so it cannot have a confidence. Drop that"
    if data.time_ordered:
        return "Members would score rows that are older than their training rows. Drop time_ordered"
    return None


def _obstacle_to_folds(
    data: Data, validation: Data | None, goal: Goal, folds: Folds, n_folds: int, fraction: float
) -> str | None:
    """Return why these folds cannot serve, with the remedy; or None."""
    is_defined = goal.validation.is_defined
    if validation is not None:
        return "X_val replaces the folds. Join those rows to X"
    if n_folds < 2:
        return "Each member leaves out one fold, so one is not enough. Raise n_members"
    if fraction not in (0, VALIDATION_FRACTION, folds.fraction):
        return f"Each of {n_folds} members validates on its own fold. Drop validation_fraction"
    has_enough = is_defined(data.independent_counts(data.active) >= n_folds)
    if not (has_enough and folds.suit(is_defined, n_folds)):
        return f"A class has too few {data.units} for each of {n_folds} folds to get one. Add data"
    return None


def cannot_cross_fit(obstacle: str) -> ValueError:
    return ValueError(f"cross_fit=True does not work here. {obstacle}, or set cross_fit=False.")


# 2. The calibration rows: where they come from, how many they are, and which


def _hold_out(data: Data, validation: Data | None, goal: Goal, rng: Generator) -> Split:
    """Take the calibration rows from the caller's validation rows if possible, or else from X."""
    if (target := goal.target) is None:
        return Split(data.active, data.active[:0], data, validation)
    if validation is not None:
        if not goal.validation.is_defined(validation.counts(validation.active) > 0):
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
            calibration = _draw(validation, goal, target, rng)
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
    calibration = _draw(data, goal, target, rng)
    if not data.time_ordered:
        calibration = _leaving_every_class(data, calibration)
    return Split(_rows_left(data, calibration), calibration, data, validation)


def _draw(data: Data, goal: Goal, target: Target, rng: Generator) -> Indices:
    """Return the sorted calibration rows."""
    counted = _counted(data, data.active, goal, target)
    _check_enough_to_spare(data, counted, target)
    share, strata = _share(data, counted, goal, target), _strata(data, counted, goal)
    shares = [min(_share(data, rows, goal, target), 0.5) for rows in strata]
    # A period or a group may span strata, so one draw has to serve the neediest.
    largest = max([share, *shares])
    if data.times is not None:
        return _latest_rows(data, data.times, counted, largest)
    if data.groups is not None:
        ids = np.unique(data.groups[counted])
        drawn = rng.permutation(ids)[: round(largest * len(ids))]
        return counted[np.isin(data.groups[counted], drawn)]

    # Otherwise each stratum gives its own share, rounded down. SLACK absorbs floating-point error.
    sizes = [int(x * len(rows) * SLACK) for x, rows in zip(shares, strata, strict=True)]
    if goal.is_mean_over_classes:
        # Each class gives the same share, and at least one row of two.
        strata = _by_code(counted, data.codes)
        n_effective = int(_balanced_size(np.array([len(rows) for rows in strata])))
        share = max(share, calibration_size(target, n_effective) / n_effective)
        sizes = [min(math.ceil(share * len(rows)), len(rows) - 1) for rows in strata]
    elif sum(sizes) < target.min_rows:  # there are no strata, or even all together are too small
        strata, sizes = [counted], [round(share * len(counted))]
    samples = [rng.choice(rows, n, replace=False) for rows, n in zip(strata, sizes, strict=True)]
    return np.sort(np.concatenate(samples))


def _check_enough_to_spare(data: Data, counted: Indices, target: Target) -> None:
    """Raise if a confidence needs more rows or groups than training can spare."""
    if target.confidence is None:
        return
    refuse_weights(target, data.unequal_weights(counted))
    needed, total, noun = target.min_rows, len(counted), target.traits.rows
    if needed > total - (2 if target.traits.side is None else 1):
        raise ValueError(
            f"{target} needs at least {needed:,} held-out {noun}, besides those for training, but "
            f"there are {total:,} in all. Add data, loosen the target, or lower confidence."
        )
    n_groups, fewest = data.n_independent(counted), fewest_groups(target)
    if data.groups is not None and fewest > n_groups - _SPARE_GROUPS:
        raise ValueError(
            f"{target} needs held-out {noun} from at least {fewest:,} groups, besides some for "
            f"training, but they come from {n_groups:,} in all. Add groups, loosen the target, or "
            "set confidence=None."
        )
    if needed > 0.75 * total and not target.traits.is_precision:
        warn(
            f"{target} holds out {needed:,} of the {total:,} {noun}, which leaves only "
            f"{total - needed:,} for training. Add data, loosen the target, or lower confidence."
        )


def _share(data: Data, counted: Indices, goal: Goal, target: Target) -> float:
    """Return the share of some counted rows that a threshold for them should be set on."""
    if not len(counted):
        return 0.0
    if target.traits.is_precision:
        wanted = wanted_positives(target) / max(_n_positives(data, counted, goal), 1)
        share = min(max(wanted, USUAL_SHARE), 0.5)
    else:
        share = calibration_size(target, len(counted), data.unequal_weights(counted)) / len(counted)
    if data.groups is None:
        return share
    # A group's rows may be worth no more than one, so there must be enough groups too.
    n_groups = data.n_independent(counted)
    n_wanted = 0 if target.traits.is_precision else calibration_size(target, n_groups)
    n_needed = 0 if target.confidence is None else fewest_groups(target)
    return max(share, min(n_wanted, n_groups // 2) / n_groups, n_needed / n_groups)


def _strata(data: Data, counted: Indices, goal: Goal) -> list[Indices]:
    """Return the counted rows of each segment or class, if these get thresholds of their own."""
    if data.segments is not None:
        return _by_code(counted, data.segments.codes)
    return _by_code(counted, data.codes) if goal.classwise else []


def _latest_rows(data: Data, times: Floats, counted: Indices, share: float) -> Indices:
    """Return all rows of the shortest last period that holds a share of the counted ones."""
    latest_first = counted[np.argsort(-times[counted], kind="stable")]
    n_rows = round(share * len(counted))
    if data.groups is not None and n_rows:
        first_of_group = np.sort(np.unique(data.groups[latest_first], return_index=True)[1])
        n_groups = round(share * len(first_of_group))
        n_rows = max(n_rows, first_of_group[:n_groups].max(initial=0) + 1)
    start = times[latest_first[:n_rows]].min(initial=np.inf)
    return data.active[times[data.active] >= start]


def _leaving_every_class(data: Data, calibration: Indices) -> Indices:
    """Give back a row or a group of each class that would have none left for training."""
    units = np.arange(len(data.codes)) if data.groups is None else data.groups
    while len(lost := np.flatnonzero(data.counts(data.without(calibration)) == 0)):
        first = data.active[np.argmax(data.codes[data.active] == lost[0])]
        calibration = calibration[units[calibration] != units[first]]
    return calibration


def _rows_left(data: Data, calibration: Indices) -> Indices:
    """Return the rows outside the calibration rows' groups. Raise if time order leaves too few."""
    rows = data.without(calibration)
    if not data.time_ordered:
        return rows
    n_earlier = len(data.active) - len(calibration)
    if len(rows) < n_earlier / 4:
        relatives, remedy = (
            ("groups", "If new rows will come from these same groups, pass no groups")
            if data.groups_given
            else ("copies", "If new rows will repeat them too, pass groups=range(len(X))")
        )
        raise ValueError(
            f"With time_ordered, the {relatives} of the latest rows stay out of training, which "
            f"leaves {len(rows):,} of the {n_earlier:,} earlier rows. {remedy}; otherwise set "
            "time_ordered=False."
        )
    if (lost := (data.counts(rows) == 0) & (data.counts(data.active) > 0)).any():
        raise ValueError(
            f"With time_ordered, the latest {len(calibration):,} rows set the threshold, and the "
            f"classes {name_labels(data.classes[lost])} occur in no earlier row. Check the rows' "
            "order or times, drop those classes, or set time_ordered=False."
        )
    return rows


# 3. The validation folds


def _validation_folds(
    data: Data, rows: Indices, goal: Goal, fraction: float, n_folds: int, rng: Generator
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
            f"There are too few {data.units} of a class to set any aside for validation, so "
            "training runs without early stopping. Add data, or pass X_val and y_val."
        )
    return Folds(rows, data.codes, 0.0, rng, every_class=False, groups=data.groups)


# Calibration rows that the user chose


def calibrate_on_all(data: Data, goal: Goal) -> Split:
    """Return the split for a model that is fitted already: every row calibrates."""
    check_calibration_rows(data, data.active, goal)
    return Split(data.active[:0], data.active, data)


def check_calibration_rows(data: Data, rows: Indices, goal: Goal) -> None:
    """Raise, before any training, if some rows cannot set a threshold for the target."""
    target = goal.target
    assert target is not None
    if not data.labelled and (target.traits.side is not None or target.traits.is_precision):
        raise ValueError(
            f"{target} requires y to be passed, but the target y is None. Only top_fraction "
            "needs no labels."
        )
    counted = _counted(data, rows, goal, target)
    if len(counted) == 0:
        raise ValueError(f"{shortage(target, 0)} Add rows of that class.")
    if target.confidence is None:
        return
    refuse_weights(target, data.unequal_weights(counted))
    if len(counted) < target.min_rows:
        raise ValueError(
            f"{shortage(target, len(counted))} Add data, loosen the target, or lower confidence."
        )
    if data.groups is not None and data.n_independent(counted) < fewest_groups(target):
        raise ValueError(too_few_groups(target, data.n_independent(counted)))


# Counting


def _counted(data: Data, rows: Indices, goal: Goal, target: Target) -> Indices:
    return rows[target.counts(data.codes[rows] == goal.positive)]


def _n_positives(data: Data, rows: Indices, goal: Goal) -> int:
    """Return how many rows or groups can count for a precision. Any top-k guess may be right."""
    is_top_k = goal.flagged is None
    return data.n_independent(rows if is_top_k else rows[data.codes[rows] == goal.flagged])


def _by_code(rows: Indices, codes: Indices) -> list[Indices]:
    return [rows[members] for members in rows_by_segment(codes[rows]).values()]


def _balanced_size(class_sizes: Indices) -> float:
    """Return the effective sample size of a mean over classes of these sizes."""
    return float(len(class_sizes) ** 2 / np.sum(1 / class_sizes))
