"""scikit-learn classifiers that are trained, and thresholded, for one operating point."""

from importlib import import_module
from typing import TYPE_CHECKING

from sktop.migrations import register_old_paths

if TYPE_CHECKING:
    from sktop.estimators.operating_point import OperatingPointClassifier
    from sktop.estimators.prediction_sets import PredictionSetClassifier
    from sktop.estimators.threshold_networks import DeepTopPushClassifier, RankRegClassifier
    from sktop.estimators.top_k import TopKClassifier
    from sktop.goals.choose import choose_threshold
    from sktop.metrics import decision_report, operating_point_report, predict_set, predict_topk
    from sktop.monitoring import monitor_rate, track_threshold

__version__ = "0.4.0"

__all__ = [
    "DeepTopPushClassifier",
    "OperatingPointClassifier",
    "PredictionSetClassifier",
    "RankRegClassifier",
    "TopKClassifier",
    "choose_threshold",
    "decision_report",
    "monitor_rate",
    "operating_point_report",
    "predict_set",
    "predict_topk",
    "track_threshold",
]

# Names load on first use, so that metrics and the wrappers never import torch.
_MODULES = {
    "DeepTopPushClassifier": "sktop.estimators.threshold_networks",
    "OperatingPointClassifier": "sktop.estimators.operating_point",
    "PredictionSetClassifier": "sktop.estimators.prediction_sets",
    "RankRegClassifier": "sktop.estimators.threshold_networks",
    "TopKClassifier": "sktop.estimators.top_k",
    "choose_threshold": "sktop.goals.choose",
    "decision_report": "sktop.metrics",
    "monitor_rate": "sktop.monitoring",
    "operating_point_report": "sktop.metrics",
    "predict_set": "sktop.metrics",
    "predict_topk": "sktop.metrics",
    "track_threshold": "sktop.monitoring",
}

register_old_paths()


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'sktop' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
