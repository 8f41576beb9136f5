"""DeepTopPush (Mácha, Adam, Šmídl), table 3: one class against the rest."""

from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from benchmarks.papers.cifar import Cifar
from benchmarks.papers.fashion import to_pixels
from benchmarks.papers.libauc_peer import Scorer, fit_partial_auc
from benchmarks.papers.networks import deep_top_push_cnn, mlp
from benchmarks.papers.splits import Rows, Split, against_rest, draw, draw_share
from benchmarks.papers.study import Config, Figures, Method, Study, mean_figures
from benchmarks.papers.training import train
from sktop import DeepTopPushClassifier
from sktop.metrics import mean_tpr, tpr_at_fpr

N_CLASSES = 3
FIGURES = ("TPR at the top", "at 0.1% FPR", "at 1% FPR")
# The paper's penalty of 1e-3 Σw² has the gradient 2e-3 w. It takes 40 times as many steps, of 1e-4.
SHARED: Config = {
    "optimizer": "sgd",
    "lr": 4e-3,
    "weight_decay": 2e-3,
    "batch_size": 32,
    "max_epochs": 10,
}
CANDIDATES: list[Config] = [
    {"lr": 1e-3},
    {"optimizer": "adamw", "lr": 3e-4, "weight_decay": 0.1},
    {"optimizer": "adamw", "lr": 2e-3, "weight_decay": 0.1},
]
METHODS = {
    "cross-entropy": Method(
        {"objective": "cross_entropy", "fpr": 0.01, "objective__positive_share": 0.5}
    ),
    "DeepTopPush": Method({"objective": "deep_top_push", "fpr": 0}),
    "Pat&Mat-NP": Method({"objective": "pat_mat_np", "fpr": 0.01}),
    "auto, fpr=0.01": Method({"objective": "auto", "fpr": 0.01}),
}
_LIBAUC = Method({"objective": "libauc", "Lambda": 1.0}, [{"Lambda": 0.1}])


def tpr_at_top(y: NDArray[np.int64], scores: NDArray[np.float64]) -> float:
    """Return the share of positives above the second-highest negative."""
    return float(np.mean(scores[y == 1] > np.sort(scores[y == 0])[-2]))


def _validate(scorer: Scorer, valid: Rows) -> float:
    return mean_tpr(valid.y, scorer(valid.X), fpr_range=(0, 0.01))


def _figures(scorer: Scorer, split: Split) -> Figures:
    y, scores = split.test.y, scorer(split.test.X)
    rates = tpr_at_top(y, scores), *(tpr_at_fpr(y, scores, fpr=x) for x in (0.001, 0.01))
    return {"valid": _validate(scorer, split.valid), **dict(zip(FIGURES, rates, strict=True))}


def one_against_rest(rows: Rows, test: Rows, positive: int, share: float, seed: int) -> Split:
    """Validate on a tenth of the rows, and train on the positives and a share of the negatives."""
    rng = np.random.default_rng(seed)
    valid, rest, test = against_rest(Split(*draw_share(rows, 0.1, rng), test), positive)
    negatives, positives = np.bincount(rest.y)
    return Split(draw(rest, {0: round(share * negatives), 1: positives}, rng)[0], valid, test)


def fit_class(split: Split, config: Config, seed: int) -> Figures:
    if config["objective"] == "libauc":
        scorer = fit_partial_auc(split.train, config, seed, lambda x: _validate(x, split.valid))
    else:
        scorer = train(DeepTopPushClassifier(module=mlp), split, config, seed).score_samples
    return _figures(scorer, split)


def fit(data: Cifar, config: Config, seed: int) -> Figures:
    """Return the means over the positive classes that the seed draws."""
    classes = np.random.default_rng(seed).choice(len(data.superclass), N_CLASSES, replace=False)
    splits = (one_against_rest(data.train, data.test, x, 0.45, seed) for x in classes)
    return mean_figures([fit_class(split, config, seed) for split in splits])


def fit_cnn(images: tuple[Rows, Rows], config: Config, seed: int) -> Figures:
    split = one_against_rest(*images, 0, 0.45, seed)
    model = DeepTopPushClassifier(module=deep_top_push_cnn, eval_transform=to_pixels)
    return _figures(train(model, split, config, seed).score_samples, split)


def at_the_top(study: Study) -> Iterator[tuple[str, str]]:
    methods = METHODS | {"auto, fpr=0": Method({"objective": "auto", "fpr": 0})}
    if find_spec("libauc"):
        methods["LibAUC"] = _LIBAUC
    yield "equal settings", study.compare(SHARED, methods, FIGURES)
    yield "tuned", study.compare(SHARED, methods, FIGURES, CANDIDATES)


def cnn(study: Study) -> Iterator[tuple[str, str]]:
    shared = {"optimizer": "adamw", "lr": 1e-3, "batch_size": 64, "max_epochs": 4}
    yield "Fashion-MNIST", study.compare(shared, METHODS, FIGURES)
