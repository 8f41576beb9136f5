"""The former name of `sktop.metrics.scoring`, until its importers use that one."""

from sktop.metrics.scoring import *  # noqa: F403
