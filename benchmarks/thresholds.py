"""Do thresholds hold on new data? A simulation with many independent fits for each case.

    python benchmarks/thresholds.py                  # every case
    python benchmarks/thresholds.py logistic neural  # the cases whose names start so
    python benchmarks/thresholds.py --fits 0         # only print what has been saved

Each fit draws new training data, and its true error rate (the FPR, the missed share of positives,
or the flagged share) is measured on a large new sample. Results are appended to a file as they
come, and a later run continues from them: delete the file after a change to the code.
"""

import argparse
import json
import time
import warnings
import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import binom
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import sktop
from sktop.thresholds import Target


@dataclass(frozen=True)
class Case:
    """A model, a target and a size of data. `fit` maps (X, y, seed, **target) to a fitted model."""

    model: str
    fit: Callable
    target: Target
    n_negatives: int
    n_positives: int
    n_features: int = 4
    n_fits: int = 400
    tied: bool = False
    weighted: bool = False

    @property
    def name(self):
        return f"{self.model}, {self.target}"


def draw(rng, n_negatives, n_positives, n_features):
    """Two Gaussians, 2 standard deviations apart in the first four features."""
    y = rng.permutation(np.repeat([0, 1], [n_negatives, n_positives]))
    X = rng.standard_normal((len(y), n_features))
    X[:, :4] += y[:, None]
    return X, y


def weigh(X):
    """Weights from 1 to 5 that rise with the score: the hard case."""
    return 1 + 4 / (1 + np.exp(-X[:, :4].sum(axis=1)))


def wrapped(classifier, weighted=False):
    def fit(X, y, seed, **target):
        model = sktop.OperatingPointClassifier(classifier, random_state=seed, **target)
        return model.fit(X, y, sample_weight=weigh(X) if weighted else None)

    return fit


def on_training_rows(X, y, seed, **target):
    """The mistake that holding out prevents, to show that the simulation can see a miss."""
    frozen = FrozenEstimator(LogisticRegression(C=100).fit(X, y))
    return sktop.OperatingPointClassifier(frozen, **target).fit(X, y)


def neural(name, **params):
    def fit(X, y, seed, **target):
        return getattr(sktop, name)(random_state=seed, **params, **target).fit(X, y)

    return fit


def list_cases():
    sizes = {
        ("fpr", 0.01): (4000, 400),
        ("fpr", 0.001): (40_000, 1000),
        ("tpr", 0.95): (2000, 800),
        ("top_fraction", 0.02): (3600, 400),
    }
    fpr, rare, tpr, top = sizes

    def both(model, fit, targets, size=None, confidences=(None, 0.95), **more):
        return [
            Case(model, fit, Target(*target, confidence), *(size or sizes[target]), **more)
            for target in targets
            for confidence in confidences
        ]

    once = partial(both, confidences=[None])
    logistic, loose = LogisticRegression(), LogisticRegression(C=100)
    tree = DecisionTreeClassifier(min_samples_leaf=40, random_state=0)
    forest = ExtraTreesClassifier(10, min_samples_leaf=10, random_state=0)
    wide = {"size": (800, 800), "n_features": 200}
    quick = {"n_members": 1, "max_epochs": 3, "batch_size": 512, "lr": 0.01}
    push = neural("DeepTopPushClassifier", **quick)
    big = neural("DeepTopPushClassifier", **{**quick, "max_epochs": 1, "batch_size": 2048})
    members = neural("DeepTopPushClassifier", **{**quick, "n_members": 3})
    memorise = {**quick, "max_epochs": 15, "batch_size": 256, "early_stopping": False}
    return [
        *both("logistic", wrapped(logistic), [fpr, rare, tpr, top]),
        *both("logistic on few rows", wrapped(logistic), [tpr], size=(2000, 130)),
        *once("logistic with weights", wrapped(logistic, True), [fpr, tpr], weighted=True),
        *both("tree (tied scores)", wrapped(tree), [fpr, tpr], tied=True),
        *both("forest (ensemble)", wrapped(forest), [fpr, tpr]),
        *both("overfitting logistic", wrapped(loose), [tpr], **wide),
        *once("control: threshold on training rows", on_training_rows, [tpr], **wide),
        *both("neural DeepTopPush", push, [fpr], n_fits=200),
        *both("neural DeepTopPush", big, [rare], n_fits=200),
        *both("neural RankReg", neural("RankRegClassifier", **quick), [tpr], n_fits=200),
        *once("neural ensemble of 3", members, [fpr], n_fits=200),
        *once(
            "neural, overfitting",
            neural("RankRegClassifier", **memorise),
            [tpr],
            size=(300, 800),
            n_features=20,
            n_fits=200,
        ),
    ]


