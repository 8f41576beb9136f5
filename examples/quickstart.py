"""The three estimators beside boosted trees, on data that ships with scikit-learn.

Every row is predicted once, by a model that has not seen it. The trees get their threshold from
OperatingPointClassifier, so both sides aim at the same rate.
"""

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_predict, cross_val_score

from sktop import DeepTopPushClassifier, OperatingPointClassifier, RankRegClassifier, TopKClassifier
from sktop.metrics import topk_scorer

FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)


def compare(models: dict, X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    rates = {}
    for name, model in models.items():
        flagged = cross_val_predict(model, X, y, cv=FOLDS)
        tpr, fpr = flagged[y].mean(), flagged[~y].mean()
        print(f"  {name:<24}{tpr:7.1%} caught{fpr:8.1%} false alarms")
        rates.update({f"{name} tpr": tpr, f"{name} fpr": fpr})
    return rates


def main(small: bool = False) -> dict[str, float]:
    common = {"random_state": 0, **({"n_members": 1, "max_epochs": 10} if small else {})}
    trees = HistGradientBoostingClassifier(max_iter=5 if small else 100, random_state=0)
    pixels, digits = load_digits(return_X_y=True)

    print("Find the handwritten 8s, with at most 1% false alarms on average")
    models = {
        "boosted trees": OperatingPointClassifier(clone(trees), fpr=0.01, random_state=0),
        "DeepTopPushClassifier": DeepTopPushClassifier(fpr=0.01, **common),
    }
    results = compare(models, pixels, digits == 8)

    print("Find 95% of the malignant tumours on average, with few false alarms")
    cells, diagnosis = load_breast_cancer(return_X_y=True)
    models = {
        "boosted trees": OperatingPointClassifier(clone(trees), tpr=0.95, random_state=0),
        "RankRegClassifier": RankRegClassifier(tpr=0.95, **common),
    }
    results |= compare(models, cells, diagnosis == 0)

    print("Name the digit in two guesses")
    for name, model in {
        "boosted trees": trees,
        "TopKClassifier": TopKClassifier(k=2, **common),
    }.items():
        results[name] = cross_val_score(
            model, pixels, digits, scoring=topk_scorer(2), cv=FOLDS
        ).mean()
        print(f"  {name:<24}{results[name]:7.1%} right")
    return results


if __name__ == "__main__":
    main()
