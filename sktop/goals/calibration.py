"""From a fit's scores to a threshold rule: its thresholds, its probabilities and its report."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from sktop.data.checks import warn
from sktop.data.dataset import Data, Scored, join
from sktop.data.labels import name_labels
from sktop.data.segments import NO_SEGMENT, Segments, rows_by_segment
from sktop.data.splits import Split
from sktop.goals.base import FitScores, Goal
from sktop.goals.rules import PlattScaling, SegmentRule, ThresholdRule
from sktop.metrics import OperatingPointReport
from sktop.metrics.counting import build_report
from sktop.thresholds import Target
from sktop.thresholds.conformal import MIN_TAIL_ROWS, Threshold, conformal_threshold
from sktop.thresholds.precision import out_of_reach, precision_threshold
from sktop.typing import Array, Floats, Indices, Mask, Params

_MIN_TIED_ROWS = 5


class _Population(NamedTuple):
    """The rows that one threshold serves: all of them, or those of some segments."""

    calibration: Scored
    training: Scored
    max_weight: float  # the largest weight of a row that can err, held out or not


def calibrate_threshold(
    goal: Goal, target: Target, data: Data, split: Split, scores: FitScores
) -> ThresholdRule:
    """Return the rule that meets the target, with its report."""
    source, rows = split.source, scores.calibration
    assert rows is not None
    training = scores.training or rows.take(slice(0))
    max_weight = _max_weight_by_segment(goal, target, source)
    all_rows = _Population(rows, training, max_weight.max())
    rule: ThresholdRule
    if source.segments is None:
        rule = ThresholdRule(goal, _threshold(goal, target, split, all_rows).accept(target))
    else:
        rule = _segment_rule(goal, target, split, all_rows, max_weight)
    if goal.probability:
        assert scores.validation is not None
        balanced = _at_balance_of(data, scores.validation, by_segment=False)
        rule = replace(rule, probabilities=PlattScaling.fit(balanced, goal.positive))
    # X_val says nothing of the other class's rate in X.
    is_one_source = split.validation is None or source is not data
    validation = scores.validation if is_one_source else None
    return replace(rule, report=_report(rule, target, split, rows, validation))


def _max_weight_by_segment(goal: Goal, target: Target, data: Data) -> Floats:
    """Return each segment's largest weight of a row that can err, and last that of no segment."""
    segments = data.segments
    max_weight = np.zeros(1 if segments is None else len(segments.column.values) + 1)
    if data.weights is not None:
        rows = data.active[target.can_err(data.codes[data.active] == goal.positive)]
        codes = np.zeros_like(rows) if segments is None else segments.codes[rows]
        np.maximum.at(max_weight, codes, data.weights[rows])
    return max_weight


def _threshold(goal: Goal, target: Target, split: Split, population: _Population) -> Threshold:
    """Return the threshold of one population, with a message if ties spoil it."""

    def of_rows(rows: Scored, interpolate: bool) -> Threshold:
        scores, is_positive = goal.ranking(rows.scores), rows.codes == goal.positive
        arguments = target, scores, is_positive, rows.weights, rows.groups, population.max_weight
        if not target.traits.is_precision:
            return conformal_threshold(*arguments, interpolate)
        if is_positive.any() and not is_positive.all():
            return precision_threshold(*arguments)
        problem = f"{target} needs held-out rows of both classes, at their own balance. Add some."
        return Threshold(np.nan, problem, lacks_rows=True)

    rows = population.calibration
    threshold = of_rows(rows, interpolate=split.cross_fit)
    if threshold.lacks_rows:
        return threshold
    if split.cross_fit:
        # Rows that the model cannot tell apart have one score for each fold. A threshold between
        # these would let only some of them pass, where the members' mean lets all pass.
        rows = population.training
        final = of_rows(rows, interpolate=False)
        is_stricter = target.direction * (final.value - threshold.value) > 0
        if not final.lacks_rows and is_stricter and _next_tie(goal, target, rows, final).is_heavy:
            threshold = final
    # Below the threshold of a precision lie most rows, so ties there waste nothing.
    if threshold.problem is None and not target.traits.is_precision and len(rows.codes):
        problem = _tie_problem(goal, target, threshold, rows, population.training)
        return threshold._replace(problem=problem)
    return threshold


