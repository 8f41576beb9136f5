"""Displays in scikit-learn's style. They need matplotlib, which the extra ``plot`` installs."""

from sktop.plot.history import HistoryDisplay
from sktop.plot.roc import LogRocDisplay
from sktop.plot.scores import ScoreDistributionDisplay
from sktop.plot.topk import TopKCurveDisplay, TopKFrequencyDisplay

__all__ = [
    "HistoryDisplay",
    "LogRocDisplay",
    "ScoreDistributionDisplay",
    "TopKCurveDisplay",
    "TopKFrequencyDisplay",
]
