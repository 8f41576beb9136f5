"""Scores in, threshold out: how many rows to hold out, and where to cut their scores.

A row is flagged if and only if its score is above the threshold.
"""

from sktop.thresholds.holdout import draw_holdout
from sktop.thresholds.rates import find_threshold
from sktop.thresholds.target import Target, check_rate

__all__ = ["Target", "check_rate", "draw_holdout", "find_threshold"]
