"""The time of an epoch, against a bare torch loop in the same run.

    python benchmarks/epoch_speed.py

100,000 rows of 50 features, a 128-64 MLP, batches of 256, fused Adam, one thread. The contestants
take turns, and each one's figure is the median over the rounds of its ratio to the peer's CPU time.
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from sktop import DeepTopPushClassifier, RankRegClassifier

BATCH = 256


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(50, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)
    )


def bare(X: np.ndarray, y: np.ndarray, epochs: int) -> int:
    module, inputs, labels = mlp(), torch.from_numpy(X), torch.from_numpy(y).float()
    optimizer, steps = torch.optim.Adam(module.parameters(), fused=True), 0
    for _ in range(epochs):
        for rows in torch.randperm(len(X)).split(BATCH):
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(module(inputs[rows])[:, 0], labels[rows]).backward()
            optimizer.step()
            steps += 1
    return steps


def ours(cls: type, X: np.ndarray, y: np.ndarray, epochs: int, **params) -> int:
    params = {"batch_size": BATCH, **params}
    model = cls(module=mlp, max_epochs=epochs, early_stopping=False, random_state=0, **params)
    return sum(row["train_batch_count"] for row in model.fit(X, y).history_)


# Each with its peer. RankReg's 224 rows and buffer of 32 make a step of 256, like the others'.
CONTESTANTS = {
    "bare loop": (bare, "bare loop"),
    "cross-entropy": (partial(ours, DeepTopPushClassifier, objective="cross_entropy"), "bare loop"),
    "DeepTopPush": (
        partial(ours, DeepTopPushClassifier, objective="deep_top_push"),
        "cross-entropy",
    ),
    "RankReg": (
        partial(ours, RankRegClassifier, objective="rank_reg", batch_size=224),
        "cross-entropy",
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--epochs", type=int, default=4)
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    y = (rng.random(100_000) < 0.1).astype(np.int64)
    X = (rng.standard_normal((len(y), 50)) + 0.4 * y[:, None]).astype(np.float32)

    # Whole fits are timed, with their checks and thresholds, and divided by their steps: ours hold
    # rows out, so their epochs are shorter.
    times: dict[str, list[float]] = {name: [] for name in CONTESTANTS}
    for _ in range(options.rounds + 1):
        for name, (fit, _) in CONTESTANTS.items():
            started = time.process_time()
            steps = fit(X, y, options.epochs)
            times[name].append((time.process_time() - started) / steps)
    print("| loop | µs a step | ratio | to |\n|---|---|---|---|")
    for name, (_, peer) in CONTESTANTS.items():
        own, other = (
            np.array(times[name][1:]),
            np.array(times[peer][1:]),
        )  # the first round warms up
        print(f"| {name} | {1e6 * np.median(own):.0f} | {np.median(own / other):.2f} | {peer} |")


if __name__ == "__main__":
    main()
