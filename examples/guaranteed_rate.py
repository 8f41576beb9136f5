"""A guaranteed false-alarm rate on boosted trees.

A threshold that meets its target on average misses it in nearly half of all fits. This example
refits a detector of handwritten 3s many times, with and without a guarantee. The test rows' rate
is itself noisy, so it is over the limit somewhat more often than the true rate is.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

from sktop import OperatingPointClassifier, operating_point_report

LIMIT = 0.03


def main(small: bool = False) -> dict[str, float]:
    X, digits = load_digits(return_X_y=True)
    y = digits == 3
    results = {}
    for name, confidence in [("on average", None), ("guaranteed", 0.95)]:
        reports = []
        for seed in range(5 if small else 30):
            X_train, X_test, y_train, y_test = train_test_split(
                X, y, test_size=0.5, random_state=seed
            )
            trees = HistGradientBoostingClassifier(max_iter=15 if small else 60, random_state=seed)
            model = OperatingPointClassifier(
                trees, fpr=LIMIT, confidence=confidence, random_state=seed
            )
            reports.append(operating_point_report(model.fit(X_train, y_train), X_test, y_test))
        fpr, tpr = np.array([[report.fpr, report.tpr] for report in reports]).T
        print(
            f"{LIMIT:.0%} {name}: {fpr.mean():.1%} false alarms and {tpr.mean():.1%} caught; "
            f"over the limit in {np.sum(fpr > LIMIT)} of {len(fpr)} fits"
        )
        results[name] = fpr.mean()
    print(f"\nThe last guaranteed model, on its test rows:\n{reports[-1]}")
    return results


if __name__ == "__main__":
    main()
