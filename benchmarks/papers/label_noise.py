"""Labels redrawn within groups of similar classes."""

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics.pairwise import cosine_similarity

from benchmarks.papers.splits import Rows


def similar_groups(rows: Rows, size: int) -> list[list[int]]:
    """Divide the classes into groups of `size`, of which the last may be smaller.

    A group starts with the two free classes whose mean rows are most alike, and grows by the class
    that is most like its members.
    """
    free = np.unique(rows.y).tolist()
    means = np.array([np.asarray(rows.X[rows.y == label].mean(axis=0)).ravel() for label in free])
    likeness = cosine_similarity(means - means.mean(axis=0))
    np.fill_diagonal(likeness, -np.inf)
    groups = []
    while free:
        group = [free.pop(likeness[np.ix_(free, free)].max(axis=1).argmax())]
        while free and len(group) < size:
            group.append(free.pop(likeness[np.ix_(free, group)].sum(axis=1).argmax()))
        groups.append(group)
    return groups


def redraw(
    labels: NDArray[np.int64], groups: list[list[int]], noise: float, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Replace each label, with probability `noise`, by any of its group, itself included."""
    noisy, is_redrawn = labels.copy(), rng.random(len(labels)) < noise
    for group in groups:
        chosen = is_redrawn & np.isin(labels, group)
        noisy[chosen] = rng.choice(group, np.count_nonzero(chosen))
    return noisy