def error_rate(model, case, X, y):
    errs = (model.predict(X) == 1) != (case.target.kind == "tpr")
    counts = np.full(len(y), True) if case.target.kind == "top_fraction" else y == errs_on(case)
    return float(np.average(errs[counts], weights=weigh(X[counts]) if case.weighted else None))


def errs_on(case):
    """The label of the rows whose errors the target limits."""
    return int(case.target.kind == "tpr")


def run(case, seed):
    start = time.process_time()
    rng = np.random.default_rng([zlib.crc32(case.name.encode()), seed])
    X, y = draw(rng, case.n_negatives, case.n_positives, case.n_features)
    target = case.target
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "To meet")  # ties at a probability of 0 or 1
        model = case.fit(X, y, seed, **{target.kind: target.rate}, confidence=target.confidence)

    # Enough new rows for 100 to 500 errors at the allowed rate.
    n_new = min(round(500 / target.error), 100_000)
    share = np.mean(y) if target.kind == "top_fraction" else errs_on(case)
    n_positives = round(share * n_new)
    new = draw(rng, n_new - n_positives, n_positives, case.n_features)
    report = model.operating_point_
    held = {"fpr": report.n_negatives, "tpr": report.n_positives}
    return {
        "case": case.name,
        "seed": seed,
        "error": error_rate(model, case, *new),
        # The error on the rows given to fit shows how far the model overfits.
        "seen_error": error_rate(model, case, X[:5000], y[:5000]),
        "held_out": held.get(target.kind, sum(report.counts)),
        "seconds": time.process_time() - start,
    }


def summarise(case, results):
    errors, allowed = np.array([result["error"] for result in results]), case.target.error
    held = round(np.median([result["held_out"] for result in results]))
    mean, spread = errors.mean(), errors.std(ddof=1) / np.sqrt(len(errors))
    n_misses = np.count_nonzero(errors > allowed)
    if case.target.confidence is not None:
        risk = 1 - case.target.confidence
        verdict = "holds" if n_misses <= binom.ppf(0.975, len(errors), risk) else "MISSES"
    elif mean > allowed + 2 * spread:
        verdict = "MISSES"
    elif not case.tied and held >= 5 / allowed and mean < 0.75 * allowed:
        verdict = "WASTES"
    else:
        verdict = "holds"
    seen = np.mean([result["seen_error"] for result in results])
    return (
        f"| {case.model} | {str(case.target).replace(' with confidence=', ', confidence ')} "
        f"| {len(errors)} | {held:,} | {mean / allowed:.2f} ± {spread / allowed:.2f} "
        f"| {seen / allowed:.2f} | {n_misses / len(errors):.1%} | {verdict} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prefixes", nargs="*", default=[""], help="starts of case names")
    parser.add_argument("--fits", type=int, help="fits for each case (default: 400, neural 200)")
    parser.add_argument("--output", type=Path, default=Path("results/thresholds.jsonl"))
    args = parser.parse_args()

    saved = defaultdict(dict)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    text = args.output.read_text() if args.output.exists() else ""
    if not text.endswith("\n"):  # a killed run may leave half a line
        text = text[: text.rfind("\n") + 1]
        args.output.write_text(text)
    for result in map(json.loads, text.splitlines()):
        saved[result["case"]][result["seed"]] = result

    print("| model | target | fits | held out | error / α | on seen rows | over α | verdict |")
    print("|---|---|---|---|---|---|---|---|")
    for case in list_cases():
        if not case.name.startswith(tuple(args.prefixes)):
            continue
        results = saved[case.name]
        for seed in range(case.n_fits if args.fits is None else args.fits):
            if seed not in results:
                results[seed] = run(case, seed)
                with args.output.open("a") as file:
                    print(json.dumps(results[seed]), file=file)
        if len(results) > 1:
            print(summarise(case, list(results.values())), flush=True)


if __name__ == "__main__":
    main()
