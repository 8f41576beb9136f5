"""Rebuilding a decision rule, with its goal, from what its ``state`` saved."""

from sktop.data.segments import SegmentColumn
from sktop.goals.base import Rule
from sktop.goals.rules import (
    ClasswiseRule,
    PlattScaling,
    PredictionSetRule,
    SegmentRule,
    SelectiveRule,
    ThresholdRule,
    TopKRule,
)
from sktop.goals.threshold import ThresholdGoal
from sktop.goals.top_k import TopK
from sktop.metrics import OperatingPointReport
from sktop.thresholds import Target
from sktop.typing import Array, State


def load_rule(state: State, classes: Array, positive: int) -> Rule:
    """Return the rule that a state describes."""
    if state["rule"] in (ThresholdRule.tag, SegmentRule.tag):
        return _threshold_rule(state, classes, positive)
    return _top_k_rule(state, classes)


def _threshold_rule(state: State, classes: Array, positive: int) -> ThresholdRule:
    report = OperatingPointReport.from_dict(state["operating_point"])
    assert report.target is not None
    scaling = state["probabilities"] and PlattScaling(**state["probabilities"])
    goal = ThresholdGoal(classes, positive, report.target, probability=scaling is not None)
    rule = ThresholdRule(goal, state["threshold"], report, scaling)
    if state["rule"] == ThresholdRule.tag:
        return rule
    column = SegmentColumn.from_state(state["segment"])
    return SegmentRule(**vars(rule), column=column, thresholds=dict(state["thresholds"]))


def _top_k_rule(state: State, classes: Array) -> TopKRule:
    tag = state["rule"]
    kind = "precision" if tag == SelectiveRule.tag else "coverage"
    target = None if tag == TopKRule.tag else Target(kind, *state[kind])
    classwise = tag == ClasswiseRule.tag
    goal = TopK(classes, 0, state["k"], state["macro"], target=target, classwise=classwise)
    plain = TopKRule(goal, state["temperature"], is_edited=state["is_edited"])
    if target is None:
        return plain
    fields = {**vars(plain), "threshold": state["threshold"]}
    if classwise:
        return ClasswiseRule(**fields, thresholds=dict(state["thresholds"]))
    return SelectiveRule(**fields) if tag == SelectiveRule.tag else PredictionSetRule(**fields)
