"""How much faster ``n_jobs=2`` fits, by the clock, and whether it gives the same model.

python -m benchmarks.threads FOLDER  # on an idle machine
"""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.tables.protocol import Table
from sktop import DeepTopPushClassifier, TopKClassifier

SETS = {
    "covertype": DeepTopPushClassifier,
    "kick": DeepTopPushClassifier,
    "nslkdd_r2l_u2r": DeepTopPushClassifier,
    "weather_station": TopKClassifier,
    "banking77": TopKClassifier,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print("| table | one thread, s | two, s | times faster | same scores |\n|---|---|---|---|---|")
    for name, cls in SETS.items():
        X, X_test, y, _ = Table(folder / f"{name}.csv.gz").split(0)
        cls(max_epochs=1, early_stopping=False).fit(X, y)  # imports and caches
        seconds, scores = [], []
        for n_jobs in (1, 2):
            started = time.perf_counter()
            model = cls(n_jobs=n_jobs, random_state=0).fit(X, y)
            seconds.append(time.perf_counter() - started)
            scores.append(model.decision_function(X_test))
        one, two = seconds
        same = "yes" if np.array_equal(*scores) else "NO"
        print(f"| `{name}` | {one:.1f} | {two:.1f} | {one / two:.2f} | {same} |", flush=True)


if __name__ == "__main__":
    main()
