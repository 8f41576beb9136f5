"""Displays in scikit-learn's style. They need matplotlib, which the extra ``plot`` installs."""

from sktop.plot.binary import LogRocDisplay, ScoreDistributionDisplay
from sktop.plot.history import HistoryDisplay
from sktop.plot.topk import TopKCurveDisplay, TopKFrequencyDisplay

__all__ = [
    "HistoryDisplay",
    "LogRocDisplay",
    "ScoreDistributionDisplay",
    "TopKCurveDisplay",
    "TopKFrequencyDisplay",
]
