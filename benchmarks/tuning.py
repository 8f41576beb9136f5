"""What a small random search gains over the defaults.

    python -m benchmarks.tuning FOLDER [--sets annthyroid covertype magic online_shoppers wilt]

Each figure is the TPR near 1% FPR on the test rows of one split, in percent.
"""

import argparse
import warnings
from pathlib import Path

from sklearn.model_selection import RandomizedSearchCV
from threadpoolctl import threadpool_limits

from benchmarks.tables.protocol import Table, measure
from sktop import DeepTopPushClassifier
from sktop.metrics import mean_tpr_scorer

SETS = ["annthyroid", "covertype", "magic", "online_shoppers", "wilt"]
FIGURE = "TPR near 1% FPR"
SPACE = {
    "lr": [0.005, 0.01, 0.02, 0.04],
    "module__dropout": [0.0, 0.1, 0.3],
    "module__kinds": [("ramps",), ("smooth",), ("both",), ("ramps", "smooth", "both")],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", default=SETS)
    args = parser.parse_args()
    print("| table | default | searched | `n_members=8` | chosen |", "|---" * 5 + "|", sep="\n")
    for name in args.sets:
        split = Table(args.folder / f"{name}.csv.gz").split(0)
        default, larger = (DeepTopPushClassifier(n_members=n, random_state=0) for n in (None, 8))
        scoring = mean_tpr_scorer((0.005, 0.02))
        search = RandomizedSearchCV(default, SPACE, scoring=scoring, cv=3, random_state=0)
        for model in (default, search, larger):
            model.fit(split.X_train, split.y_train)
        figures = [
            f"{measure(x, split)[FIGURE]:.1f}" for x in (default, search.best_estimator_, larger)
        ]
        print("", name, *figures, search.best_params_, "", sep=" | ", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main()
