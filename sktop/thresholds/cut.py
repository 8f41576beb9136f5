"""TEMPORARY."""

from sktop.thresholds.conformal import just_above as just_above
