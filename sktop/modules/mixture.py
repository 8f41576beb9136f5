"""Moved to `sktop.modules.ensemble`."""

from sktop.modules.ensemble import shares_by_error as shares_by_error
from sktop.modules.ensemble import weighted_mean as weighted_mean
