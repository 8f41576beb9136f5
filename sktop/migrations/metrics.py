"""Earlier formats of the scorers, and earlier paths of the metrics' functions."""

from pkgutil import resolve_name

from sktop.typing import State


def _scorer_to_3(state: State) -> State:
    if state["name"] == "neg_error_at_tpr":  # it held a helper of its metric
        return {**state, "metric": resolve_name("sktop.metrics:error_at_tpr")}
    return state


_SCORER_CLASSES = ("_BinaryScorer", "_CriticalClassScorer", "_TopKScorer")
_SCORER_FUNCTIONS = (
    "macro_topk_scorer",
    "mean_tpr_scorer",
    "neg_error_at_tpr_scorer",
    "neg_fpr_at_tpr_scorer",
    "neg_mean_fpr_scorer",
    "precision_at_recall_scorer",
    "recall_at_precision_scorer",
    "recall_at_top_scorer",
    "topk_scorer",
    "tpr_at_fpr_scorer",
)

MIGRATIONS = {"scorer": {3: _scorer_to_3}}
OLD_PATHS = {
    "sktop.metrics.reporting": {
        "decision_report": "sktop.metrics:decision_report",
        "operating_point_report": "sktop.metrics:operating_point_report",
    },
    "sktop.metrics.scorers": {
        **dict.fromkeys(_SCORER_CLASSES, "sktop.metrics.scoring:Scorer"),
        **{name: f"sktop.metrics:{name}" for name in _SCORER_FUNCTIONS},
        "Scorer": "sktop.metrics.scoring:Scorer",
    },
}
