"""Thresholds and alarms over time.

python -m benchmarks.over_time replay FOLDER    fixed, rolling and tracked thresholds
python -m benchmarks.over_time drift            the same, on simulated drift
python -m benchmarks.over_time precision FOLDER the same, for a precision
python -m benchmarks.over_time patterns FOLDER  reports, alarms and tracking, by pattern of labels
python -m benchmarks.over_time real FOLDER      the monitor on the tables
python -m benchmarks.over_time simulate         the monitor beside MAPIE's
python -m benchmarks.over_time strain           the monitor with missing labels and correlated days
python -m benchmarks.over_time speed            time and memory on long logs
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.over_time import alarms, patterns, replay
from benchmarks.over_time.logs import DATE_COLUMNS, score_table, simulate_drift
from sktop import monitor_rate, track_threshold


def cost(call: Callable[[], object]) -> str:
    tracemalloc.start()
    start = time.process_time()
    call()
    seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds:.2f} s, {peak / 1e6:,.0f} MB"


def speed() -> None:
    """Time both functions on logs in which a tenth of the labels is missing."""
    rng = np.random.default_rng(0)
    for n_rows in (1_000_000, 10_000_000):
        labels = (rng.random(n_rows) < 0.05).astype(float)
        scores = rng.normal(2 * labels)
        labels[rng.random(n_rows) < 0.1] = np.nan
        calls = {
            "track_threshold": partial(track_threshold, labels, scores, scores > 2.33, fpr=0.01),
            "monitor_rate": partial(monitor_rate, labels, scores > 2.33, fpr=0.01),
            "numpy.argsort": partial(np.argsort, scores),
        }
        for name, call in calls.items():
            print(f"{n_rows:,} rows, {name}: {cost(call)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    studies = ["replay", "drift", "precision", "patterns", "real", "simulate", "strain", "speed"]
    parser.add_argument("study", choices=studies)
    parser.add_argument("folder", nargs="?", type=Path, help="holds the tables, as NAME.csv.gz")
    args = parser.parse_args()
    if args.study == "speed":
        speed()
    elif args.study == "drift":
        replay.run({f"{shift:+}": simulate_drift(shift) for shift in (-2, -1, 1, 2)})
    elif args.study == "simulate":
        alarms.simulate(n_logs=500)
    elif args.study == "strain":
        alarms.strain(n_logs=200)
    elif args.folder is None:
        parser.error(f"{args.study} needs the folder of the tables")
    else:
        tables = {name: score_table(args.folder, name) for name in DATE_COLUMNS}
        if args.study == "replay":
            replay.run(tables)
        elif args.study == "precision":
            replay.run_precision(tables)
        elif args.study == "patterns":
            patterns.reports_and_alarms(n_logs=400)
            patterns.tracking(
                tables | {f"simulated {i}": patterns.simulate_rows(i) for i in range(3)}
            )
        else:
            alarms.on_real_logs(tables, n_shuffles=100)


if __name__ == "__main__":
    main()
