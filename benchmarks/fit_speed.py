"""The time of default fits, searches and predictions, as ratios to a peer in the same run.

    python -m benchmarks.fit_speed FOLDER [--only small tables two-cores search wide million]

Times are CPU seconds on one thread. With two threads they are seconds on the clock, which need two
idle cores.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_breast_cancer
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


def seconds(function: Callable[..., Any], *arguments: Any, n_threads: int = 1) -> float:
    clock = time.process_time if n_threads == 1 else time.perf_counter
    with threadpool_limits(n_threads):
        started = clock()
        function(*arguments)
        return clock() - started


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
        models, lightgbm = [cls(random_state=0) for cls in BINARY], peers.lightgbm(0, X)
        ours = np.mean([seconds(model.fit, X, y) for model in models])
        fits.append(
            [ours, seconds(peers.chimeraboost(0, X).fit, X, y), seconds(lightgbm.fit, X, y)]
        )
        times = [min(seconds(x.predict, X_test) for _ in range(3)) for x in (*models, lightgbm)]
        predictions.append(np.array([np.mean(times[:2]), times[2]]) * 1e6 / len(X_test))
    (ours, chimera, lightgbm), (our_row, their_row) = np.mean(fits, 0), np.mean(predictions, 0)
    show("a binary fit on the whole tables", ours, "ChimeraBoost", chimera)
    show("the same", ours, "LightGBM", lightgbm)
    show("`predict`, for each row", our_row, "LightGBM", their_row, "µs")


def two_cores(options: argparse.Namespace) -> None:
    """Every fourth table, since CatBoost is slow. Fits of this size keep to one of our threads."""
    times = []
    for table in read_tables(options.folder, "binary")[::4]:
        X, _, y, _ = table.split(0)
        ours = np.mean([seconds(cls(random_state=0, n_jobs=2).fit, X, y) for cls in BINARY])
        boosters = (
            seconds(peer(0, X, n_threads).fit, X, y, n_threads=n_threads)
            for peer in (peers.catboost, peers.chimeraboost)
            for n_threads in (1, 2)
        )
        times.append([ours, *boosters])
    ours, *theirs = np.mean(times, axis=0)
    names = [f"{peer}, {x}" for peer in ("CatBoost", "ChimeraBoost") for x in ("one", "two")]
    for name, their_seconds in zip(names, theirs, strict=True):
        show("a binary fit on five tables", ours, name, their_seconds)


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
    on_one = seconds(model.fit, X, y)
    show("a fit on a million rows", on_one, "LightGBM", seconds(peer.fit, X, y))
    scores = model.score_samples(X_test), peer.predict_proba(X_test)[:, 1]
    ours, theirs = (100 * tpr_at_fpr(y_test, x, fpr=0.01) for x in scores)
    show("its TPR at 1% FPR", ours, "LightGBM", theirs, "%")
    on_two = seconds(model.set_params(n_jobs=2).fit, X, y, n_threads=2)
    show("the same with `n_jobs=2`", on_two, "our one thread", on_one)
    theirs = seconds(peers.lightgbm(0, X, n_threads=2).fit, X, y, n_threads=2)
    show("the same", on_two, "LightGBM, two threads", theirs)


def wide(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 50_000))
    y = X[:, 0] > 0.5
    ours = seconds(RankRegClassifier(random_state=0).fit, X, y)
    show("400 rows of 50,000 columns", ours, "LightGBM", seconds(peers.lightgbm(0, X).fit, X, y))
    X, X_test = rng.exponential(size=(10_000, 301)), rng.exponential(size=(100_000, 301))
    models = DeepTopPushClassifier(random_state=0), DecisionTreeClassifier(max_depth=1)
    positives = X_test[X_test[:, 0] > 5.6]
    ours, theirs = (100 * x.fit(X, X[:, 0] > 5.6).predict(positives).mean() for x in models)
    show("TPR where one of 301 columns is the label", ours, "a stump", theirs, "%")


CASES = {
    "small": small,
    "tables": tables,
    "two-cores": two_cores,
    "search": search,
    "wide": wide,
    "million": million,  # last, since it leaves MKL with threads that threadpoolctl cannot limit
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.fit_speed", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    print("| case | sktop | peer | the peer's | ratio |\n|---|---|---|---|---|")
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        RankRegClassifier(max_epochs=1).fit(*load_breast_cancer(return_X_y=True))  # imports
        for table in read_tables(options.folder, "binary", rows=3000)[:3]:
            X, _, y, _ = table.split(0)
            peers.chimeraboost(0, X).fit(X, y)  # compiles its kernels
        for name in options.only:
            CASES[name](options)


if __name__ == "__main__":
    main()
