"""Split conformal and Neyman-Pearson thresholds, for a limit on the share of errors.

Errors are negatives that are flagged ("fpr"), positives that are not ("tpr"), or any rows that are
flagged ("top_fraction"). If a threshold leaves j errors among n calibration rows, the share on new
rows is at most a Beta(j + 1, n - j) variable. For an allowed share α, j is the largest with:

- ``(j + 1) / (n + 1) <= α``, so that the target holds on average (split conformal);
- ``BinomialCDF(j; n, α) <= 1 - c``, so that it holds with a confidence c (the Neyman-Pearson
  umbrella algorithm of Tong, Feng and Li, 2018).

Under weights or groups, j and n count in units of the weight that one more error may have.
Where the rows are too few for any j, the threshold extrapolates an exponential tail.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, expit, logit

from sktop.data.checks import warn
from sktop.thresholds.design_effect import (
    count_groups,
    effective_rows,
    effective_rows_by_rank,
    fewest_groups,
)
from sktop.thresholds.target import (
    SLACK,
    Floats,
    Target,
    allowed_errors,
    counted_rows,
    refuse_weights,
)
from sktop.typing import Array

# The distance kept from a score, relative to the scores' size: about 80 float32 roundings.
_CLEARANCE = 1e-5
# The correlation is measured on the worst rows, of which there must be this many groups' worth.
_MEASURED_GROUPS = 2
# The most scores that a tail is fitted to.
_TAIL_ROWS = 10
# From fewer scores, a tail would cost a segment nearly all alerts, or put a class in most sets.
MIN_TAIL_ROWS = 4


class Threshold(NamedTuple):
    """A threshold, with a message if something is wrong with it.

    `lacks_rows` says that the calibration rows were too few, and `is_unreached` that they were
    enough, but no threshold meets the target.
    """

    value: float
    problem: str | None = None
    lacks_rows: bool = False
    is_unreached: bool = False

    def accept(self, target: Target) -> float:
        """Return the value, and warn of its problem. Raise if the target cannot be kept."""
        has_failed = self.lacks_rows or self.is_unreached
        if has_failed and (target.confidence is not None or np.isnan(self.value)):
            raise ValueError(self.problem)
        if self.problem is not None:
            warn(self.problem)
        return self.value


def conformal_threshold(
    target: Target,
    scores: ArrayLike,
    is_positive: ArrayLike,
    sample_weight: ArrayLike | None = None,
    groups: Array | None = None,
    max_weight: float = 0.0,
    interpolate: bool = False,
) -> Threshold:
    """Return the threshold that meets a target on new rows like the given ones.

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
        Each row's group. The unit of weight is then that of one effective row.
    max_weight : float
        The smallest unit of weight: that of the heaviest row of all, held out or not.
    interpolate : bool
        Whether to interpolate towards the next score, to use the fraction of an error that j
        leaves over. It is for rows whose number could not be chosen; no theorem covers it.
    """
    rows, unequal = counted_rows(target, np.asarray(is_positive, dtype=bool), sample_weight)
    if groups is None:
        refuse_weights(target, unequal)
    if len(rows) == 0:
        return Threshold(np.nan, f"{shortage(target, 0)} Add rows of that class.", True)
    values = check_finite(np.asarray(scores)[rows])
    sign = target.direction
    order = np.argsort(-sign * values)
    worst_first, rows = sign * values[order], rows[order]
    weights = (
        np.ones(len(rows)) if sample_weight is None else np.asarray(sample_weight, float)[rows]
    )
    if groups is None:
        unit, n_groups = max(max_weight, weights.max()), None
    else:
        n_groups = count_groups(groups[rows])
        unit = max(max_weight, _weight_of_effective_row(target, worst_first, weights, groups[rows]))
    n_errors, n_effective = _errors_within(target, weights / unit)

    # Probabilities end at 0 and 1; a threshold beyond either would treat all rows alike.
    ceiling = max(sign, 0.0) if values.min() >= 0 and values.max() <= 1 else None
    threshold = sign * just_above(worst_first, max(n_errors, 0), ceiling)
    if interpolate and n_errors >= 0:
        threshold -= sign * _left_over(target, worst_first, weights / unit, n_errors)
    if n_errors < 0 and target.error > 0:
        tail = worst_first, weights / unit
        if groups is not None:
            # The rows of a group say little more of the tail than the worst of them does.
            worst_of_group = np.sort(np.unique(groups[rows], return_index=True)[1])
            n_units = len(worst_of_group)
            tail = worst_first[worst_of_group], np.full(n_units, min(n_effective / n_units, 1))
        beyond = _extrapolate(target, *tail, are_probabilities=ceiling is not None)
        threshold = sign * max(sign * threshold, beyond)
    if n_groups is not None and n_groups < fewest_groups(target):
        return Threshold(threshold, too_few_groups(target, n_groups), lacks_rows=True)
    if n_errors < 0 and target.error > 0:
        problem = shortage(target, len(rows), n_effective, n_groups)
        return Threshold(threshold, f"{problem} {_remedy(target, len(rows))}", lacks_rows=True)
    if ceiling is not None and worst_first[max(n_errors, 0)] == ceiling:
        return Threshold(
            threshold,
            f"To meet {target}, the threshold lies beyond a score of exactly {abs(ceiling):g}. If "
            f"the scores are probabilities, {'every' if sign < 0 else 'no'} row will be flagged. "
            "Use a model with finer scores, or loosen the target.",
        )
    return Threshold(threshold)


def check_finite(scores: Floats) -> Floats:
    """Return calibration scores in float64."""
    if not np.isfinite(scores).all():
        raise ValueError(
            "The held-out scores contain NaN or infinity, so no threshold can be set. Check the "
            "input and the model that gave them."
        )
    return scores.astype(np.float64)


def just_above(descending: Floats, index: int, ceiling: float | None) -> float:
    """Return a value above descending[index], clear of rounding but short of the next score."""
    score = descending[index]
    step = _CLEARANCE * (max(abs(score), np.median(np.abs(descending))) or 1.0)
    higher = descending[descending > score]
    if len(higher):
        step = min(step, (higher[-1] - score) / 2)
    elif ceiling is not None and score < ceiling:
        step = min(step, (ceiling - score) / 2)
    elif score > descending[-1]:
        # Scores far from zero may span less than the clearance.
        step = min(step, (score - descending[-1]) / 100)
    return float(max(score + step, np.nextafter(score, np.inf)))


def _weight_of_effective_row(
    target: Target, worst_first: Floats, weights: Floats, groups: Array
) -> float:
    share = max(target.error, min(_MEASURED_GROUPS / count_groups(groups), 0.5))
    spent = np.cumsum(weights)
    worst = worst_first >= worst_first[np.searchsorted(spent[:-1], share * spent[-1])]
    n_effective = effective_rows(worst, weights, groups, target.confidence)
    if target.confidence is not None:
        # This may move the threshold up to the worst score, but is too cautious to refuse by.
        by_rank = effective_rows_by_rank(worst_first, weights, groups)
        n_effective = min(n_effective, max(by_rank, target.min_rows))
    return spent[-1] / n_effective


def _errors_within(target: Target, weights: Floats) -> tuple[int, float]:
    """Return how many of the first rows may be errors, or -1, and the effective sample size."""
    if weights.min() * SLACK >= 1 and weights.max() <= SLACK:
        return allowed_errors(target, len(weights)), len(weights)
    spent = np.cumsum(np.append(0, weights))
    total = float(spent[-1])
    errors = spent[:-1][spent[:-1] <= target.error * total * SLACK]
    if target.confidence is None:
        passes = errors + 1 <= target.error * (total + 1) * SLACK
    else:
        passes = betainc(errors + 1, total * SLACK - errors, target.error) >= target.confidence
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


def _extrapolate(
    target: Target, worst_first: Floats, weights: Floats, *, are_probabilities: bool
) -> float:
    """Return the score beyond which the allowed share lies on average, if the tail is exponential.

    The mean excess of the k worst scores over the next one estimates the tail's scale (the
    peaks-over-threshold method). Probabilities are extrapolated as logits.
    """
    k = min(_TAIL_ROWS, max(2, len(worst_first) // 4), len(worst_first) - 1)
    if k == 0:
        return worst_first[0]
    tail, sign = worst_first[: k + 1], target.direction
    as_logits = are_probabilities and bool(np.all((sign * tail > 0) & (sign * tail < 1)))
    tail = sign * logit(sign * tail) if as_logits else tail
    share_beyond = (weights[:k].sum() + 1) / (weights.sum() + 1)
    excess = np.sum(tail[:k] - tail[k])
    score = tail[k] + excess * ((share_beyond / target.error) ** (1 / k) - 1)
    return float(sign * expit(sign * score) if as_logits else score)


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
    """Say how many groups a confidence needs, and how many there are."""
    return (
        f"{target} needs held-out {target.traits.rows} from at least {fewest_groups(target):,} "
        f"groups, but they come from {n_groups:,}. Add groups, loosen the target, or set "
        "confidence=None."
    )


def _remedy(target: Target, n_rows: int) -> str:
    if target.confidence is not None:
        return "Add data, loosen the target, or lower confidence."
    outcome = "the rate rests on extrapolating their scores along an exponential tail"
    if n_rows == 1:
        outcome = "the target may be missed by far"
    return (
        f"So {outcome}. Loosen the target, or add data: twice that number, where fit itself holds "
        "rows out."
    )
