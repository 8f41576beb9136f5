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
