"""Which models run on which tables, and which figure is read from each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from sktop import DeepTopPushClassifier, RankRegClassifier, TopKClassifier

# From (seed, whether the table is raw text) to an unfitted model.
Maker = Callable[[int, bool], Any]


def lightgbm(seed: int, is_text: bool) -> Any:
    from lightgbm import LGBMClassifier

    return LGBMClassifier(random_state=seed, n_jobs=1, verbose=-1)


def catboost(seed: int, is_text: bool) -> Any:
    from catboost import CatBoostClassifier

    return CatBoostClassifier(
        random_seed=seed, thread_count=1, verbose=0, allow_writing_files=False
    )


def logistic(**params: Any) -> Maker:
    return lambda seed, is_text: LogisticRegression(C=10 if is_text else 1, **params)


def seeded(cls: type, **params: Any) -> Maker:
    return lambda seed, is_text: cls(random_state=seed).set_params(**params)


_PARTS = {
    "one member": {"n_members": 1},
    "no weight averaging": {"module__averaging": 0},
    "one bin a column": {"module__n_bins": 1},
    "quantile bins only": {"module__supervised_bins": False},
    "no gates, no L1": {"module__gates": False, "module__l1": 0},
    "no column dropout": {"module__column_dropout": 0},
}
_FOR_FPR = {
    "cross-entropy stage alone": {"objective": "cross_entropy", "objective__positive_share": 0.25},
    "plain cross-entropy": {"objective": "cross_entropy"},
    "DeepTopPush as published": {"objective": "deep_top_push"},
    **_PARTS,
}
_FOR_TPR = {
    "cross-entropy stage alone": {"objective": "cross_entropy", "objective__positive_share": 0.5},
    "plain cross-entropy": {"objective": "cross_entropy"},
    "RankReg as published": {"objective": "rank_reg"},
    "no gates, no L1": _PARTS["no gates, no L1"],
}
_FOR_MICRO = {"plain cross-entropy": {"objective": "cross_entropy"}, "one member": {"n_members": 1}}
_FOR_MACRO = {
    "cross-entropy stage alone": {"objective": "cross_entropy", "objective__logit_adjustment": 1},
    "plain cross-entropy": {"objective": "cross_entropy"},
}
_DEFAULTS = {
    "DeepTopPush": (DeepTopPushClassifier, {}, _FOR_FPR),
    "RankReg": (RankRegClassifier, {}, _FOR_TPR),
    "TopK": (TopKClassifier, {}, _FOR_MICRO),
    "TopK macro": (TopKClassifier, {"average": "macro"}, _FOR_MACRO),
}

MODELS: dict[str, Maker] = {
    "LightGBM": lightgbm,
    "CatBoost": catboost,
    "HistGB": seeded(HistGradientBoostingClassifier),
    "random forest": seeded(RandomForestClassifier),
    "logistic": logistic(),
    "balanced logistic": logistic(class_weight="balanced"),
    "DeepTopPush 0.1%": seeded(DeepTopPushClassifier, fpr=0.001),
}
for _name, (_cls, _params, _variants) in _DEFAULTS.items():
    MODELS[_name] = MODELS[f"{_name}, raw"] = seeded(_cls, **_params)
    for _variant, _change in _variants.items():
        MODELS[f"{_name}, {_variant}"] = seeded(_cls, **_params, **_change)


@dataclass(frozen=True)
class Suite:
    """Tables of one kind, split in one way; for each figure, the models to compare on it."""

    kind: str
    figures: dict[str, list[str]]
    split: dict[str, Any] = field(default_factory=dict)


def _binary(*peers: str) -> dict[str, list[str]]:
    return {"TPR at 1% FPR": ["DeepTopPush", *peers], "FPR at 95% TPR": ["RankReg", *peers]}


def _ablation(name: str) -> list[str]:
    return [name, *(f"{name}, {variant}" for variant in _DEFAULTS[name][2])]


_PEERS = ("LightGBM", "CatBoost", "HistGB", "logistic")
_LINEAR = ("logistic", "balanced logistic")


def suites(time_column: str) -> dict[str, Suite]:
    return {
        "binary": Suite("binary", _binary(*_PEERS)),
        "top-k": Suite(
            "multi-class", {"top-5": ["TopK", *_LINEAR], "macro top-5": ["TopK macro", *_LINEAR]}
        ),
        "wide": Suite("wide", _binary(*_PEERS, "random forest")),
        "strict": Suite("binary", {"TPR at 0.1% FPR": ["DeepTopPush 0.1%", *_PEERS]}),
        "small": Suite("binary", _binary(*_PEERS), {"small": True}),
        "later": Suite("binary", _binary(*_PEERS), {"by": time_column}),
        "raw": Suite("binary", {"TPR at 1% FPR": ["DeepTopPush", "DeepTopPush, raw"]}),
        "raw-top-k": Suite("multi-class", {"top-5": ["TopK", "TopK, raw"]}),
        "ablation": Suite(
            "binary",
            {"TPR at 1% FPR": _ablation("DeepTopPush"), "FPR at 95% TPR": _ablation("RankReg")},
        ),
        "ablation-top-k": Suite(
            "multi-class", {"top-5": _ablation("TopK"), "macro top-5": _ablation("TopK macro")}
        ),
    }
