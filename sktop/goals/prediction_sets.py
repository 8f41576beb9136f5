"""From a fit's scores to a rule of prediction sets: for a coverage, or for a precision."""

from dataclasses import replace

import numpy as np

from sktop.data.checks import warn
from sktop.data.dataset import Data, Scored
from sktop.data.labels import name_labels
from sktop.data.segments import rows_by_segment
from sktop.goals.rules import ClasswiseRule, PredictionSetRule, SelectiveRule, TopKRule
from sktop.thresholds import Target
from sktop.thresholds.conformal import Threshold, conformal_threshold
from sktop.thresholds.precision import precision_threshold
from sktop.typing import Array, Floats


def calibrate_coverage(
    plain: TopKRule, target: Target, data: Data, rows: Scored
) -> PredictionSetRule:
    """Return sets that hold the true class often enough, by split conformal prediction."""
    goal = plain.goal
    if goal.macro:
        _warn_of_absent_classes(target, goal.classes, rows.codes)
        threshold = _macro_threshold(plain, target, rows)
    else:
        threshold = _threshold(plain, target, rows, _max_weight_by_class(data).max())
    return PredictionSetRule(goal, plain.temperature, threshold.accept(target))


def calibrate_classwise(plain: TopKRule, target: Target, data: Data, rows: Scored) -> ClasswiseRule:
    """Give each class a threshold, and pool the small ones (Mondrian conformal prediction)."""
    classes, max_weight, large = plain.goal.classes, _max_weight_by_class(data), {}
    for code, members in rows_by_segment(rows.codes).items():
        threshold = _threshold(plain, target, rows.take(members), max_weight[code])
        if not threshold.lacks_rows:
            large[code] = threshold.accept(target)
    pool = rows.take(~np.isin(rows.codes, list(large)))
    if (shared := _macro_threshold(plain, target, pool)).lacks_rows:
        shared = _macro_threshold(plain, target, rows)
    thresholds = {classes.tolist()[code]: value for code, value in large.items()}
    rule = ClasswiseRule(plain.goal, plain.temperature, shared.accept(target), thresholds)
    if len(small := np.delete(classes, list(large))):
        warn(
            f"The classes {name_labels(small, 20)} have too few rows for {target}, so they share "
            "threshold_, and none has a guarantee of its own. Join them with others, or add data."
        )
    return rule


def calibrate_precision(plain: TopKRule, target: Target, data: Data, rows: Scored) -> SelectiveRule:
    """Apply the binary rule for a precision to the event that the k best hold the true class."""
    is_guess, probability = plain.guesses(rows.scores)
    is_right = is_guess[np.arange(len(is_guess)), rows.codes]
    max_weight = _max_weight_by_class(data).max()
    found = precision_threshold(
        target, probability, is_right, rows.weights, rows.groups, max_weight
    )
    if found.problem is not None:
        terms = "Here an alert is an answer, and a positive is a row whose guesses are right."
        found = found._replace(problem=f"{found.problem} {terms}")
    return SelectiveRule(plain.goal, plain.temperature, min(found.accept(target), 1.0))


def _threshold(plain: TopKRule, target: Target, rows: Scored, max_weight: float) -> Threshold:
    """Return the split conformal threshold of the true classes' probabilities."""
    conformity = plain.probabilities(rows.scores)[np.arange(len(rows.codes)), rows.codes]
    # The best class is in every set, whatever the threshold.
    conformity[rows.scores.argmax(axis=1) == rows.codes] = 2.0
    is_positive = np.zeros(len(conformity), dtype=bool)
    found = conformal_threshold(
        target, conformity, is_positive, rows.weights, rows.groups, max_weight
    )
    return found._replace(value=min(found.value, 1.0))


def _macro_threshold(plain: TopKRule, target: Target, rows: Scored) -> Threshold:
    """Return the threshold for a mean over the classes."""
    weights = np.ones(len(rows.codes)) if rows.weights is None else rows.weights
    weights = weights / np.bincount(rows.codes, weights)[rows.codes]
    # Room for one more error of the heaviest row would be room for a whole class. With each row
    # as a group, the design effect measures how much the misses really vary.
    groups = np.arange(len(weights)) if rows.groups is None else rows.groups
    return _threshold(plain, target, replace(rows, weights=weights, groups=groups), max_weight=0.0)


def _max_weight_by_class(data: Data) -> Floats:
    """Return each class's largest weight of a row, held out or not."""
    max_weight = np.zeros(len(data.classes))
    np.maximum.at(max_weight, data.codes, 1.0 if data.weights is None else data.weights)
    return max_weight


def _warn_of_absent_classes(target: Target, classes: Array, codes: Array) -> None:
    absent = np.delete(classes, np.unique(codes))
    if len(absent) > target.error * len(classes) / 2:
        warn(
            f"No row of {len(absent):,} of the {len(classes):,} classes, such as "
            f"{name_labels(absent)}, could be held out, so {target} holds only as a mean "
            "over the others. Add rows of these classes, or join them with others."
        )
