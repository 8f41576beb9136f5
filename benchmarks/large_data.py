"""Time and peak private memory of the default estimator on a memory-mapped array. Linux only.

    python benchmarks/large_data.py                # 100,000, one million and ten million rows

The rows have 20 float32 features, and 5% are positive. Each size runs in a process of its own.
Private memory is RssAnon, which leaves out the mapped file's pages; it is read every 5 ms.
"""

import argparse
import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

from sktop import DeepTopPushClassifier, operating_point_report

N_FEATURES = 20
BLOCK = 100_000


def draw(rng: np.random.Generator, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    y = rng.random(n_rows) < 0.05
    X = rng.standard_normal((n_rows, N_FEATURES), dtype=np.float32)
    X[y, :4] += 0.7
    X[y, 4] *= 2
    return X, y


def private_bytes() -> int:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["RssAnon"].split()[0])


def measure(path: Path, y: np.ndarray) -> str:
    torch.set_num_threads(1)
    X, peak, done = np.load(path, mmap_mode="r"), [0], threading.Event()
    DeepTopPushClassifier(max_epochs=1, early_stopping=False).fit(X[:5000], y[:5000])  # imports

    def watch() -> None:
        while not done.wait(0.005):
            peak[0] = max(peak[0], private_bytes())

    before = private_bytes()
    threading.Thread(target=watch, daemon=True).start()
    started = time.thread_time()
    model = DeepTopPushClassifier(random_state=0).fit(X, y)
    fitted = time.thread_time()
    model.predict(X)
    predicted = time.thread_time()
    done.set()
    report = operating_point_report(model, *draw(np.random.default_rng(1), 500_000))
    return (
        f"| {len(y):,} | {fitted - started:.0f} | {predicted - fitted:.1f} | {peak[0] / 1e6:.0f} | "
        f"{(peak[0] - before) / 1e6:.0f} | {report.tpr:.1%} | {report.fpr:.2%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[100_000, 1_000_000, 10_000_000])
    print("| rows | fit, s | predict, s | peak, MB | of it the fit's, MB | TPR | FPR |")
    print("|---|---|---|---|---|---|---|")
    for n_rows in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as folder:
            path, rng = Path(folder) / "X.npy", np.random.default_rng(0)
            X = np.lib.format.open_memmap(path, "w+", np.float32, (n_rows, N_FEATURES))
            y = np.empty(n_rows, dtype=bool)
            for start in range(0, n_rows, BLOCK):
                block = slice(start, start + BLOCK)
                X[block], y[block] = draw(rng, len(y[block]))
            X.flush()
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(pool.submit(measure, path, y).result(), flush=True)


if __name__ == "__main__":
    main()
