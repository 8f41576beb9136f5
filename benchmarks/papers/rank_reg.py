"""RankReg (Mohammadi, Zhao, Zhai, Tung), tables 2 and 4 to 7, on CIFAR-100."""

from collections.abc import Iterator

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.papers.cifar import Cifar
from benchmarks.papers.networks import mlp
from benchmarks.papers.splits import Rows, Split, against_rest, draw, draw_share, long_tailed
from benchmarks.papers.study import Config, Figures, Method, Study, describe, mean_figures
from benchmarks.papers.training import train
from sktop import RankRegClassifier
from sktop.metrics import fpr_at_tpr

N_PAIRS = 4
RATES = {"FPR at 95%": 0.95, "FPR at 98%": 0.98, "FPR at 90%": 0.9}
FIGURES = (*RATES, "AUC")
BASES = ("bce", "s_ml", "s_fl", "a_ml", "a_fl", "cb_bce", "w_bce", "ldam")
SHARED: Config = {
    "optimizer": "adamw",
    "lr": 1e-3,
    "weight_decay": 0.0,
    "batch_size": 64,
    "max_epochs": 12,
}
CANDIDATES: list[Config] = [{"lr": 1e-2}, {"lr": 1e-2, "weight_decay": 1.0}]
# The buffer fills the other half of a batch.
_RANK_REG = Method({"objective": "rank_reg", "batch_size": 32}, [{"objective__weight": 10.0}])
_BUFFER_ALONE = Method(_RANK_REG.settings | {"objective__weight": 0})
_AUTO = Method({"objective": "auto"})


def methods(base: str) -> dict[str, Method]:
    """Return a base loss alone, with ALM and with RankReg."""
    head: Config = {"module__cosine": True} if base == "ldam" else {}
    beside = head if base == "bce" else head | {"objective__base": base}
    return {
        base: Method(head | {"objective": "cross_entropy" if base == "bce" else base}),
        "+ ALM": Method(beside | {"objective": "alm"}, [{"objective__mu": 1e-2}]),
        "+ RankReg": Method(beside | _RANK_REG.settings, _RANK_REG.variants),
    } | ({"+ the buffer alone": _BUFFER_ALONE, "auto": _AUTO} if base == "bce" else {})


def imbalanced_pair(data: Cifar, ratio: int, rng: np.random.Generator) -> Split:
    """Draw a class and another superclass, with one positive to `ratio` negatives in training."""
    positive = rng.integers(len(data.superclass))
    rival = rng.choice(data.superclass[data.superclass != data.superclass[positive]])
    rows, test = (
        x.take((x.y == positive) | (data.superclass[x.y] == rival)) for x in (data.train, data.test)
    )
    valid, rest, test = against_rest(Split(*draw_share(rows, 0.1, rng), test), positive)
    n_negatives = np.count_nonzero(rest.y == 0)
    return Split(draw(rest, {0: n_negatives, 1: max(2, n_negatives // ratio)}, rng)[0], valid, test)


def fit_pair(split: Split, config: Config, seed: int) -> Figures:
    model = train(RankRegClassifier(tpr=0.95, module=mlp), split, config, seed)
    y, scores = split.test.y, model.score_samples(split.test.X)
    return {
        "valid": roc_auc_score(split.valid.y, model.score_samples(split.valid.X)),
        "AUC": roc_auc_score(y, scores),
        **{name: fpr_at_tpr(y, scores, tpr=rate) for name, rate in RATES.items()},
    }


def fit(data: Cifar, config: Config, seed: int) -> Figures:
    """Return the means over the pairs that the seed draws."""
    own = dict(config)
    ratio, rngs = own.pop("ratio"), np.random.default_rng(seed).spawn(N_PAIRS)
    return mean_figures([fit_pair(imbalanced_pair(data, ratio, rng), own, seed) for rng in rngs])


def ten_superclasses(data: Cifar, ratio: int, rng: np.random.Generator) -> Split:
    """Draw ten superclasses as the classes of a long tail. The last is the rarest."""
    labels = rng.permutation(data.superclass.max() + 1)[data.superclass]
    rows, test = (Rows(X, labels[y]).take(labels[y] < 10) for X, y in (data.train, data.test))
    valid, rest = draw_share(rows, 0.1, rng)
    return Split(long_tailed(rest, ratio, rng), valid, test)


def error_of_rest(y: np.ndarray, scores: np.ndarray, rest: np.ndarray, tpr: float) -> float:
    """Return the error on classes 0 to 8, where `scores` catch `tpr` of class 9."""
    threshold = np.quantile(-scores[y == 9], tpr, method="inverted_cdf")
    return float(np.mean(((-scores <= threshold) | (rest != y))[y != 9]))


def fit_multi_class(data: Cifar, config: Config, seed: int) -> Figures:
    own = dict(config)
    split = ten_superclasses(data, own.pop("ratio"), np.random.default_rng(seed))
    model = train(RankRegClassifier(tpr=0.9, pos_label=9, module=mlp), split, own, seed)
    model.threshold_ = np.inf  # so that predict gives the best of the other classes
    valid, test = ((y, model.score_samples(X), model.predict(X)) for X, y in split[1:])
    errors = {f"error at {tpr:.0%}": error_of_rest(*test, tpr) for tpr in (0.9, 0.8)}
    return {"valid": -error_of_rest(*valid, 0.9), **errors}


def base_losses(study: Study) -> Iterator[tuple[str, str]]:
    for ratio, candidates in ((100, []), (200, []), (100, CANDIDATES)):
        title = f"1:{ratio}, {'tuned' if candidates else 'equal settings'}"
        for base in BASES:
            shared = SHARED | {"ratio": ratio}
            yield title, study.compare(shared, methods(base), FIGURES, candidates)


def ablations(study: Study) -> Iterator[tuple[str, str]]:
    changes: list[Config] = [
        *({"penalty": x} for x in ("raw", "cubed", "exponential")),
        *({"buffer_size": x} for x in (0, 5, 10, 20)),
        # A buffer of 32 holds all 22 positives, so only in a smaller one do any leave.
        *({"buffer_size": 10, "buffer_policy": x} for x in ("fifo", "min")),
    ]
    rows = {"RankReg": Method({})} | {
        describe(own): Method({f"objective__{name}": x for name, x in own.items()})
        for own in changes
    }
    yield "1:100", study.compare(SHARED | _RANK_REG.settings | {"ratio": 100}, rows, FIGURES)


def multi_class(study: Study) -> Iterator[tuple[str, str]]:
    rows = {"cross-entropy": methods("bce")["bce"], "+ RankReg": _RANK_REG, "auto": _AUTO}
    figures = ("error at 90%", "error at 80%")
    yield "1:100", study.compare(SHARED | {"ratio": 100}, rows, figures)
    yield "1:100, tuned", study.compare(SHARED | {"ratio": 100}, rows, figures, CANDIDATES)
