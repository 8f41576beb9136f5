"""Metrics at an operating point, their scorers and intervals, and reports. Free of torch.

Each ``..._scorer`` function returns a ``scorer(estimator, X, y, sample_weight=None)`` to pass as
``scoring=``. Its `pos_label` is by default the estimator's ``pos_label_``, or else 1 or True, or
else the rarer of two classes. ``make_scorer(metric)`` gives the same values, with the sign of
`greater_is_better`.
"""

from sktop.metrics.binary import (
    fpr_at_tpr,
    mean_fpr,
    mean_tpr,
    precision_at_recall,
    recall_at_precision,
    recall_at_top,
    tpr_at_fpr,
)
from sktop.metrics.evaluate import decision_report, operating_point_report
from sktop.metrics.intervals import confidence_interval
from sktop.metrics.multiclass import (
    error_at_tpr,
    macro_topk,
    set_coverage,
    set_size,
    topk_accuracy,
    topk_by_frequency,
)
from sktop.metrics.report import OperatingPointReport, PredictionSetReport
from sktop.metrics.responses import predict_set, predict_topk
from sktop.metrics.scoring import (
    macro_topk_scorer,
    mean_tpr_scorer,
    neg_error_at_tpr_scorer,
    neg_fpr_at_tpr_scorer,
    neg_mean_fpr_scorer,
    precision_at_recall_scorer,
    recall_at_precision_scorer,
    recall_at_top_scorer,
    topk_scorer,
    tpr_at_fpr_scorer,
)

__all__ = [
    "OperatingPointReport",
    "PredictionSetReport",
    "confidence_interval",
    "decision_report",
    "error_at_tpr",
    "fpr_at_tpr",
    "macro_topk",
    "macro_topk_scorer",
    "mean_fpr",
    "mean_tpr",
    "mean_tpr_scorer",
    "neg_error_at_tpr_scorer",
    "neg_fpr_at_tpr_scorer",
    "neg_mean_fpr_scorer",
    "operating_point_report",
    "precision_at_recall",
    "precision_at_recall_scorer",
    "predict_set",
    "predict_topk",
    "recall_at_precision",
    "recall_at_precision_scorer",
    "recall_at_top",
    "recall_at_top_scorer",
    "set_coverage",
    "set_size",
    "topk_accuracy",
    "topk_by_frequency",
    "topk_scorer",
    "tpr_at_fpr",
    "tpr_at_fpr_scorer",
]