def _segment_rule(
    goal: Goal, target: Target, split: Split, all_rows: _Population, max_weight: Floats
) -> SegmentRule:
    """Give each large segment a threshold, and pool the small ones for the shared threshold."""
    rows, training, _ = all_rows
    assert split.source.segments is not None
    assert rows.segments is not None
    assert training.segments is not None
    column, training_rows = split.source.segments.column, rows_by_segment(training.segments)
    large, small = {}, {}
    for code, members in rows_by_segment(rows.segments).items():
        if code != NO_SEGMENT:
            trained = training.take(training_rows.get(code, slice(0)))
            segment = _Population(rows.take(members), trained, max_weight[code])
            threshold = _threshold(goal, target, split, segment)
            if threshold.lacks_rows:
                small[code] = segment.calibration, threshold
            else:
                large[code] = threshold

    rest = [code for code in range(NO_SEGMENT, len(column.values)) if code not in large]
    pool = _Population(
        rows.take(np.isin(rows.segments, rest)),
        training.take(np.isin(training.segments, rest)),
        max_weight[rest].max(),
    )
    if (common := _threshold(goal, target, split, pool)).lacks_rows:
        common = _threshold(goal, target, split, all_rows)
    # The segments that reach the target keep their alerts, whatever becomes of the others.
    if common.is_unreached and not all(x.is_unreached for x in large.values()):
        shared = common.value
    else:
        shared = common.accept(target)

    thresholds = {code: threshold.value for code, threshold in large.items()}
    for code, (calibration, threshold) in small.items():
        value = _small_segment_threshold(goal, target, calibration, threshold.value, shared)
        if value != shared:
            thresholds[code] = value
    if names := [column.values[code] for code in rest[1:]]:
        warn(
            f"The segments {name_labels(names, 20)} have too few rows for {target}, so they share "
            "threshold_, unless their scores call for a stricter one. Their rates have no "
            "guarantee. Join them with others, or add data."
        )
    if problems := {column.values[code]: x.problem for code, x in large.items() if x.problem}:
        first, *others = problems
        also = f" The same goes for {name_labels(others)}." if others else ""
        warn(f"In the segment {first!r}: {problems[first]}{also}")
    by_value = {column.values[code]: thresholds[code] for code in sorted(thresholds)}
    return SegmentRule(goal, shared, column=column, thresholds=by_value)


def _small_segment_threshold(
    goal: Goal, target: Target, rows: Scored, extrapolated: float, shared: float
) -> float:
    """Return the shared threshold, unless a segment's few rows call for a stricter one."""
    is_positive = rows.codes == goal.positive
    if not target.traits.is_precision:
        has_tail = np.count_nonzero(target.counts(is_positive)) >= MIN_TAIL_ROWS
        is_stricter = target.direction * (extrapolated - shared) > 0
        return extrapolated if has_tail and is_stricter else shared
    # A precision has no tail to extrapolate. The segment loses its alerts if a binomial test shows
    # that too few of them are true.
    scores = goal.ranking(rows.scores)
    are_true = is_positive[scores > shared]
    is_broken = bdtr(np.count_nonzero(are_true), len(are_true), target.rate) < 0.05
    return out_of_reach(scores) if is_broken else shared


class _Tie(NamedTuple):
    """The rows of equal score that a looser threshold would let pass next."""

    score: float
    n_rows: int
    share: float
    share_beyond: float  # of the rows that are beyond the threshold already

    @property
    def is_heavy(self) -> bool:
        """Whether letting them pass would raise the error rate by more than a quarter."""
        return self.n_rows >= _MIN_TIED_ROWS and self.share > self.share_beyond / 4


