"""How many rows are kept from training to set a threshold, and which."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sktop.data.checks import warn
from sktop.thresholds.design_effect import FEWEST_GROUPS, count_groups
from sktop.thresholds.rates import shortage, too_few_groups
from sktop.thresholds.target import (
    Floats,
    Target,
    allowed_errors,
    counting_rows,
    refuse_weights,
    rows_for_errors,
    rows_needed,
)

SizeRule = Callable[[Target, int, Floats | None], int]

# The share of the class that is held out, unless the target needs more.
USUAL_SHARE = 0.15
# With this many errors the rate reached varies by 5% of itself, and more rows are better spent
# on training.
_AMPLE_ERRORS = 400
# With a confidence, the bare minimum of rows delivers a third of the allowed rate, and this
# multiple of it nearly 60%.
_CONFIDENT_MULTIPLE = 4
# With fewer errors than this, the rate reached varies by over 30% of itself.
_FEW_ERRORS = 10


def is_scarce(target: Target, n_rows: float) -> bool:
    """Return whether the usual share of so many independent rows sets only a rough threshold."""
    return 0 < USUAL_SHARE * n_rows * target.error < _FEW_ERRORS


def can_spare(
    target: Target,
    is_positive: NDArray[np.bool_],
    weights: Floats | None,
    groups: NDArray[Any] | None,
) -> bool:
    """Return whether half of some rows is enough to meet the target."""
    rows, weights = counting_rows(target, is_positive, weights)
    fewest = 1 if target.confidence is None else FEWEST_GROUPS
    has_groups = groups is None or count_groups(groups[rows]) >= 2 * fewest
    return has_groups and len(rows) >= 2 * rows_needed(target, weights)


def check_holdout(
    target: Target,
    is_positive: NDArray[np.bool_],
    weights: Floats | None,
    groups: NDArray[Any] | None,
) -> None:
    """Raise if rows that the user chose cannot meet the target, before their scores are known."""
    rows, weights = counting_rows(target, is_positive, weights)
    refuse_weights(target, weights)
    if len(rows) == 0:
        raise ValueError(f"{shortage(target, 0)} Add rows of that class.")
    if target.confidence is not None and len(rows) < target.min_rows:
        raise ValueError(
            f"{shortage(target, len(rows))} Add data, loosen the target, or lower confidence."
        )
    if target.confidence and groups is not None and count_groups(groups[rows]) < FEWEST_GROUPS:
        raise ValueError(too_few_groups(target, count_groups(groups[rows])))


def holdout_size(target: Target, n_rows: int, weights: Floats | None) -> int:
    """Return how many of the rows that can set the threshold are held out."""
    usual, half = math.ceil(USUAL_SHARE * n_rows), n_rows // 2
    if target.error == 0:
        return min(usual, half)
    needed = rows_needed(target, weights)
    if needed > half:
        return half if target.confidence is None else needed
    ample = math.ceil(_AMPLE_ERRORS / target.error * needed / target.min_rows)
    # The drawn rows may weigh less than the average.
    floor = needed * (_CONFIDENT_MULTIPLE if target.confidence else 1 if weights is None else 2)
    wanted = min(max(min(usual, ample), floor), half)
    if weights is not None:
        return wanted
    # Between two sizes at which one more error is allowed, extra rows only waste rate.
    n_errors = allowed_errors(target, wanted)
    below, above = rows_for_errors(target, n_errors), rows_for_errors(target, n_errors + 1)
    return above if above <= half and above - wanted < wanted - below else below


def draw_holdout(
    target: Target,
    is_positive: ArrayLike,
    sample_weight: ArrayLike | None,
    rng: np.random.Generator,
    groups: NDArray[Any] | None = None,
    size_of: SizeRule = holdout_size,
) -> NDArray[np.intp]:
    """Draw the rows that are kept from training to set the threshold.

    They are about 15% of the class that sets it (of all rows for "top_fraction"): fewer once the
    target allows 400 errors among them, and up to half if it needs more. With a confidence they
    are at least four times the minimum where half the class allows, and never under the minimum.

    Parameters
    ----------
    target : Target
    is_positive : array-like of bool, of shape (n_rows,)
    sample_weight : array-like of shape (n_rows,) or None
        Rows of zero weight are never drawn.
    rng : numpy.random.Generator
    groups : ndarray of int, optional
        Whole groups are then drawn, by the same rule, up to half of them.
    size_of : callable
        Another rule for the size.

    Returns
    -------
    ndarray of int
        Sorted row indices. They leave a row of each class for training, so they may be empty.
    """
    is_positive = np.asarray(is_positive, dtype=bool)
    rows, weights = counting_rows(target, is_positive, sample_weight)
    refuse_weights(target, weights)
    noun = target.traits.rows
    classes = is_positive[rows]
    n_spared = 2 if target.traits.side is None else 1
    size = size_of(target, len(rows), weights)
    if target.confidence is not None and size > len(rows) - n_spared:
        raise ValueError(
            f"{target} needs at least {size:,} held-out {noun}, besides those for training, but "
            f"there are {len(rows):,} in all. Add data, loosen the target, or lower confidence."
        )
    if size > 0.75 * len(rows):
        warn(
            f"{target} holds out {size:,} of the {len(rows):,} {noun}, which leaves only "
            f"{len(rows) - size:,} for training. Add data, loosen the target, or lower confidence."
        )
    if groups is not None and len(rows):
        members = np.unique(groups[rows], return_inverse=True)[1]
        n_groups = int(members.max()) + 1
        by_groups = min(size_of(target, n_groups, None), n_groups // 2)
        wanted = max(by_groups, size * n_groups // len(rows))
        return rows[_draw_groups(target, members, wanted, rng)]

    drawn = rng.choice(len(rows), size, replace=False)
    for side in (False, True):
        taken = np.flatnonzero(classes[drawn] == side)
        if 0 < len(taken) == np.count_nonzero(classes == side):
            # A plain sample took a whole class: swap one of its rows for one of the other's.
            left = np.setdiff1d(np.arange(len(rows)), drawn)
            if len(left) > 1:
                drawn[taken[0]] = rng.choice(left)
            else:
                drawn = np.delete(drawn, taken[0])
    return np.sort(rows[drawn])


def _draw_groups(
    target: Target, groups: NDArray[np.intp], wanted: int, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Return which rows are in the drawn groups."""
    sizes = np.bincount(groups)
    order = rng.permutation(len(sizes))
    if target.confidence is not None:
        enough = int(np.searchsorted(np.cumsum(sizes[order]), target.min_rows)) + 1
        wanted = max(wanted, enough, FEWEST_GROUPS)
        if wanted > len(sizes) - FEWEST_GROUPS // 4:
            raise ValueError(
                f"{target} needs held-out {target.traits.rows} from at least {wanted:,} groups, "
                f"besides some for training, but they come from {len(sizes):,} in all. Add "
                "groups, or set confidence=None."
            )
    return np.isin(groups, order[:wanted])
