"""Which models run on which tables, and which figure is read from each."""

from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.tables import peers
from sktop import DeepTopPushClassifier, OperatingPointClassifier, RankRegClassifier, TopKClassifier

# From a seed and the training rows to an unfitted model.
Maker = Callable[[int, Any], Any]


def ours(cls: type, **params: Any) -> Maker:
    return lambda seed, X: cls(random_state=seed).set_params(**params)


def wrapped(peer: Maker, **params: Any) -> Maker:
    return lambda seed, X: OperatingPointClassifier(peer(seed, X), random_state=seed, **params)


_ABLATION = {
    "ramps alone": {"module__kinds": ("ramps",)},
    "smooth alone": {"module__kinds": ("smooth",)},
    "both alone": {"module__kinds": ("both",)},
    "no target encoding": {"module__rates": False},
    "first stage alone": {"objective": "cross_entropy", "objective__positive_share": 0.25},
}
MODELS: dict[str, Maker] = {
    "DeepTopPush": ours(DeepTopPushClassifier),
    "RankReg": ours(RankRegClassifier),
    "auto, 0.1%": ours(DeepTopPushClassifier, fpr=0.001),
    "cross-entropy, 0.1%": ours(DeepTopPushClassifier, fpr=0.001, objective="cross_entropy"),
    "TopK": ours(TopKClassifier),
    "TopK macro": ours(TopKClassifier, average="macro"),
    **{name: ours(DeepTopPushClassifier, **change) for name, change in _ABLATION.items()},
    "CatBoost": peers.catboost,
    "ChimeraBoost": peers.chimeraboost,
    "HistGradientBoosting": peers.hist_gradient_boosting,
    "LightGBM": peers.lightgbm,
    "XGBoost": peers.xgboost,
    "RealMLP": peers.realmlp,
    "logistic, C=10": peers.logistic(10),
    "logistic, C=0.05": peers.logistic(0.05),
    "CatBoost, fpr": wrapped(peers.catboost, fpr=0.01),
    "CatBoost, tpr": wrapped(peers.catboost, tpr=0.95),
    "LightGBM, fpr": wrapped(peers.lightgbm, fpr=0.01),
    "LightGBM, tpr": wrapped(peers.lightgbm, tpr=0.95),
    "LightGBM, tpr, cross-fitted": wrapped(peers.lightgbm, tpr=0.95, cross_fit=True),
}


class Suite(NamedTuple):
    """Tables of one kind; for each figure, the models to compare on it."""

    kind: str
    figures: dict[str, list[str]]


def _binary(*others: str) -> dict[str, list[str]]:
    return {"TPR near 1% FPR": ["DeepTopPush", *others], "FPR near 95% TPR": ["RankReg", *others]}


def _top_k(peer: str) -> dict[str, list[str]]:
    return {"top-5": ["TopK", peer], "macro top-5": ["TopK macro", peer]}


_THRESHOLDED = [name for name in MODELS if name.startswith(("CatBoost, ", "LightGBM, "))]
_RATES = ("FPR at threshold", "TPR at threshold")
SUITES = {
    "binary": Suite("binary", _binary("CatBoost", "ChimeraBoost", "LightGBM")),
    "top-k": Suite("multi-class", _top_k("XGBoost")),
    "text": Suite("text", _top_k("logistic, C=10")),
    "embeddings": Suite("embeddings", {"top-5": ["TopK", "logistic, C=0.05"]}),
    "thresholds": Suite(
        "binary", {rate: ["DeepTopPush", "RankReg", *_THRESHOLDED] for rate in _RATES}
    ),
    "prediction": Suite("binary", {"microseconds a row": ["DeepTopPush", "RankReg", "LightGBM"]}),
    "small": Suite("binary", _binary("HistGradientBoosting", "LightGBM")),
    "neural": Suite("binary", _binary("RealMLP", "CatBoost")),
    "objectives": Suite("binary", {"TPR near 0.1% FPR": ["auto, 0.1%", "cross-entropy, 0.1%"]}),
    "ablation": Suite("binary", {"TPR near 1% FPR": ["DeepTopPush", *_ABLATION]}),
}
