"""The threshold for a precision P, from rows of both classes at their own balance.

With f false alarms among the m highest scores, the rule takes the largest m with
``f + 1 <= (1 - P)(m + 1)``, whose precision is also clearly above 0.9 P, or above the midpoint of
the prevalence and P. With a confidence 1 - δ it raises m while ``BinomialCDF(f; m, 1 - P)`` stays
under δ / 3, from each of three starts (Learn then Test: Angelopoulos et al., 2021).
Under weights or groups, f and m count in units of the weight that one more false alarm may have.
At least ten of the alerts must be true.
"""

import math

import numpy as np
from scipy.special import betainc

from sktop.thresholds.conformal import Threshold, check_finite, just_above, too_few_groups
from sktop.thresholds.design_effect import count_groups, effective_rows, fewest_groups
from sktop.thresholds.target import SLACK, Floats, Target
from sktop.typing import Array, Mask

# With fewer true alerts, a few lucky rows would often carry a threshold of far lower precision.
MIN_TRUE_ALERTS = 10
# The level of the test that keeps a weak model from passing by luck at one of its many cuts.
_FLUKE_RISK = 0.005
# Multiples of the fewest alerts that can pass at all.
_STARTS = (1.5, 5, 15)


def precision_threshold(
    target: Target,
    scores: Array,
    is_positive: Mask,
    weights: Floats | None = None,
    groups: Array | None = None,
    max_weight: float = 0.0,
) -> Threshold:
    """Return the lowest threshold that reaches the precision. See `conformal_threshold`.

    If all rows may be positive, `max_weight` must be above zero.
    """
    order = np.argsort(-check_finite(scores))
    scores, is_false = scores[order].astype(np.float64), ~is_positive[order]
    weights = np.ones(len(order)) if weights is None else weights[order]
    # A threshold can lie only after the last of some tied rows.
    ends = np.flatnonzero(np.append(scores[:-1] > scores[1:], True))
    alerts, false = np.cumsum(weights)[ends], np.cumsum(weights * is_false)[ends]
    unit, nothing = max(max_weight, weights[is_false].max(initial=0)), out_of_reach(scores)
    true_alerts = np.flatnonzero(~is_false)
    if groups is not None:
        n_groups = count_groups(groups[is_positive])
        if n_groups < fewest_groups(target):
            return Threshold(nothing, too_few_groups(target, n_groups), lacks_rows=True)
        first_of_group = np.unique(groups[order][true_alerts], return_index=True)[1]
        true_alerts = true_alerts[np.sort(first_of_group)]
        # The correlation that counts is that among the rows that would be flagged without it.
        plausible = ends[false <= target.error * alerts]
        top = slice(max(plausible.max(initial=0) + 1, np.count_nonzero(is_positive) // 2))
        n_effective = effective_rows(
            is_false[top], weights[top], groups[order][top], target.confidence
        )
        unit = max(unit, weights[top].sum() / n_effective)

    has_enough = np.searchsorted(true_alerts, ends, side="right") >= MIN_TRUE_ALERTS
    passing = ends[has_enough & _passes(target, false / unit, alerts / unit)]
    if len(passing):
        n_flagged = passing.max() + 1
        if n_flagged == len(scores):
            return Threshold(-just_above(-scores[::-1], 0, None))
        return Threshold(just_above(scores, n_flagged, None))
    n_positives = min(weights[~is_false].sum() / unit, len(true_alerts))
    return _unreached(target, nothing, 1 - false / alerts, ends + 1, n_positives)


def out_of_reach(scores: Floats) -> float:
    """Return a threshold that flags nothing. An infinite one would erase the decision values."""
    return float(scores.max() + 1e6 * (np.ptp(scores) or abs(scores[0]) or 1.0))


def fewest_alerts(target: Target) -> int:
    """Return the fewest alerts, all of them true, with which the precision passes."""
    if target.confidence is None:
        return target.min_rows
    risk, log_rate = 1 - target.confidence, math.log(target.rate)
    return math.ceil(max(_STARTS[0] * math.log(risk), math.log(risk / len(_STARTS))) / log_rate)


def wanted_positives(target: Target) -> int:
    """Return how many positives should calibrate. With fewer, the margin costs much recall."""
    return max(100, (10 if target.confidence is None else 25) * fewest_alerts(target))


def _passes(target: Target, false: Floats, alerts: Floats) -> Mask:
    def risk_below(precision: float) -> Floats:
        """Return the p-value of each cut's alerts, if their true precision were this."""
        return betainc(np.maximum(alerts - false, 1e-9), false + 1, precision)

    if target.confidence is None:
        prevalence = 1 - false[-1] / alerts[-1]
        floor = min(0.9 * target.rate, (prevalence + target.rate) / 2)
        is_no_fluke = risk_below(floor) <= _FLUKE_RISK
        return is_no_fluke & (false + 1 <= target.error * (alerts + 1) * SLACK)
    holds = risk_below(target.rate) <= (1 - target.confidence) / len(_STARTS)
    passes = np.zeros_like(holds)
    for multiple in _STARTS:
        start = np.searchsorted(alerts * SLACK, fewest_alerts(target) * multiple / _STARTS[0])
        passes[start:] |= np.logical_and.accumulate(holds[start:])
    return passes


def _unreached(
    target: Target, nothing: float, precisions: Floats, n_alerts: Array, n_positives: float
) -> Threshold:
    """Return the threshold that flags nothing, with the cause."""
    needed = max(fewest_alerts(target), MIN_TRUE_ALERTS)
    # Any model may be right about its first few rows.
    credible = np.where(n_alerts >= min(needed, n_alerts[-1]), precisions, 0)
    best = len(credible) - 1 - credible[::-1].argmax()
    if lacks_rows := bool(n_positives < needed):
        cause = f"It takes {needed:,} true alerts, and the positives are worth {n_positives:.0f}"
        remedy = "Add data"
    elif precisions[best] >= target.rate:
        cause = "These alerts are too few to show that it holds"
        remedy = "Add data" if target.confidence is None else "Add data, or lower confidence"
    else:
        cause, remedy = "The scores rank too poorly", "Improve the model, or lower precision"
    problem = (
        f"No threshold reaches {target} with a margin for chance, so nothing is flagged. The best "
        f"precision seen is {precisions[best]:.3g}, among {n_alerts[best]:,} held-out alerts. "
        f"{cause}. {remedy}."
    )
    return Threshold(nothing, problem, lacks_rows, is_unreached=not lacks_rows)
