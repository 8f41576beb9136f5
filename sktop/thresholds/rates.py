"""The threshold for a target that limits the share of errors among some rows.

These are negatives that are flagged ("fpr"), positives that are not ("tpr"), or any rows that are
flagged ("top_fraction"). With that share α, and a cut that leaves j errors among n held-out rows,
the share on new rows is at most a Beta(j + 1, n - j) variable. Both rules follow:

- its mean, ``(j + 1) / (n + 1)``, is at most α;
- with a confidence c, ``BinomialCDF(j; n, α) <= 1 - c`` (Tong, Feng and Li, 2018).

Under weights or groups, j and n count in units of a reserve: the weight of one more error.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc

from sktop.thresholds.cut import Cut, check_finite, just_above
from sktop.thresholds.design_effect import FEWEST_GROUPS, count_groups, effective_rows
from sktop.thresholds.target import (
    SLACK,
    Floats,
    Target,
    allowed_errors,
    counting_rows,
    refuse_weights,
)

# The correlation is measured on the worst rows, of which there must be this many groups' worth.
_MEASURED_GROUPS = 2


def cut_rate(
    target: Target,
    scores: ArrayLike,
    is_positive: ArrayLike,
    sample_weight: ArrayLike | None = None,
    groups: NDArray[Any] | None = None,
    heaviest: float = 0.0,
    interpolate: bool = False,
) -> Cut:
    """Return the cut that meets a target on new rows like the given ones.

    Parameters
    ----------
    target : Target
    scores : array-like of shape (n_rows,)
        Scores of rows that had no other use. Higher is more positive.
    is_positive : array-like of bool, of shape (n_rows,)
        Rows of the class that the target does not concern are ignored.
    sample_weight : array-like of shape (n_rows,), optional
        The target then limits a share of the weight. The weights' scale does not matter.
    groups : ndarray of int, optional
        Each row's group. The reserve is then the weight of one effective row.
    heaviest : float
        The least reserve: the heaviest weight among all rows, held out or not.
    interpolate : bool
        Whether to use up the fraction of an error that j leaves over, by going that part of the way
        to the next score. It is for rows whose number could not be chosen; no theorem covers it.
    """
    rows, unequal = counting_rows(target, np.asarray(is_positive, dtype=bool), sample_weight)
    if groups is None:
        refuse_weights(target, unequal)
    if len(rows) == 0:
        return Cut(np.nan, f"{shortage(target, 0)} Add rows of that class.", True)
    values = check_finite(np.asarray(scores)[rows])
    sign = -1.0 if target.traits.is_floor else 1.0
    order = np.argsort(-sign * values)
    worst_first, rows = sign * values[order], rows[order]
    weights = (
        np.ones(len(rows)) if sample_weight is None else np.asarray(sample_weight, float)[rows]
    )
    if groups is None:
        reserve, n_groups = max(heaviest, weights.max()), None
    else:
        n_groups = count_groups(groups[rows])
        reserve = max(heaviest, _group_reserve(target, worst_first, weights, groups[rows]))
    n_errors, n_effective = _errors_within(target, weights / reserve)

    # Probabilities end at 0 and 1; a threshold beyond either would treat all rows alike.
    ceiling = max(sign, 0.0) if values.min() >= 0 and values.max() <= 1 else None
    threshold = sign * just_above(worst_first, max(n_errors, 0), ceiling)
    if interpolate and n_errors >= 0:
        threshold -= sign * _left_over(target, worst_first, weights / reserve, n_errors)
    if target.confidence is not None and n_groups is not None and n_groups < FEWEST_GROUPS:
        return Cut(threshold, too_few_groups(target, n_groups), True)
    if n_errors < 0 and target.error > 0:
        problem = shortage(target, len(rows), n_effective, n_groups)
        return Cut(threshold, f"{problem} {_remedy(target, n_effective)}", True)
    if ceiling is not None and worst_first[max(n_errors, 0)] == ceiling:
        return Cut(
            threshold,
            f"To meet {target}, the threshold lies beyond a score of exactly {abs(ceiling):g}. If "
            f"the scores are probabilities, {'every' if sign < 0 else 'no'} row will be flagged. "
            "Use a model with finer scores, or loosen the target.",
        )
    return Cut(threshold)


def find_threshold(target: Target, *arguments: Any, **options: Any) -> float:
    """Return the threshold of `cut_rate`, and warn or raise if something is wrong with it."""
    return cut_rate(target, *arguments, **options).accept(target)


def _group_reserve(
    target: Target, worst_first: Floats, weights: Floats, groups: NDArray[Any]
) -> float:
    share = max(target.error, min(_MEASURED_GROUPS / count_groups(groups), 0.5))
    spent = np.cumsum(weights)
    worst = worst_first >= worst_first[np.searchsorted(spent[:-1], share * spent[-1])]
    return spent[-1] / effective_rows(worst, weights, groups, target.confidence)


def _errors_within(target: Target, weights: Floats) -> tuple[int, float]:
    """Return how many of the first rows may be errors, or -1; and the rows' worth in reserves."""
    if weights.min() * SLACK >= 1 and weights.max() <= SLACK:
        return allowed_errors(target, len(weights)), len(weights)
    spent = np.cumsum(np.append(0, weights))
    total = float(spent[-1])
    errors = spent[:-1][spent[:-1] <= target.error * total * SLACK]
    if target.confidence is None:
        passes = errors + 1 <= target.error * (total + 1) * SLACK
    else:
        passes = betainc(errors + 1, total - errors, target.error) >= target.confidence
    return int(np.count_nonzero(passes)) - 1, total


def _left_over(target: Target, worst_first: Floats, weights: Floats, n_errors: int) -> float:
    """Return how far past the next score the rest of the allowed error reaches."""
    gaps = -np.diff(worst_first[max(n_errors - 1, 0) : n_errors + 3])
    spent, total = weights[: n_errors + 1].sum(), weights.sum()
    # Tied rows pass all at once, and the rows themselves must still meet the target.
    if n_errors + 2 >= len(weights) or not gaps.all() or spent > target.error * total:
        return 0.0
    left = target.error * (total + 1) - 1 - (spent - weights[n_errors])
    return float(np.clip(left / weights[n_errors], 0, 1) * gaps[-2])


def shortage(
    target: Target, n_rows: int, n_effective: float | None = None, n_groups: int | None = None
) -> str:
    """Say how many rows the target needs, and how many there are."""
    text = f"{target} needs at least {target.min_rows:,} held-out {target.traits.rows}, but "
    if n_effective in (None, n_rows):
        return f"{text}there are {n_rows:,}."
    cause = "with such unequal weights" if n_groups is None else f"in {n_groups:,} groups"
    return f"{text}the {n_rows:,} {cause} are worth only {int(n_effective or 0):,}."


def too_few_groups(target: Target, n_groups: int) -> str:
    return (
        f"{target} needs held-out {target.traits.rows} from at least {FEWEST_GROUPS} groups, to "
        f"tell how groups differ, but they come from {n_groups}. Add groups, or set "
        "confidence=None."
    )


def _remedy(target: Target, n_effective: float) -> str:
    if target.confidence is not None:
        return "Add data, loosen the target, or lower confidence."
    risk = 1 / (n_effective + 1)
    reached = f"as low as {1 - risk:.3g}" if target.traits.is_floor else f"as high as {risk:.3g}"
    return (
        f"The threshold lies beyond all of them, yet on new data expect {target.kind} {reached}. "
        "Loosen the target, or add data: twice that number, where fit itself holds rows out."
    )
