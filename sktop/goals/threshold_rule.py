"""TEMPORARY: import from sktop.goals.rules."""

from sktop.goals.rules import SegmentRule, ThresholdRule  # noqa: F401
