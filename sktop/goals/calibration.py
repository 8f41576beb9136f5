"""From a fit's scores to a threshold rule: its thresholds, its probabilities and its report."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sktop.data.checks import warn
from sktop.data.dataset import Data, Floats, Scored, join
from sktop.data.drift import sample_of
from sktop.data.labels import name_labels
from sktop.data.rows import Indices
from sktop.data.segments import NO_SEGMENT, Segments, rows_by_segment
from sktop.goals.base import Evidence
from sktop.goals.probabilities import Probabilities
from sktop.goals.threshold_rule import SegmentRule, ThresholdRule
from sktop.metrics.report import OperatingPointReport
from sktop.metrics.reporting import build_report
from sktop.thresholds.cut import Cut
from sktop.thresholds.ties import Tie

if TYPE_CHECKING:
    from sktop.goals.threshold import ThresholdGoal

_MOST_TRAINING_ROWS = 20_000  # that are scored to look for ties


@dataclass
class Calibration:
    """The steps of `ThresholdGoal.calibrate`."""

    goal: "ThresholdGoal"
    evidence: Evidence

    def rule(self) -> ThresholdRule:
        goal, segments = self.goal, self._source.segments
        rule: ThresholdRule
        if segments is None:
            rule = ThresholdRule(goal, self._cut(None).accept(goal.target))
        else:
            rule = self._segment_rule(segments)
        if goal.probability:
            validated = self._validated
            assert validated is not None
            rows = _at_balance_of(self.evidence.data, validated, by_segment=False)
            rule = replace(rule, probabilities=Probabilities.fit(rows, goal.positive))
        return replace(rule, report=self._report(rule))

    @property
    def _source(self) -> Data:
        return self.evidence.split.source

    @cached_property
    def _rows(self) -> Scored:
        return self.evidence.unseen(self.goal.target)

    @cached_property
    def _validated(self) -> Scored | None:
        return self._rows if self.evidence.split.cross_fit else self.evidence.validated()

    @cached_property
    def _trained(self) -> Scored:
        """The final model's scores of training rows. They flatter it, but they show its ties."""
        rows = self.evidence.split.training
        rows = rows[sample_of(len(rows), _MOST_TRAINING_ROWS)]
        return self.evidence.score(self.evidence.data, rows)

    def _cut(self, segments: list[int] | None) -> Cut:
        """Return the cut for the rows of some segments, or for all."""
        goal, source = self.goal, self._source
        rows, heaviest = _within(self._rows, segments), 0.0
        if source.weights is not None:
            among = source.active[goal.errs(source.codes[source.active] == goal.positive)]
            if source.segments is not None and segments is not None:
                among = among[np.isin(source.segments.codes[among], segments)]
            heaviest = source.weights[among].max(initial=0)
        cut = goal.cut(rows, heaviest, interpolate=self.evidence.split.cross_fit)
        if cut.is_short:
            return cut
        if self.evidence.split.cross_fit:
            # Rows that the model cannot tell apart have one score for each fold. A cut between
            # these would let only some of them pass, where the members' mean lets all pass.
            rows = _within(self._trained, segments)
            own = goal.cut(rows, heaviest)
            is_stricter = goal.direction * (own.threshold - cut.threshold) > 0
            if not own.is_short and is_stricter and self._tie(rows, own).is_heavy:
                cut = own
        if cut.problem is None and goal.ties_can_waste:
            cut = cut._replace(problem=self._waste(rows, cut, segments))
        return cut

    def _tie(self, rows: Scored, cut: Cut) -> Tie:
        rows = rows.take(self.goal.target.counts(rows.codes == self.goal.positive))
        return Tie.at(
            cut.threshold, self.goal.direction, self.goal.ranking(rows.scores), rows.weights
        )

    def _waste(self, rows: Scored, cut: Cut, segments: list[int] | None) -> str | None:
        """Say so if ties leave most of the rate unused, at the cost of the other class."""
        goal = self.goal
        if not len(rows.codes) or not (tie := self._tie(rows, cut)).wastes(goal.target):
            return None

        def others(rows: Scored) -> Floats:
            is_other = (rows.codes == goal.positive) == (goal.direction > 0)
            return goal.ranking(rows.scores[is_other])

        rivals = others(rows)
        if not len(rivals) and len(self.evidence.split.training):
            rivals = others(_within(self._trained, segments))
        return tie.complaint(goal.target, rivals)

    def _segment_rule(self, segments: Segments) -> SegmentRule:
        column, target = segments.column, self.goal.target
        assert self._rows.segments is not None
        is_positive = self._rows.codes == self.goal.positive
        tried = [
            code
            for code, rows in rows_by_segment(self._rows.segments).items()
            if code != NO_SEGMENT and self.goal.is_worth_a_cut(is_positive[rows])
        ]
        own = {code: cut for code in tried if not (cut := self._cut([code])).is_short}
        rest = [code for code in range(NO_SEGMENT, len(column.values)) if code not in own]
        is_pooled = not (shared := self._cut(rest)).is_short
        threshold = (shared if is_pooled else self._cut(None)).accept(target)
        if small := [column.values[code] for code in rest[1:]]:
            promise = (
                "for their rows together" if is_pooled else "for none of them: all rows set it"
            )
            warn(
                f"The segments {name_labels(small, 20)} have too few rows for {target}, so they "
                f"share threshold_, which holds {promise}. Join them with others, or add data."
            )
        problems = {column.values[code]: cut.problem for code, cut in own.items() if cut.problem}
        if problems:
            first = next(iter(problems))
            others = f" The same goes for {name_labels([*problems][1:])}." * (len(problems) > 1)
            warn(f"In the segment {first!r}: {problems[first]}{others}")
        thresholds = {column.values[code]: cut.threshold for code, cut in own.items()}
        return SegmentRule(self.goal, threshold, column=column, thresholds=thresholds)

    def _other_class(self) -> Scored | None:
        """Return validation rows of the class that was not held out, if they are of one source."""
        goal, split = self.goal, self.evidence.split
        is_lacking = goal.target.counts(self._rows.codes == goal.positive).all()
        is_foreign = split.validation is not None and split.source is self.evidence.data
        if is_foreign or not is_lacking or (rows := self._validated) is None:
            return None
        rows = rows.take(~goal.target.counts(rows.codes == goal.positive))
        return rows if len(rows.codes) else None

    def _report(self, rule: ThresholdRule) -> OperatingPointReport:
        goal, split, source, rows = self.goal, self.evidence.split, self._source, self._rows
        marks: dict[str, Any] = {"labelled": source.labelled}
        if split.cross_fit:
            marks["source"] = "out_of_fold"
        elif not len(split.calibration):
            rows = rows.take(slice(0))
        elif others := self._other_class():
            rows, marks["from_validation"] = (
                join(rows, others),
                "fpr" if goal.direction < 0 else "tpr",
            )
        if "from_validation" in marks or (source.segments and len(rows.codes)):
            rows = _at_balance_of(source, rows, by_segment=True)
        thresholds, segments = rule.threshold, None
        if isinstance(rule, SegmentRule) and rows.segments is not None:
            thresholds, segments = (
                rule.of_codes(rows.segments),
                Segments(rule.column, rows.segments),
            )
        return build_report(
            rows.codes == goal.positive,
            goal.ranking(rows.scores) > thresholds,
            threshold=rule.threshold,
            target=goal.target,
            pos_label=goal.pos_label,
            sample_weight=rows.weights,
            groups=rows.groups,
            segments=segments,
            row_thresholds=thresholds if segments else None,
            **marks,
        )


def _within(rows: Scored, segments: list[int] | None) -> Scored:
    if segments is None or rows.segments is None:
        return rows
    return rows.take(np.isin(rows.segments, segments))


def _at_balance_of(data: Data, rows: Scored, *, by_segment: bool) -> Scored:
    """Reweigh a sample, so that each class, or each in each segment, weighs what it does in all."""

    def cells(codes: NDArray[Any], segments: Indices | None) -> Indices:
        if segments is None or not by_segment:
            return codes.astype(np.intp)
        return (segments - NO_SEGMENT).astype(np.intp) * len(data.classes) + codes

    own, whole = cells(rows.codes, rows.segments), data.scored(data.active, data.active)
    totals = np.bincount(cells(whole.codes, whole.segments), whole.weights)
    weights = np.ones(len(own)) if rows.weights is None else rows.weights
    return replace(rows, weights=weights / np.bincount(own, weights)[own] * totals[own])
