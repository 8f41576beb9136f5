"""Labelled rows, and ways to divide them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Rows(NamedTuple):
    X: Any
    y: NDArray[np.int64]

    def take(self, which: NDArray[Any]) -> "Rows":
        return Rows(self.X[which], self.y[which])


class Split(NamedTuple):
    train: Rows
    valid: Rows
    test: Rows


def draw(rows: Rows, counts: Mapping[int, int], rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Return so many random rows of each class named, and all the other rows."""
    is_drawn = np.zeros(len(rows.y), dtype=bool)
    for label, count in counts.items():
        is_drawn[rng.choice(np.flatnonzero(rows.y == label), count, replace=False)] = True
    return rows.take(is_drawn), rows.take(~is_drawn)


def draw_share(rows: Rows, share: float, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Return a share of each class, at least one row of it, and all the other rows."""
    sizes = zip(*np.unique(rows.y, return_counts=True), strict=True)
    return draw(rows, {label: max(1, round(share * size)) for label, size in sizes}, rng)


def long_tailed(rows: Rows, ratio: float, rng: np.random.Generator) -> Rows:
    """Cut classes of equal size so that they fall geometrically, by `ratio` from first to last."""
    labels, sizes = np.unique(rows.y, return_counts=True)
    counts = np.geomspace(sizes[0], sizes[0] / ratio, len(labels)).round().clip(min=2)
    return draw(rows, dict(zip(labels, counts.astype(int), strict=True)), rng)[0]


def against_rest(split: Split, positive: int) -> Split:
    """Label one class 1, and all others 0."""
    return Split(*(Rows(X, (y == positive).astype(np.int64)) for X, y in split))
