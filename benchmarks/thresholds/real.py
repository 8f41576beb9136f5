"""What cross-fitting gains on small real tables, and label sets beside MAPIE's.

    python -m benchmarks.thresholds.real cross-fit FOLDER
    python -m benchmarks.thresholds.real sets FOLDER

The folder holds ``NAME.csv.gz`` files whose label is the column ``target``.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.tables.protocol import Table
from benchmarks.thresholds.results import Results
from sktop import RankRegClassifier, TopKClassifier, operating_point_report
from sktop.metrics import set_coverage, set_size

TRAINING_ROWS = 2000
COVERAGE = 0.9


def cross_fit(X, X_test, y, y_test, seed):
    if len(y) > TRAINING_ROWS:
        X, _, y, _ = train_test_split(X, y, train_size=TRAINING_ROWS, stratify=y, random_state=seed)
    found = {}
    for name, choice in (("held out", False), ("cross-fitted", "auto")):
        model = RankRegClassifier(cross_fit=choice, random_state=seed).fit(X, y)
        report = operating_point_report(model, X_test, y_test)
        found |= {f"{name} TPR": 100 * report.tpr, f"{name} FPR": 100 * report.fpr}
    return found


def sets(X, X_test, y, y_test, seed):
    from mapie.classification import SplitConformalClassifier

    found = {}
    for average in ("micro", "macro"):
        model = TopKClassifier(coverage=COVERAGE, average=average, random_state=seed).fit(X, y)
        found[f"sktop {average}"] = model.predict_set(X_test)
    # MAPIE gets the same network, and as many rows of its own as sktop holds out.
    X, X_held, y, y_held = train_test_split(X, y, test_size=0.15, stratify=y, random_state=seed)
    model = TopKClassifier(random_state=seed).fit(X, y)
    for score in ("lac", "aps"):
        peer = SplitConformalClassifier(model, COVERAGE, score, random_state=seed)
        _, chosen = peer.conformalize(X_held, y_held).predict_set(X_test)
        found[f"MAPIE {score.upper()}"] = chosen[..., 0]
    figures = {}
    for name, chosen in found.items():
        for average in ("micro", "macro"):
            share = set_coverage(y_test, chosen, labels=model.classes_, average=average)
            figures[f"{name}: {average} coverage"] = 100 * share
        figures[f"{name}: size"] = set_size(y_test, chosen, labels=model.classes_)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=["cross-fit", "sets"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("results/thresholds_real.jsonl"))
    args = parser.parse_args()
    saved, rows, is_binary = Results(args.output), [], args.study == "cross-fit"
    study, kind = (cross_fit, "binary") if is_binary else (sets, "multi-class")
    tables = [own for own in map(Table, sorted(args.folder.glob("*.csv.gz"))) if own.kind == kind]
    for seed, own in product(range(args.splits), tables):
        with warnings.catch_warnings(action="ignore"):
            figures = saved.get(f"{args.study} {own.name}", seed, study, *own.split(seed), seed)
        rows.append({"set": own.name, **figures})
    table = pd.DataFrame(rows).groupby("set")
    means = table.mean()
    means.loc["mean"], means.loc["spread between splits"] = means.mean(), table.std().mean()
    print((means if is_binary else means.T).round(1).to_string())


if __name__ == "__main__":
    main()
