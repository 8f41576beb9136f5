"""Smooth top-k (Berrada et al.) and noised top-k (Garcin et al.), on CIFAR-100."""

from collections.abc import Iterator

import numpy as np

from benchmarks.papers.cifar import Cifar, with_noise
from benchmarks.papers.networks import mlp
from benchmarks.papers.splits import Split, draw_share, long_tailed
from benchmarks.papers.study import Config, Figures, Method, Study
from benchmarks.papers.training import train
from sktop import TopKClassifier

FIGURES = ("top-5", "top-1")
NOISES = (0.6, 0.0, 1.0)
TUNED_NOISES = (0.6, 0.0)
SHARED: Config = {
    "optimizer": "nesterov",
    "lr": 0.1,
    "weight_decay": 1e-4,
    "batch_size": 128,
    "max_epochs": 24,
    "module__width": 256,
}
CANDIDATES: list[Config] = [
    {"lr": lr, "weight_decay": decay}
    for lr, decay in ((0.1, 1e-3), (0.1, 5e-3), (0.02, 5e-3), (0.4, 2.5e-4))
]

_NOISED: Config = {
    "objective": "noised_balanced",
    "objective__epsilon": 0.2,
    "objective__n_samples": 10,
}
METHODS = {
    "cross-entropy": Method({"objective": "cross_entropy"}),
    "smooth": Method({"objective": "smooth"}, [{"objective__tau": 0.2}]),
    "noised": Method(_NOISED, [{"objective__epsilon": 1.0}]),
    "auto": Method({"objective": "auto"}),
}
# The smooth loss as its paper trains it on parts of ImageNet.
_SHARP: Config = {"objective": "smooth", "objective__tau": 0.1, "lr": 1.0, "weight_decay": 2.5e-5}
FEW_ROWS_METHODS = METHODS | {"smooth": Method(_SHARP, [{"objective__tau": 1.0}])}

_WIDER: Config = {"objective__max_margin": 0.4}
TAIL_METHODS = {
    "cross-entropy": METHODS["cross-entropy"],
    "focal": Method({"objective": "focal"}, [{"objective__gamma": x} for x in (0.5, 5.0)]),
    "LDAM": Method(
        {"objective": "ldam", "module__cosine": True}, [_WIDER, {"objective__scale": 20.0}]
    ),
    "imbalanced noised": Method(
        {"objective": "noised_imbalanced", "module__cosine": True},
        [_WIDER, {"objective__epsilon": 0.05}],
    ),
    "logit adjustment": Method({"objective": "logit_adjusted"}),
    "auto": METHODS["auto"],
}
TAIL_CANDIDATES: list[Config] = [
    {"lr": lr, "weight_decay": decay}
    for lr, decay in ((0.1, 1e-3), (0.1, 5e-3), (0.01, 2e-2), (0.002, 2e-2))
]


def make_split(data: Cifar, seed: int, share: float = 1, noise: float = 0, tail: int = 0) -> Split:
    """Validate on 5% of the training images, and train on a `share` of them or on a long tail."""
    rng = np.random.default_rng(seed)
    valid, rest = draw_share(data.train, 0.05, rng)
    rows = long_tailed(rest, tail, rng) if tail else draw_share(rest, share / 0.95, rng)[0]
    return Split(*(with_noise(x, data.superclass, noise, rng) for x in (rows, valid)), data.test)


def fit(data: Cifar, config: Config, seed: int) -> Figures:
    own = dict(config)
    split = make_split(data, seed, **own.pop("rows"))
    model = train(TopKClassifier(k=5, module=mlp), split, own, seed)
    return {
        "valid": model.score(*split.valid),
        "top-5": model.score(*split.test),
        "top-1": float(np.mean(model.predict(split.test.X) == split.test.y)),
    }


def _noisy(noise: float) -> Config:
    return SHARED | {"rows": {"share": 0.2, "noise": noise}}


def label_noise(study: Study) -> Iterator[tuple[str, str]]:
    for noise in NOISES:
        yield f"noise {noise}", study.compare(_noisy(noise), METHODS, FIGURES)
        if noise in TUNED_NOISES:
            yield "tuned", study.compare(_noisy(noise), METHODS, FIGURES, CANDIDATES)
    last = _noisy(0.6) | {"early_stopping": False}
    named = {name: method for name, method in METHODS.items() if name != "auto"}
    yield "noise 0.6, last epoch", study.compare(last, named, FIGURES)


def few_rows(study: Study) -> Iterator[tuple[str, str]]:
    shared = SHARED | {"rows": {"share": 0.05}}
    yield "5% of the rows", study.compare(shared, FEW_ROWS_METHODS, FIGURES)
    yield "tuned", study.compare(shared, FEW_ROWS_METHODS, FIGURES, CANDIDATES)


def noised_settings(study: Study) -> Iterator[tuple[str, str]]:
    for name, values in {
        "epsilon": (0.2, 0, 1e-2, 1),
        "n_samples": (10, 1),
    }.items():
        methods = {f"{x}": Method(_NOISED | {f"objective__{name}": x}) for x in values}
        yield name, study.compare(_noisy(0.0), methods, FIGURES)


def long_tail(study: Study) -> Iterator[tuple[str, str]]:
    shared = SHARED | {"rows": {"tail": 100}, "average": "macro", "lr": 0.01, "weight_decay": 1e-3}
    yield "equal settings", study.compare(shared, TAIL_METHODS, FIGURES)
    yield "tuned", study.compare(shared, TAIL_METHODS, FIGURES, TAIL_CANDIDATES)