def _next_tie(goal: Goal, target: Target, rows: Scored, threshold: Threshold) -> _Tie:
    rows, direction = rows.take(target.counts(rows.codes == goal.positive)), target.direction
    scores = goal.ranking(rows.scores)
    beyond = (scores > threshold.value) == (direction > 0)
    if beyond.all():
        return _Tie(np.nan, 0, 0.0, 1.0)
    score = direction * np.max(direction * scores[~beyond])
    tied = _equal(scores, score)
    share, share_beyond = (float(np.average(x, weights=rows.weights)) for x in (tied, beyond))
    return _Tie(score, int(tied.sum()), share, share_beyond)


def _equal(scores: Floats, score: float) -> Mask:
    # Equal rows may differ in their last bits, by their place in a batch.
    return np.abs(scores - score) <= 1e-12 * abs(score)


def _tie_problem(
    goal: Goal, target: Target, threshold: Threshold, rows: Scored, training: Scored
) -> str | None:
    """Say so if a tie leaves most of the allowed error unused, at the cost of the other class."""
    tie = _next_tie(goal, target, rows, threshold)
    if not (tie.is_heavy and 2 * tie.share_beyond < target.error < tie.share_beyond + tie.share):
        return None

    def of_other_class(rows: Scored) -> Floats:
        return goal.ranking(rows.scores[(rows.codes == goal.positive) == (target.direction > 0)])

    if not len(others := of_other_class(rows)):
        others = of_other_class(training)
    if len(others) and _equal(others, tie.score).mean() <= 0.1:
        return None
    flagged = 1 - tie.share_beyond if target.traits.is_floor else tie.share_beyond
    return (
        f"{tie.share:.0%} of the {target.traits.rows} tie at the score {tie.score:.6g}. No "
        f"threshold can part them, so the one for {target} flags {flagged:.1%} of them. Use "
        "features or a model that give finer scores, or loosen the target."
    )


def _report(
    rule: ThresholdRule, target: Target, split: Split, rows: Scored, validation: Scored | None
) -> OperatingPointReport:
    """Report on the calibration rows. Validation rows stand in for a class that these lack."""
    goal, source = rule.goal, split.source
    marks: Params = {"labelled": source.labelled, "weighted": source.weights is not None}
    if split.cross_fit:
        marks["source"] = "out_of_fold"
    elif not len(split.calibration):
        rows = rows.take(slice(0))
    elif validation is not None and target.counts(rows.codes == goal.positive).all():
        others = validation.take(~target.counts(validation.codes == goal.positive))
        if len(others.codes):
            rows = join(rows, others)
            marks["from_validation"] = "fpr" if target.direction < 0 else "tpr"
    if "from_validation" in marks or (source.segments and len(rows.codes)):
        rows = _at_balance_of(source, rows, by_segment=True)
    thresholds, segments = rule.threshold, None
    if isinstance(rule, SegmentRule) and rows.segments is not None:
        thresholds, segments = rule.by_code()[rows.segments], Segments(rule.column, rows.segments)
    return build_report(
        rows.codes == goal.positive,
        goal.ranking(rows.scores) > thresholds,
        threshold=rule.threshold,
        target=target,
        pos_label=goal.pos_label,
        sample_weight=rows.weights,
        groups=rows.groups,
        segments=segments,
        row_thresholds=thresholds if segments else None,
        **marks,
    )


def _at_balance_of(data: Data, rows: Scored, *, by_segment: bool) -> Scored:
    """Reweigh a sample, so that each class, or each in each segment, weighs what it does in all."""

    def strata(codes: Array, segments: Indices | None) -> Indices:
        if segments is None or not by_segment:
            return codes.astype(np.intp)
        return (segments - NO_SEGMENT).astype(np.intp) * len(data.classes) + codes

    whole = data.scored(data.active, data.active)
    totals = np.bincount(strata(whole.codes, whole.segments), whole.weights)
    stratum = strata(rows.codes, rows.segments)
    weights = np.ones(len(stratum)) if rows.weights is None else rows.weights
    return replace(rows, weights=weights / np.bincount(stratum, weights)[stratum] * totals[stratum])
