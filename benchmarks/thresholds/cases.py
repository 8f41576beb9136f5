"""The models, targets and worlds that are simulated."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

import sktop
from benchmarks.thresholds.worlds import World
from sktop.thresholds import Target


@dataclass(frozen=True)
class Case:
    """`make` maps (X, y, **parameters) to a model that is to be fitted on X and y."""

    rule: str
    model: str
    make: Callable
    target: Target
    world: World
    n_fits: int
    params: dict

    @property
    def name(self):
        return f"{self.rule}: {self.model}, {self.target}"


def wrapped(classifier):
    return lambda X, y, **params: sktop.OperatingPointClassifier(classifier, **params)


def with_sets(classifier):
    return lambda X, y, **params: sktop.PredictionSetClassifier(classifier, **params)


def on_training_rows(X, y, **params):
    """The mistake that holding out prevents, to show that the simulation can see a miss."""
    frozen = FrozenEstimator(LogisticRegression(C=100).fit(X, y))
    return sktop.OperatingPointClassifier(frozen, **params)


class WithoutGroups(sktop.OperatingPointClassifier):
    """The other such mistake."""

    def fit(self, X, y, groups):
        return super().fit(X, y)


def network(**settings):
    def make(X, y, **params):
        by_target = {"tpr": sktop.RankRegClassifier, "coverage": partial(sktop.TopKClassifier, k=3)}
        cls = next(
            (by_target[key] for key in by_target if key in params), sktop.DeepTopPushClassifier
        )
        if len(set(y)) > 2 and "precision" in params:
            cls = partial(sktop.TopKClassifier, k=1)
        return cls(**{"cross_fit": False, **settings, **params})

    return make


def linear(n_features, n_outputs):
    return torch.nn.Linear(n_features, n_outputs)


FPR, RARE, TPR, TOP = ("fpr", 0.01), ("fpr", 0.001), ("tpr", 0.95), ("top_fraction", 0.02)
LOOSE, PRECISION, COVERAGE = ("fpr", 0.05), ("precision", 0.8), ("coverage", 0.9)
WORLDS = {
    FPR: World((4000, 400)),
    RARE: World((40_000, 1000)),
    TPR: World((2000, 800)),
    TOP: World((3600, 400)),
    LOOSE: World((3000, 600)),
    PRECISION: World((4000, 1000)),
    ("precision", 0.95): World((4000, 1000)),
    COVERAGE: World((200,) * 10, 10),
}
FEW = {"sizes": (240, 60)}
WIDE = {"sizes": (300, 300), "n_features": 60}
NOISY = {"sizes": (300, 300), "n_features": 20}
GROUPED = {"sizes": (400, 400), "correlation": 0.8}
MANY = {"sizes": (400,) * 10, "n_features": 10}
MANY_GROUPED = {"sizes": (150,) * 10, "n_features": 10, "correlation": 0.8}
TAIL = {"sizes": tuple(round(600 / rank**1.3) for rank in range(1, 21)), "n_features": 20}

BRIEF = {"max_epochs": 3, "batch_size": 512, "objective": "cross_entropy"}
MODELS = {
    "logistic": wrapped(LogisticRegression()),
    "overfitting logistic": wrapped(LogisticRegression(C=100)),
    "logistic, blind to the segment": wrapped(
        make_pipeline(FunctionTransformer(lambda X: X[:, :-1]), LogisticRegression())
    ),
    "tree": wrapped(DecisionTreeClassifier(min_samples_leaf=40, random_state=0)),
    "forest": wrapped(ExtraTreesClassifier(10, min_samples_leaf=10, random_state=0)),
    "naive Bayes": with_sets(GaussianNB()),
    "ridge": with_sets(RidgeClassifier()),
    "neighbours": with_sets(KNeighborsClassifier(15)),
    "linear module": network(module=linear, lr=0.1, **BRIEF),
    "network": network(n_members=1, **BRIEF),
    "network of 4": network(**BRIEF),
    "overfitting network": network(n_members=1, early_stopping=False, **BRIEF | {"max_epochs": 30}),
    "overfitting network of 4": network(early_stopping=False, **BRIEF | {"max_epochs": 15}),
    "threshold on training rows": on_training_rows,
    "forest, not told the groups": lambda X, y, **params: WithoutGroups(
        ExtraTreesClassifier(10, min_samples_leaf=10, random_state=0), **params
    ),
}


def _cases(rule, model, targets, world=None, *, sure=True, **params):
    """Return a case for each target, on average and, if `sure`, at 95% confidence too."""
    n_fits = 50 if "network" in model else 200 if "module" in model else 400
    return [
        Case(
            rule,
            model,
            MODELS[model],
            Target(*target, confidence),
            replace(WORLDS[target], **world or {}),
            n_fits // 2 if n_fits == 400 and params.get("cross_fit") else n_fits,
            params,
        )
        for target in targets
        for confidence in ([None, 0.95] if sure else [None])
    ]


def list_cases():
    mean = partial(_cases, sure=False)
    cross = partial(mean, cross_fit=True)
    segmented = partial(_cases, segment=-1)
    marked = {"segmented": True}
    return [
        *_cases("held out", "logistic", [FPR, RARE, TPR, TOP, PRECISION]),
        *_cases("held out", "overfitting logistic", [TPR], WIDE),
        *mean("held out", "overfitting logistic", [PRECISION], WIDE),
        *_cases("held out", "network", [FPR, TPR, PRECISION]),
        *mean("held out", "overfitting network", [TPR], NOISY),
        *mean("300 rows", "logistic", [TPR, PRECISION], FEW),
        *mean("300 rows", "network", [TPR], FEW),
        *_cases("ties", "tree", [FPR, TPR, PRECISION]),
        *mean("weights", "logistic", [FPR, TPR, PRECISION], {"weighted": True}),
        *_cases("groups", "logistic", [LOOSE, TPR, PRECISION], GROUPED),
        *_cases("groups", "forest", [TPR], GROUPED),
        *_cases("groups", "network", [TPR], GROUPED),
        *cross("cross-fit, 300 rows", "logistic", [LOOSE, TPR, PRECISION], FEW),
        *cross("cross-fit, 300 rows", "network of 4", [LOOSE, TPR, PRECISION], FEW),
        *cross("cross-fit", "overfitting logistic", [TPR], WIDE),
        *cross("cross-fit", "overfitting network of 4", [TPR], NOISY),
        *cross("cross-fit, ties", "tree", [LOOSE, TPR]),
        *cross("cross-fit, equal rows", "logistic", [LOOSE, TPR], {"rounded": True}),
        *cross("cross-fit, groups", "logistic", [TPR], {**GROUPED, "sizes": (100, 100)}),
        *cross("cross-fit, groups", "network of 4", [TPR], {**GROUPED, "sizes": (100, 100)}),
        *segmented("segments", "logistic, blind to the segment", [LOOSE, TPR], marked),
        *segmented("segments", "logistic, blind to the segment", [PRECISION], marked, sure=False),
        *segmented("segments", "network", [LOOSE], marked),
        *_cases("sets", "ridge", [COVERAGE]),
        *cross("sets, cross-fit, ties", "neighbours", [COVERAGE], {"sizes": (50,) * 10}),
        *_cases("sets", "linear module", [COVERAGE]),
        *_cases("sets", "network", [COVERAGE]),
        *_cases("sets, macro", "linear module", [COVERAGE], TAIL, average="macro"),
        *mean("sets, macro", "network", [COVERAGE], TAIL, average="macro"),
        *cross("sets, macro, cross-fit", "network of 4", [COVERAGE], TAIL, average="macro"),
        *_cases("answers", "naive Bayes", [PRECISION], MANY),
        *_cases("answers, groups", "naive Bayes", [PRECISION], MANY_GROUPED),
        *cross("answers, cross-fit", "network of 4", [PRECISION], MANY | {"sizes": (100,) * 10}),
        *mean("answers, weak model", "linear module", [("precision", 0.95)], MANY),
        *_cases("classwise", "ridge", [COVERAGE], TAIL, classwise=True),
        *_cases("classwise, groups", "ridge", [COVERAGE], MANY_GROUPED, classwise=True),
        *cross("classwise, cross-fit", "network of 4", [COVERAGE], TAIL, classwise=True),
        *mean("control", "threshold on training rows", [TPR], WIDE),
        *mean("control", "forest, not told the groups", [TPR], GROUPED),
    ]
