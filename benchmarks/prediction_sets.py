"""Prediction sets on real tables and text: answers at a precision, and coverage beside MAPIE.

    python -m benchmarks.prediction_sets {answers,unknown-intents,coverage} FOLDER [--splits 3]

The folder holds ``NAME.csv.gz`` files whose label is the column ``target``.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from benchmarks.tables.protocol import Split, Table, read_tables
from benchmarks.thresholds.results import Results
from sktop import TopKClassifier, operating_point_report
from sktop.metrics import set_coverage, set_size

PRECISION = 0.98
COVERAGE = 0.9
UNKNOWN_INTENTS = 30
# A class with fewer test rows could look badly covered by chance alone.
MIN_TEST_ROWS = 30


def raw_split(table: Table, seed: int) -> Split:
    """Return the protocol's split, but with free text as it is."""
    if table.kind != "text":
        return table.split(seed)
    X, y = table.frame[["text"]], table.frame["target"].to_numpy()
    return Split(*train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed))


def answers(table: Table, seed: int) -> dict[str, float]:
    X, X_test, y, y_test = raw_split(table, seed)
    model = TopKClassifier(k=1, precision=PRECISION, random_state=seed).fit(X, y)
    report = operating_point_report(model, X_test, y_test)
    return {
        "accuracy on all rows": 100 * model.score(X_test, y_test),
        "answered": 100 * report.answered,
        "right among the answers": 100 * report.accuracy,
    }


def unknown_intents(table: Table, seed: int) -> dict[str, float]:
    X, X_test, y, y_test = raw_split(table, seed)
    unknown = np.random.default_rng(seed).choice(np.unique(y), UNKNOWN_INTENTS, replace=False)
    is_trained, is_unknown = ~np.isin(y, unknown), np.isin(y_test, unknown)
    model = TopKClassifier(k=1, precision=PRECISION, random_state=seed)
    is_answered = model.fit(X[is_trained], y[is_trained]).predict_set(X_test).any(axis=1)
    is_right = model.predict(X_test) == y_test
    return {
        "unknown, handed over": 100 * np.mean(~is_answered[is_unknown]),
        "known, handed over": 100 * np.mean(~is_answered[~is_unknown]),
        "right among known answers": 100 * is_right[is_answered & ~is_unknown].mean(),
        "right among all answers": 100 * is_right[is_answered].mean(),
    }


def coverage(table: Table, seed: int) -> dict[str, float]:
    from mapie.classification import SplitConformalClassifier

    X, X_test, y, y_test = raw_split(table, seed)
    options = {"default": {}, "macro": {"average": "macro"}, "classwise": {"classwise": True}}
    found = {
        name: TopKClassifier(coverage=COVERAGE, random_state=seed, **x)
        .fit(X, y)
        .predict_set(X_test)
        for name, x in options.items()
    }
    # MAPIE gets the same network, and as many rows of its own as sktop holds out by default.
    X, X_held, y, y_held = train_test_split(X, y, test_size=0.15, stratify=y, random_state=seed)
    model = TopKClassifier(random_state=seed).fit(X, y)
    for score in ("lac", "aps"):
        peer = SplitConformalClassifier(model, COVERAGE, score, random_state=seed)
        _, sets = peer.conformalize(X_held, y_held).predict_set(X_test)
        found[f"MAPIE {score.upper()}"] = sets[..., 0]

    labels, figures = model.classes_, {}
    is_measured = np.array([np.sum(y_test == label) >= MIN_TEST_ROWS for label in labels])
    for name, sets in found.items():
        by_class = set_coverage(y_test, sets, labels=labels, average=None)
        figures |= {
            f"{name}: rows covered": 100
            * set_coverage(y_test, sets, labels=labels, average="micro"),
            f"{name}: mean class": 100 * np.nanmean(by_class),
            f"{name}: least-covered class": 100 * by_class[is_measured].min(),
            f"{name}: size": set_size(y_test, sets, labels=labels, average="micro"),
        }
    return figures


# Each study with the tables that it runs on.
STUDIES = {
    "answers": (answers, lambda table: table.kind in ("multi-class", "text")),
    "unknown-intents": (unknown_intents, lambda table: table.name == "clinc150_imbalanced"),
    "coverage": (coverage, lambda table: table.kind == "multi-class"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("results/prediction_sets.jsonl"))
    args = parser.parse_args()
    (study, suits), saved, rows = STUDIES[args.study], Results(args.output), []
    for seed, table in product(range(args.splits), filter(suits, read_tables(args.folder))):
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            figures = saved.get(f"{args.study} {table.name}", seed, study, table, seed)
        rows.append({"set": table.name, **figures})
    means = pd.DataFrame(rows).groupby("set").mean()
    means.loc["mean"] = means.mean()
    print(means.T.round(1).to_string())


if __name__ == "__main__":
    main()
