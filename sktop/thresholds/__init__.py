"""Thresholds from calibration scores: split conformal, the Neyman-Pearson umbrella and precision.

A row is flagged if and only if its score is above the threshold.
"""

from sktop.thresholds.target import Target, check_rate

__all__ = ["Target", "check_rate"]
