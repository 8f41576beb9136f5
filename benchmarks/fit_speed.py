"""The time of default fits, searches and predictions, as ratios to a peer in the same run.

    python -m benchmarks.fit_speed FOLDER [--only small tables search million top-k wide]

Everything runs on one thread, and times are CPU seconds. The top-k and wide cases are compared
with another release of sktop, whose checkout --baseline names.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from benchmarks.large_data import draw
from benchmarks.tables import peers
from benchmarks.tables.protocol import read_tables
from sktop import DeepTopPushClassifier, RankRegClassifier, TopKClassifier
from sktop.metrics import fpr_at_tpr, macro_topk, tpr_at_fpr

BINARY = (DeepTopPushClassifier, RankRegClassifier)


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    started = time.process_time()
    function(*arguments)
    return time.process_time() - started


def show(case: str, ours: float, peer: str, theirs: float, unit: str = "s") -> None:
    cells = case, f"{ours:,.4g} {unit}", peer, f"{theirs:,.4g} {unit}", f"{ours / theirs:.2f}"
    print(f"| {' | '.join(cells)} |", flush=True)


def small(options: argparse.Namespace) -> None:
    times = []
    for table in read_tables(options.folder, "binary", rows=800):
        X, _, y, _ = table.split(0)
        ours = [seconds(cls(random_state=0).fit, X, y) for cls in BINARY]
        times.append([np.mean(ours), seconds(peers.hist_gradient_boosting(0, X).fit, X, y)])
    ours, theirs = np.mean(times, axis=0)
    show("a binary fit on 800 rows", ours, "HistGradientBoosting", theirs)


def tables(options: argparse.Namespace) -> None:
    fits, predictions = [], []
    for table in read_tables(options.folder, "binary"):
        X, X_test, y, _ = table.split(0)
        models, lightgbm = [cls(random_state=0) for cls in BINARY], peers.lightgbm(0, X).fit(X, y)
        ours = np.mean([seconds(model.fit, X, y) for model in models])
        fits.append([ours, seconds(peers.catboost(0, X).fit, X, y)])
        times = [min(seconds(x.predict, X_test) for _ in range(3)) for x in (*models, lightgbm)]
        predictions.append(np.array([np.mean(times[:2]), times[2]]) * 1e6 / len(X_test))
    (ours, theirs), (our_row, their_row) = np.mean(fits, axis=0), np.mean(predictions, axis=0)
    show("a binary fit on the whole tables", ours, "CatBoost", theirs)
    show("`predict`, for each row", our_row, "LightGBM", their_row, "µs")


def search(options: argparse.Namespace) -> None:
    X, y = load_breast_cancer(return_X_y=True)

    def grid_search(model: Any, grid: dict[str, list[Any]], scoring: Any) -> float:
        pipeline = Pipeline([("scale", StandardScaler()), ("model", model)])
        grid = {f"model__{name}": values for name, values in grid.items()}
        searcher = GridSearchCV(pipeline, grid, scoring=scoring, cv=3, error_score="raise")
        return seconds(searcher.fit, X, y == 0)

    grid = {"lr": [0.01, 0.02, 0.04], "module__dropout": [0, 0.1], "weight_decay": [0.01, 0.1]}
    trees = {"learning_rate": [0.05, 0.1, 0.2], "max_depth": [3, None], "l2_regularization": [0, 1]}
    for model, scoring in [
        (DeepTopPushClassifier(random_state=0), make_scorer(tpr_at_fpr)),
        (RankRegClassifier(random_state=0), make_scorer(fpr_at_tpr, greater_is_better=False)),
        (TopKClassifier(k=1, random_state=0), make_scorer(macro_topk, k=1)),
    ]:
        theirs = grid_search(HistGradientBoostingClassifier(random_state=0), trees, scoring)
        name = f"a search of `{type(model).__name__}`"
        show(name, grid_search(model, grid, scoring), "HistGradientBoosting", theirs)


def million(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    (X, y), (X_test, y_test) = draw(rng, 1_000_000), draw(rng, 500_000)
    model, peer = DeepTopPushClassifier(random_state=0), peers.lightgbm(0, X)
    show("a fit on a million rows", seconds(model.fit, X, y), "LightGBM", seconds(peer.fit, X, y))
    scores = model.score_samples(X_test), peer.predict_proba(X_test)[:, 1]
    ours, theirs = (100 * tpr_at_fpr(y_test, x, fpr=0.01) for x in scores)
    show("its TPR at 1% FPR", ours, "LightGBM", theirs, "%")


def in_a_new_process(checkout: Path, estimator: str, params: dict, data: Any) -> list[float]:
    """Return the seconds of a fit by the sktop in some checkout, and the process's peak in MB."""
    with tempfile.TemporaryDirectory() as folder:
        joblib.dump(data, path := Path(folder) / "data")
        script = Path(__file__).with_name("one_fit.py")
        command = [sys.executable, script, path, estimator, json.dumps(params)]
        environment = {**os.environ, "PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
        return json.loads(subprocess.check_output(command, env=environment))


def both_releases(options: argparse.Namespace, *fit: Any) -> np.ndarray:
    here = Path(__file__).parent.parent
    return np.array([in_a_new_process(x, *fit) for x in (here, options.baseline or here)])


def top_k(options: argparse.Namespace) -> None:
    digits = both_releases(options, "TopKClassifier", {}, load_digits(return_X_y=True))
    show("a top-k fit on `load_digits`", digits[0, 0], "the baseline", digits[1, 0])
    splits = (table.split(0) for table in read_tables(options.folder, "multi-class"))
    found = [both_releases(options, "TopKClassifier", {}, (x.X_train, x.y_train)) for x in splits]
    ours, theirs = np.mean(found, axis=0)[:, 0]
    show("a top-k fit on the tables of many classes", ours, "the baseline", theirs)


def wide(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 50_000))
    ours, theirs = both_releases(
        options, "RankRegClassifier", {"max_epochs": 1}, (X, X[:, 0] > 0.5)
    )
    show("one epoch on 400 rows of 50,000 columns", ours[0], "the baseline", theirs[0])
    show("its peak memory", ours[1], "the baseline", theirs[1], "MB")
    X, X_test = rng.exponential(size=(10_000, 301)), rng.exponential(size=(100_000, 301))
    models = DeepTopPushClassifier(random_state=0), DecisionTreeClassifier(max_depth=1)
    positives = X_test[X_test[:, 0] > 5.6]
    ours, theirs = (100 * x.fit(X, X[:, 0] > 5.6).predict(positives).mean() for x in models)
    show("TPR where one of 301 columns is the label", ours, "a stump", theirs, "%")


CASES = {
    "small": small,
    "tables": tables,
    "search": search,
    "million": million,
    "top-k": top_k,
    "wide": wide,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.fit_speed", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--baseline", type=Path, help="a checkout to compare with; else this one")
    options = parser.parse_args()
    print("| case | sktop | peer | the peer's | ratio |\n|---|---|---|---|---|")
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        RankRegClassifier(max_epochs=1).fit(*load_breast_cancer(return_X_y=True))  # imports
        for name in options.only:
            CASES[name](options)


if __name__ == "__main__":
    main()
