"""From a fit's scores to a rule of prediction sets: for a coverage, or for a precision."""

from dataclasses import replace

import numpy as np
from sklearn.utils import gen_batches

from sktop.data.checks import warn
from sktop.data.dataset import Data, Scored
from sktop.data.labels import name_labels
from sktop.data.segments import rows_by_segment
from sktop.goals.rules import ClasswiseRule, PredictionSetRule, SelectiveRule, TopKRule
from sktop.thresholds import Target
from sktop.thresholds.conformal import MIN_TAIL_ROWS, Threshold, conformal_threshold
from sktop.thresholds.precision import precision_threshold
from sktop.typing import Array, Floats

_ROWS_AT_ONCE = 1000
# The best class is in every set, so it counts as having a probability above any threshold.
_BEST = 2.0
_IN_EVERY_SET = -1.0  # a threshold under any probability
# Equal probabilities, such as a forest's, differ by less than this share after the softmax.
_ROUNDING = 1e-9


def calibrate_coverage(
    plain: TopKRule, target: Target, data: Data, scored: Scored
) -> PredictionSetRule:
    """Return sets that hold the true class often enough, by split conformal prediction."""
    goal, rows = plain.goal, _conformity(plain, scored)
    if goal.macro:
        _warn_of_absent_classes(target, goal.classes, rows.codes)
        threshold = _macro_threshold(target, rows)
    else:
        threshold = _threshold(target, rows, _max_weight_by_class(data).max())
    rule = PredictionSetRule(goal, plain.temperature, threshold.accept(target))
    if threshold.problem is None and rule.sets(scored.scores[:_ROWS_AT_ONCE]).all():
        warn(
            f"To meet {target}, every set holds all classes. Use a model with better or finer "
            "scores, such as one that gives no probability of zero, or lower coverage."
        )
    return rule


def calibrate_classwise(
    plain: TopKRule, target: Target, data: Data, scored: Scored
) -> ClasswiseRule:
    """Give each class a threshold, and pool the small ones (Mondrian conformal prediction)."""
    labels, max_weights = plain.goal.classes.tolist(), _max_weight_by_class(data)
    rows, probabilities = _conformity(plain, scored), _conformity(plain, scored, best=None)
    large, extrapolated = {}, {}
    for code, members in rows_by_segment(rows.codes).items():
        threshold = _threshold(target, rows.take(members), max_weights[code])
        if not threshold.lacks_rows:
            large[code] = threshold.accept(target)
        elif len(members) >= MIN_TAIL_ROWS:
            tail = _threshold(target, probabilities.take(members), max_weights[code])
            extrapolated[code] = tail.value

    if (
        pooled := _macro_threshold(target, rows.take(~np.isin(rows.codes, list(large))))
    ).lacks_rows:
        pooled = _macro_threshold(target, rows)
    shared, small = pooled.accept(target), sorted(set(range(len(labels))) - set(large))
    if target.confidence is None:
        stricter = {code: value for code, value in extrapolated.items() if value < shared}
        outcome = "share threshold_, unless their scores call for a lower one, with no guarantee"
    else:
        stricter, outcome = dict.fromkeys(small, _IN_EVERY_SET), "are in every set"
    if small:
        warn(
            f"The classes {name_labels(plain.goal.classes[small], 20)} have too few rows for "
            f"{target}, so they {outcome}. Join them with others, or add data."
        )
    thresholds = {labels[code]: value for code, value in sorted((large | stricter).items())}
    return ClasswiseRule(plain.goal, plain.temperature, shared, thresholds)


def calibrate_precision(plain: TopKRule, target: Target, data: Data, rows: Scored) -> SelectiveRule:
    """Apply the binary rule for a precision to the event that the k best hold the true class."""
    is_guess, probability = plain.guesses(rows.scores)
    is_right = is_guess[np.arange(len(is_guess)), rows.codes]
    unit = _max_weight_by_class(data).max()
    found = precision_threshold(target, probability, is_right, rows.weights, rows.groups, unit)
    if found.problem is not None:
        terms = "Here an alert is an answer, and a positive is a row whose guesses are right."
        found = found._replace(problem=f"{found.problem} {terms}")
    return SelectiveRule(plain.goal, plain.temperature, min(found.accept(target), 1.0))


def _conformity(plain: TopKRule, rows: Scored, best: float | None = _BEST) -> Scored:
    """Return the rows with one score each: the true class's probability, or `best` if it leads."""
    values = np.empty(len(rows.codes))
    for batch in gen_batches(len(values), _ROWS_AT_ONCE):  # which bounds the softmax's memory
        probabilities = plain.probabilities(rows.scores[batch])
        values[batch] = probabilities[np.arange(len(probabilities)), rows.codes[batch]]
    if best is not None:
        values[rows.scores.argmax(axis=1) == rows.codes] = best
    return replace(rows, scores=values)


def _threshold(target: Target, rows: Scored, max_weight: float) -> Threshold:
    """Return the split conformal threshold of some conformity scores."""
    is_positive = np.zeros(len(rows.codes), dtype=bool)
    found = conformal_threshold(
        target, rows.scores, is_positive, rows.weights, rows.groups, max_weight
    )
    return found._replace(value=min(found.value * (1 - _ROUNDING), 1.0))


def _macro_threshold(target: Target, rows: Scored) -> Threshold:
    """Return the threshold for a mean over the classes."""
    weights = np.ones(len(rows.codes)) if rows.weights is None else rows.weights
    weights = weights / np.bincount(rows.codes, weights)[rows.codes]
    # Room for one more error of the heaviest row would be room for a whole class. With each row
    # as a group, the design effect measures how much the misses really vary.
    groups = np.arange(len(weights)) if rows.groups is None else rows.groups
    return _threshold(target, replace(rows, weights=weights, groups=groups), max_weight=0.0)


def _max_weight_by_class(data: Data) -> Floats:
    """Return each class's largest weight of a row, held out or not."""
    max_weights = np.zeros(len(data.classes))
    np.maximum.at(max_weights, data.codes, 1.0 if data.weights is None else data.weights)
    return max_weights


def _warn_of_absent_classes(target: Target, classes: Array, codes: Array) -> None:
    absent = np.delete(classes, np.unique(codes))
    if len(absent) > target.error * len(classes) / 2:
        warn(
            f"No row of {len(absent):,} of the {len(classes):,} classes, such as "
            f"{name_labels(absent)}, could be held out, so {target} holds only as a mean "
            "over the others. Add rows of these classes, or join them with others."
        )
