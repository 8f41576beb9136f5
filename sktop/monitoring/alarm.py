"""An alarm for a log that breaks its target."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from sktop.data.groups import check_groups
from sktop.metrics.logs import Log, read_log
from sktop.metrics.reviewed import keep_reviewed
from sktop.monitoring.errors import (
    check_labels_support,
    check_oldest_first,
    count_errors,
    read_target,
)
from sktop.thresholds import check_rate
from sktop.typing import Array, Floats, Label, Mask

# The alternative hypotheses, as multiples of the allowed odds of an error.
_ODDS_RATIOS = (1.5, 2.5, 4.0)


class MonitorResult(NamedTuple):
    """What `monitor_rate` found.

    Attributes
    ----------
    alarm : int or None
        The position, from 0, of the first row at which the target is shown to be broken.
    evidence : ndarray of shape (n_samples,)
        The e-value after each row. It starts at 1, and alarms at ``1 / (1 - confidence)``.
    """

    alarm: int | None
    evidence: Floats


def monitor_rate(
    y_true: ArrayLike | None,
    y_pred: ArrayLike,
    *,
    fpr: float | None = None,
    tpr: float | None = None,
    top_fraction: float | None = None,
    precision: float | None = None,
    confidence: float = 0.95,
    pos_label: Label = None,
    groups: ArrayLike | None = None,
) -> MonitorResult:
    """Test whether a log breaks its target, in a way that stays valid however often it is run.

    If each row's chance of an error, given the earlier rows, is within the target, then the chance
    of ever alarming is at most ``1 - confidence``. This is Ville's inequality for an e-process: a
    likelihood ratio, averaged over higher error rates and over the row at which they began.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or None
        Labels, oldest first, with None or NaN where they are not known. `top_fraction` needs none.
        The guarantee covers labels that are pending at the end of the log, and for `fpr` and
        `precision` any gaps among the rows without an alert. Other gaps must be random; they are
        filled with a cautious estimate, which simulations support but no theorem does. Labels that
        show as volunteered are left out, as in `decision_report`.
    y_pred : array-like of shape (n_samples,)
        The decisions made at the time, as labels or as True for an alert. Rows with None or NaN
        are skipped.
    fpr, tpr, top_fraction, precision : float, optional
        The target. Give at most one; with none, ``fpr=0.01``.
    confidence : float, default=0.95
        The least probability that a rate within its target never alarms.
    pos_label : label, optional
        The positive class. By default 1 or True.
    groups : array-like of shape (n_samples,), optional
        Ids of rows whose errors may be correlated, such as their day. A group counts once, at its
        last row. The guarantee then needs whole groups, each with an expected rate within the
        target given its size and the earlier groups.

    Examples
    --------
    >>> decisions = ([1] + [0] * 99) * 10 + ([1] + [0] * 9) * 20
    >>> monitor_rate([0] * 1200, decisions, fpr=0.01).alarm
    1080
    """
    target = read_target(fpr=fpr, tpr=tpr, top_fraction=top_fraction, precision=precision)
    confidence = check_rate(confidence, "confidence", "(0, 1)")
    log = read_log(y_true, y_pred, pos_label)
    n_rows = len(log.is_decided)
    check_oldest_first(n_rows, y_true, y_pred)
    codes = check_groups(groups, n_rows)
    if not log.is_decided.any():
        raise ValueError("Every decision in y_pred is missing, so there is no rate to monitor.")
    if top_fraction is None:
        log = keep_reviewed(log.only(log.is_decided), np.arange(n_rows))
        check_labels_support(target, log, needs_misses=tpr is not None)
    # But for a TPR, a row with no alert and no label counts as negative, so that no pattern of
    # reported misses can raise a false alarm.
    sides = [log.is_flagged] if tpr is None else [log.is_flagged, log.is_decided & ~log.is_flagged]
    positive = _estimate_labels_cautiously(log, sides, confidence)
    weights, errors = count_errors(target, positive, log.is_flagged)

    # The test takes one step at each decided row, or at the last decided row of each group.
    steps = np.flatnonzero(log.is_decided)
    weights, errors = weights[steps], errors[steps]
    if codes is not None:
        codes, last_rows = codes[steps], np.full(codes.max() + 1, -1)
        np.maximum.at(last_rows, codes, steps)
        steps = steps[last_rows[codes] == steps]
        order = np.argsort(last_rows)[-len(steps) :]
        weights, errors = np.array([np.bincount(codes, x)[order] for x in (weights, errors)])
    values = _e_process(weights, errors, target.error, np.cumsum(log.is_decided)[steps])

    evidence = np.repeat(np.r_[1.0, values], np.diff(np.r_[0, steps, n_rows]))
    is_broken = evidence >= 1 / (1 - confidence)
    return MonitorResult(int(is_broken.argmax()) if is_broken.any() else None, evidence)


def _estimate_labels_cautiously(log: Log, sides: list[Mask], confidence: float) -> Floats:
    """Return each row's label as 0 or 1, or else a chance of 1 that errs in the target's favour.

    A decision without a label counts as wrong only as often as the latest labelled decisions of its
    side show beyond doubt. After the last of those, or on none of the `sides`, it counts as right.
    """
    wrong = (log.is_labelled & (log.is_positive != log.is_flagged)).astype(np.float64)
    for side in sides:
        labelled = np.flatnonzero(side & log.is_labelled)
        missing = np.flatnonzero(side & ~log.is_labelled)
        if len(labelled) and len(missing):
            bounds = _running_lower_bound(wrong[labelled] == 1, confidence)
            wrong[missing] = np.r_[0, bounds[:-1], 0][np.searchsorted(labelled, missing)]
    return np.where(log.is_flagged, 1 - wrong, wrong)


def _running_lower_bound(outcomes: Mask, confidence: float) -> Floats:
    """Return Wilson's lower bound, after each outcome, on the recent share of True.

    Each window reaches back far enough to hold 30 of either outcome, however rare one is.
    """
    ends, hits = np.arange(1, len(outcomes) + 1), np.r_[0, np.cumsum(outcomes)]
    starts = ends
    for mask in (outcomes, ~outcomes):
        thirtieth_latest = np.r_[np.zeros(30, np.intp), np.flatnonzero(mask)][np.cumsum(mask)]
        starts = np.minimum(starts, thirtieth_latest)
    n, k = ends - starts, np.maximum(hits[ends] - hits[starts] - 0.5, 0)  # continuity correction
    z = ndtri((1 + confidence) / 2)
    return np.maximum(k + z**2 / 2 - z * np.sqrt(k * (1 - k / n) + z**2 / 4), 0) / (n + z**2)


def _e_process(weights: Floats, errors: Floats, allowed: float, n_rows: Array) -> Floats:
    """Return the e-value after each step, from the steps' rows, errors and positions in the log.

    Each step multiplies a bettor's wealth by ``1 + stake * (error rate / allowed - 1)``, whose mean
    is at most 1 if the target holds. For a single row, that is the likelihood ratio of an
    alternative rate. There is a bettor for each alternative and each starting step, as in the
    Shiryaev-Roberts procedure, and the e-value is their wealth in all.
    """
    # The prior chance that a change is still to come. It falls only with the logarithm of the
    # rows, so that a change after a million rows is seen nearly as fast as an early one.
    unspent = 1 / (1 + np.log1p(np.r_[0, n_rows] * allowed / 10) / 3)
    log_prior = np.log(-np.diff(unspent) / len(_ODDS_RATIOS))
    excess = np.divide(errors, allowed * weights, out=np.ones(len(errors)), where=weights > 0) - 1
    evidence = unspent[1:]
    for ratio in _ODDS_RATIOS:
        row_stake = 1 - 1 / (1 + allowed * (ratio - 1))
        # The cap keeps a large group without errors from taking all of the wealth.
        log_factors = np.log1p(np.minimum(row_stake * weights, 1 - 1 / ratio) * excess)
        cumulative = np.cumsum(log_factors)
        log_wealth = cumulative + np.logaddexp.accumulate(log_prior - cumulative + log_factors)
        evidence += np.exp(np.minimum(log_wealth, 700))  # float64 overflows at 710
    return evidence
