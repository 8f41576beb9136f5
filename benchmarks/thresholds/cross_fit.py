"""What cross-fitting gains on small real tables.

    python -m benchmarks.thresholds.cross_fit FOLDER

The folder holds ``NAME.csv.gz`` files whose label is the column ``target``.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.tables.protocol import read_tables
from benchmarks.thresholds.results import Results
from sktop import RankRegClassifier, operating_point_report

TRAINING_ROWS = 2000


def compare(X, X_test, y, y_test, seed):
    if len(y) > TRAINING_ROWS:
        X, _, y, _ = train_test_split(X, y, train_size=TRAINING_ROWS, stratify=y, random_state=seed)
    found = {}
    for name, choice in (("held out", False), ("cross-fitted", "auto")):
        model = RankRegClassifier(cross_fit=choice, random_state=seed).fit(X, y)
        report = operating_point_report(model, X_test, y_test)
        found |= {f"{name} TPR": 100 * report.tpr, f"{name} FPR": 100 * report.fpr}
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("results/cross_fit.jsonl"))
    args = parser.parse_args()
    saved, rows = Results(args.output), []
    for seed, table in product(range(args.splits), read_tables(args.folder, "binary")):
        with warnings.catch_warnings(action="ignore"):
            figures = saved.get(table.name, seed, compare, *table.split(seed), seed)
        rows.append({"set": table.name, **figures})
    by_set = pd.DataFrame(rows).groupby("set")
    means = by_set.mean()
    means.loc["mean"], means.loc["spread between splits"] = means.mean(), by_set.std().mean()
    print(means.round(1).to_string())


if __name__ == "__main__":
    main()
