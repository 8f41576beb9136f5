"""Thresholds and alarms on logs in time order."""
