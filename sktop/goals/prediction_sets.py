"""TEMPORARY: import from sktop.goals.rules."""

from sktop.goals.rules import PredictionSetRule  # noqa: F401
