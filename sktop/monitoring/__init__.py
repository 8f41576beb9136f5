"""Thresholds and alarms from the log of a deployed classifier.

A log has one row for each case, oldest first: its score, the decision made at the time, and its
label. A missing label is not known, yet or ever. A missing decision marks a row from before the
deployment. Nothing here keeps state, so each call takes the whole log.
"""

from sktop.monitoring.alarm import MonitorResult, monitor_rate
from sktop.monitoring.tracker import track_threshold

__all__ = ["MonitorResult", "monitor_rate", "track_threshold"]
