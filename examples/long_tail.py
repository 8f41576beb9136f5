"""Top-k on long-tailed labels.

The training digits thin out from 120 rows of 0 to 3 rows of 9, and the test rows hold all digits
equally. With average="macro", the rare ones count as much as the common ones.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sktop import TopKClassifier
from sktop.metrics import macro_topk, topk_by_frequency


def main(small: bool = False) -> dict[str, float]:
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=0.3, stratify=y, random_state=0
    )
    sizes = np.geomspace(120, 3, 10).round().astype(int)
    kept = np.concatenate([np.flatnonzero(y_train == digit)[:n] for digit, n in enumerate(sizes)])
    X_train, y_train = X_train[kept], y_train[kept]

    results = {}
    for average in ("micro", "macro"):
        model = TopKClassifier(k=2, average=average, n_members=2 if small else None, random_state=0)
        scores = model.fit(X_train, y_train).decision_function(X_test)
        results[average] = macro_topk(y_test, scores, k=2, labels=model.classes_)
        groups = topk_by_frequency(y_test, scores, y_train=y_train, k=2, labels=model.classes_)
        by_rows = ", ".join(f"{name} {value:.1%}" for name, value in groups.items())
        print(f'average="{average}": {results[average]:.1%} in two guesses ({by_rows})')
    print(f"Guesses for the digits {y_test[:3]}: {model.predict_topk(X_test[:3]).tolist()}")
    return results


if __name__ == "__main__":
    main()
