"""Prediction sets on real tables and text: answers, coverage, and the wrapper beside MAPIE.

    python -m benchmarks.prediction_sets STUDY FOLDER [--splits 3]

The folder holds ``NAME.csv.gz`` files whose label is the column ``target``.
"""

import argparse
import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.tables.protocol import Split, Table, read_tables
from benchmarks.thresholds.results import Results
from sktop import PredictionSetClassifier, TopKClassifier, operating_point_report
from sktop.metrics import set_coverage, set_size

PRECISION = 0.98
COVERAGE = 0.9
UNKNOWN_INTENTS = 30
# A class with fewer test rows could look badly covered by chance alone.
MIN_TEST_ROWS = 30
WRAPPED_SETS = ("banking77", "diabetes_specialty", "weather_station")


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
    X, X_test, y, y_test = raw_split(table, seed)
    options = {"default": {}, "macro": {"average": "macro"}, "classwise": {"classwise": True}}
    found = {
        name: TopKClassifier(coverage=COVERAGE, random_state=seed, **x)
        .fit(X, y)
        .predict_set(X_test)
        for name, x in options.items()
    }
    labels, figures = np.unique(y), {}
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


def tf_idf():
    return make_column_transformer((TfidfVectorizer(sublinear_tf=True), "text"))


def logistic(X, seed: int):
    if "text" in X:
        return make_pipeline(tf_idf(), LogisticRegression(C=10, max_iter=300))
    is_category = (X.dtypes == "category").to_numpy()
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), is_category),
        remainder=make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()),
    )
    return make_pipeline(columns, LogisticRegression(max_iter=300))


def booster(X, seed: int):
    from lightgbm import LGBMClassifier

    # Without the penalty, LightGBM diverges on many classes.
    trees = LGBMClassifier(n_estimators=50, reg_lambda=1, random_state=seed, n_jobs=1, verbose=-1)
    return make_pipeline(tf_idf(), trees) if "text" in X else trees


def wrapped(table: Table, seed: int, make) -> dict[str, float]:
    """Give sktop and MAPIE the same fitted classifier, and the same calibration rows."""
    from mapie.classification import SplitConformalClassifier

    X, X_test, y, y_test = raw_split(table, seed)
    X, X_held, y, y_held = train_test_split(X, y, test_size=0.15, stratify=y, random_state=seed)
    classifier = make(X, seed).fit(X, y)

    def ours():
        model = PredictionSetClassifier(FrozenEstimator(classifier), coverage=COVERAGE)
        return model.fit(X_held, y_held).predict_set(X_test)[..., None]

    def mapie(score, levels=COVERAGE):
        peer = SplitConformalClassifier(classifier, levels, score, random_state=seed)
        return peer.conformalize(X_held, y_held).predict_set(X_test)[1]

    def measure(sets):
        """Return the coverage and the mean size at each level."""
        is_true = classifier.classes_ == y_test[:, None]
        return 100 * sets[is_true].mean(axis=0), sets.sum(axis=1).mean(axis=0)

    figures = {}
    for name, run in {
        "sktop": ours,
        "LAC": partial(mapie, "lac"),
        "APS": partial(mapie, "aps"),
    }.items():
        start = time.process_time()
        (covered,), (size,) = measure(run())
        seconds = time.process_time() - start
        figures |= {f"{name}: covered": covered, f"{name}: size": size, f"{name}: seconds": seconds}
    curve = measure(mapie("lac", np.linspace(0.86, 0.94, 81).tolist()))
    return figures | {"LAC: size at sktop's coverage": np.interp(figures["sktop: covered"], *curve)}


# Each study with the tables that it runs on.
STUDIES = {
    "answers": (answers, lambda table: table.kind in ("multi-class", "text")),
    "unknown-intents": (unknown_intents, lambda table: table.name == "clinc150_imbalanced"),
    "coverage": (coverage, lambda table: table.kind == "multi-class"),
    "logistic": (partial(wrapped, make=logistic), lambda table: table.name in WRAPPED_SETS),
    "booster": (partial(wrapped, make=booster), lambda table: table.name in WRAPPED_SETS),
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
    print(means.T.round(2).to_string())


if __name__ == "__main__":
    main()
