"""The ways in which labels reach a log."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Labelling(NamedTuple):
    """Which rows have a label. By default all do, as do the rows from before the deployment."""

    audited: float = 1  # the share of the rows without an alert that is reviewed; alerts all are
    reported: float = 0  # the share of the misses that somebody reports
    delay: int = 0  # the latest rows, which have no label yet
    first: str | None = None  # "positives", or "alerts" too: all that the latest half has

    def known(self, labels: Floats, decisions: Floats, seed: int = 0) -> Floats:
        """Return the labels that have come. A row's luck does not change as the log grows."""
        audit, report = np.random.default_rng(seed).random((len(labels), 2)).T
        is_positive, is_alert, row = labels == 1, decisions == 1, np.arange(len(labels))
        has_label = is_alert | (audit < self.audited) | (is_positive & (report < self.reported))
        if self.first is not None:
            is_early = is_positive | (is_alert & (self.first == "alerts"))
            has_label = np.where(row < len(row) // 2, has_label, is_early)
        has_label &= row < len(row) - self.delay
        return np.where(has_label | np.isnan(decisions), labels, np.nan)


LABELLINGS = {
    "on time": Labelling(),
    "late": Labelling(delay=2000),
    "alerts only": Labelling(audited=0),
    "reported misses": Labelling(audited=0, reported=0.7),
    "audit of 1%": Labelling(audited=0.01),
    "audit of 5%": Labelling(audited=0.05),
    "positives first": Labelling(first="positives"),
    "positives and alerts first": Labelling(first="alerts"),
    "reported misses, positives first": Labelling(audited=0, reported=0.7, first="positives"),
    "audit of 5%, positives first": Labelling(audited=0.05, first="positives"),
    "audit of 1%, reported misses": Labelling(audited=0.01, reported=0.7),
    "audit of 5%, reported misses": Labelling(audited=0.05, reported=0.7),
}
