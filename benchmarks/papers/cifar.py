"""CIFAR-100 as embeddings, in the file that `embed.py` writes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.papers.splits import Rows


class Cifar(NamedTuple):
    train: Rows
    test: Rows
    superclass: NDArray[np.int64]
    """The superclass of each class."""


def load_cifar(path: Path) -> Cifar:
    with np.load(path) as file:
        rows = Rows(file["X"].astype(np.float32) / 20, file["y"].astype(np.int64))
        is_train = file["is_train"]
        return Cifar(rows.take(is_train), rows.take(~is_train), file["superclass"].astype(np.int64))


def with_noise(
    rows: Rows, superclass: NDArray[np.int64], noise: float, rng: np.random.Generator
) -> Rows:
    """Replace each label, with probability `noise`, by any of its superclass, itself included."""
    labels, is_redrawn = rows.y.copy(), rng.random(len(rows.y)) < noise
    for group in np.unique(superclass):
        chosen = is_redrawn & (superclass[rows.y] == group)
        labels[chosen] = rng.choice(np.flatnonzero(superclass == group), np.count_nonzero(chosen))
    return Rows(rows.X, labels)
