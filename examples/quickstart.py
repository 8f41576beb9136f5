"""The three estimators beside boosted trees, on data that ships with scikit-learn.

Every row is predicted once, by a model that has not seen it. The trees get their threshold from
OperatingPointClassifier, so both sides aim at the same rate.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold
from tqdm.auto import tqdm

import sktop

FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)
NEXT = """
These data sets are small, so a difference of a few points is chance. What to read next:
  docs/getting_started.md     a fit, a search, a plot and a saved model
  docs/benchmarks/tables.md   27 larger data sets, with our losses
  examples/fraud.ipynb        from a raw table to a model in service"""


def out_of_fold(name: str, model, X: np.ndarray, y: np.ndarray, predict: Callable) -> np.ndarray:
    """Return ``predict(fitted, rows)`` for all rows, behind a progress bar."""
    splits = list(FOLDS.split(X, y))
    progress = tqdm(splits, f"  {name}", unit="fit", leave=False, disable=None)
    parts = [predict(clone(model).fit(X[train], y[train]), X[test]) for train, test in progress]
    return np.concatenate(parts)[np.argsort(np.concatenate([test for _, test in splits]))]


def compare_rates(models: dict, X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    rates = {}
    for name, model in models.items():
        flagged = out_of_fold(name, model, X, y, lambda fitted, rows: fitted.predict(rows))
        tpr, fpr = flagged[y].mean(), flagged[~y].mean()
        print(f"  {name:<24}{tpr:7.1%} caught{fpr:8.1%} false alarms", flush=True)
        rates.update({f"{name} tpr": tpr, f"{name} fpr": fpr})
    return rates


def main(small: bool = False) -> dict[str, float]:
    common = {"random_state": 0, **({"n_members": 1, "max_epochs": 10} if small else {})}
    trees = HistGradientBoostingClassifier(max_iter=5 if small else 100, random_state=0)
    pixels, digits = load_digits(return_X_y=True)

    print("1 of 3: find the handwritten 8s, with at most 1% false alarms on average", flush=True)
    models = {
        "boosted trees": sktop.OperatingPointClassifier(trees, fpr=0.01, random_state=0),
        "DeepTopPushClassifier": sktop.DeepTopPushClassifier(fpr=0.01, **common),
    }
    results = compare_rates(models, pixels, digits == 8)

    print("2 of 3: find 95% of the malignant tumours on average, with few false alarms", flush=True)
    cells, diagnosis = load_breast_cancer(return_X_y=True)
    models = {
        "boosted trees": sktop.OperatingPointClassifier(trees, tpr=0.95, random_state=0),
        "RankRegClassifier": sktop.RankRegClassifier(tpr=0.95, **common),
    }
    results |= compare_rates(models, cells, diagnosis == 0)

    print("3 of 3: name the digit in two guesses", flush=True)
    models = {"boosted trees": trees, "TopKClassifier": sktop.TopKClassifier(k=2, **common)}
    for name, model in models.items():
        guesses = out_of_fold(name, model, pixels, digits, partial(sktop.predict_topk, k=2))
        results[name] = (guesses == digits[:, None]).any(axis=1).mean()
        print(f"  {name:<24}{results[name]:7.1%} right", flush=True)
    print(NEXT)
    return results


if __name__ == "__main__":
    main()
