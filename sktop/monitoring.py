"""Thresholds and alarms from the log of a deployed classifier.

A log has one row for each case, oldest first: its score, the decision made at the time, and its
label. A missing label is not known, yet or ever. A missing decision marks a row from before the
deployment. Nothing here keeps state, so each call takes the whole log.
"""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri
from sklearn.isotonic import IsotonicRegression

from sktop.data.groups import check_groups
from sktop.metrics.inputs import Log, check_binary_scores, read_log
from sktop.thresholds import Target, check_rate
from sktop.thresholds.conformal import just_above
from sktop.typing import Array, Floats, Label, Mask

# The scores' least half-life by default, in allowed errors: 300 negative rows at fpr=0.01.
_MIN_HALF_LIFE = 3
# In those half-lives: the time over which excess errors are made up for, and their own half-life.
_REPAYMENT_TIME = 10
_EXCESS_HALF_LIFE = 40
# The least and the most that the tracker aims at, as multiples of the allowed error rate.
_AIM_LIMITS = (0.5, 1.5)

# The monitor's alternative hypotheses, as multiples of the allowed odds of an error.
_ODDS_RATIOS = (1.5, 2.5, 4.0)


def track_threshold(
    y_true: ArrayLike | None,
    y_score: ArrayLike,
    y_pred: ArrayLike | None,
    *,
    fpr: float | None = None,
    tpr: float | None = None,
    top_fraction: float | None = None,
    pos_label: Label = None,
    half_life: float | None = None,
) -> float:
    """Return the threshold for the next rows, which steers the rate over a log to its target.

    The threshold is a quantile of recent scores. It is stricter while the log holds more errors
    than the target allows, and looser while it holds fewer. That this keeps the long-run rate is
    a measured result, not a guarantee. Flag the rows whose score is above the threshold, or assign
    it to an estimator's ``threshold_``.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or None
        Labels, oldest first, with None or NaN where they are not known. Keep such rows: their
        labels are estimated from their scores. `top_fraction` needs no labels.
    y_score : array-like of shape (n_samples,)
        One model's scores, higher for the positive class, on rows that it did not train on.
    y_pred : array-like of shape (n_samples,) or None
        The decisions made at the time, as labels or as True for an alert. They are None or NaN
        for rows from before the deployment.
    fpr, tpr, top_fraction : float, optional
        The target. Give at most one; with none, ``fpr=0.01``.
    pos_label : label, optional
        The positive class. By default 1 or True.
    half_life : float, optional
        The age at which a score has half its weight, counted in negative rows for `fpr`, positive
        rows for `tpr` and all rows for `top_fraction`. By default it is the rows among which three
        errors are allowed, or half of those between the log's latest changes of threshold if that
        is more. A longer one gives a steadier threshold, which follows drift more slowly.

    Examples
    --------
    >>> scores = list(range(100)) * 10
    >>> round(track_threshold([0] * 1000, scores, None, fpr=0.1, half_life=1000))
    90
    """
    target = _read_target(fpr=fpr, tpr=tpr, top_fraction=top_fraction)
    allowed = target.error
    if half_life is not None and not (isinstance(half_life, Real) and half_life * allowed > 0.999):
        raise ValueError(
            f"half_life must be a number of rows among which {target} allows an error, so at "
            f"least {1 / allowed:,.0f}, got {half_life!r}."
        )
    if y_pred is None:
        y_pred = np.full(np.shape(y_score)[:1], np.nan)
    log = read_log(y_true, y_pred, pos_label)
    scores = check_binary_scores(y_score, len(log.is_decided)).astype(np.float64, copy=False)
    if np.isinf(scores).any():
        raise ValueError(
            f"y_score is infinite in row {np.isinf(scores).argmax()}. Clip it to a finite range."
        )
    # At a high TPR, the first rows after the deployment may well all be alerts.
    decisions = log.is_flagged[log.is_decided] if tpr is None else log.is_flagged
    if len(decisions) >= 20 and decisions.all():
        raise ValueError(
            "Every decision in the log is an alert, and alerts alone cannot set a threshold. Pass "
            "all scored rows, with None as the label of those that nobody reviewed."
        )

    positive = log.is_positive.astype(np.float64)
    if top_fraction is None:
        _check_labels_support(target, log, needs_misses=tpr is not None)
        positive[~log.is_labelled] = _estimate_labels_from_scores(log, scores)
    weights, errors = _count_errors(target, positive, log.is_flagged)
    if weights.sum() < target.min_rows:
        raise ValueError(
            f"{target} needs at least {target.min_rows:,} {target.traits.rows}, but the log holds "
            f"{int(weights.sum()):,}. Start the log with held-out rows from before the deployment, "
            "with None as their decision, or keep the present threshold for now."
        )

    if half_life is None:
        half_life = max(_MIN_HALF_LIFE / allowed, _batch_size(log, scores, weights) / 2)
    age = (weights.sum() - np.cumsum(weights)) / half_life
    excess = (errors - allowed * weights) * np.exp2(-age / _EXCESS_HALF_LIFE)
    correction = excess[log.is_decided].sum() / (_REPAYMENT_TIME * half_life)
    aim = allowed * np.clip(1 - correction / allowed, *_AIM_LIMITS)

    recent = (age < 12) & (weights > 0)  # older rows hold 0.02% of the weight
    recent_weights = weights[recent] * np.exp2(-age[recent])
    # Misses have low scores, so a TPR's threshold is that of the negated scores.
    sign = 1 if tpr is None else -1
    return sign * _upper_quantile(sign * scores[recent], recent_weights, aim)


def _estimate_labels_from_scores(log: Log, scores: Floats) -> Floats:
    """Return the chance that each unlabelled row is positive, by isotonic regression.

    Dropping these rows instead would bias the threshold, since alerts are labelled first.
    """
    is_missing = ~log.is_labelled
    if not is_missing.any():
        return np.empty(0)
    # Alerts may have nearly all the recent labels, so the other rows get a window of their own.
    alerts = log.is_labelled & log.is_flagged
    others = log.is_labelled & ~log.is_flagged
    if not _non_alerts_are_sampled(log):
        others &= ~log.is_decided
    rows = np.concatenate([_latest_rows(side, log.is_positive) for side in (alerts, others)])
    if len(rows) == 0:
        return np.zeros(np.count_nonzero(is_missing))
    curve = IsotonicRegression().fit(scores[rows], log.is_positive[rows].astype(np.float64))
    # With labels for alerts only, nothing is known of lower scores, and they count as negative.
    return np.interp(scores[is_missing], curve.X_thresholds_, curve.y_thresholds_, left=0)


def _latest_rows(mask: Mask, is_positive: Mask) -> NDArray[np.intp]:
    """Return the latest 10,000 rows of a mask, or as many more as hold 100 positive ones."""
    rows = np.flatnonzero(mask)
    starts = [*rows[-10_000:][:1], *rows[is_positive[rows]][-100:][:1]]
    return rows[rows >= min(starts, default=0)]


def _batch_size(log: Log, scores: Floats, weights: Floats) -> float:
    """Return the weight of the rows that are decided between two changes of the threshold.

    A threshold that will decide 100,000 rows should not rest on the last few hundred. This takes
    the shorter of the last two runs of rows that one threshold explains, and 0 if there is one run.
    """
    rows, sizes = np.flatnonzero(log.is_decided)[::-1], []
    for _ in range(2):
        lowest_alert = np.minimum.accumulate(np.where(log.is_flagged[rows], scores[rows], np.inf))
        highest_other = np.maximum.accumulate(np.where(log.is_flagged[rows], -np.inf, scores[rows]))
        length = np.count_nonzero(lowest_alert > highest_other)
        sizes.append(weights[rows[:length]].sum())
        rows = rows[length:]
    return min(sizes)


def _upper_quantile(scores: Floats, weights: Floats, share: float) -> float:
    """Return a threshold that a new score exceeds about `share` of the time, and ties less."""
    order = np.argsort(-scores)
    cumulative = np.cumsum(weights[order])
    # As in conformal prediction, the next row counts too: that costs half a row on average.
    index = np.searchsorted(cumulative, share * cumulative[-1] - 0.5, side="right")
    return just_above(scores[order], min(int(index), len(scores) - 1), None)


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
        The guarantee covers labels that are pending at the end of the log, and labels for alerts
        only. Other gaps must be random among the alerts and among the other rows; they are filled
        with a cautious estimate, which simulations support but no theorem does.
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
    target = _read_target(fpr=fpr, tpr=tpr, top_fraction=top_fraction, precision=precision)
    confidence = check_rate(confidence, "confidence", "(0, 1)")
    log = read_log(y_true, y_pred, pos_label)
    codes = check_groups(groups, len(log.is_decided))
    if not log.is_decided.any():
        raise ValueError("Every decision in y_pred is missing, so there is no rate to monitor.")
    log = log._replace(is_labelled=log.is_labelled & log.is_decided)
    if top_fraction is None:
        _check_labels_support(target, log, needs_misses=tpr is not None)
    positive = _estimate_labels_cautiously(log, confidence)
    weights, errors = _count_errors(target, positive, log.is_flagged)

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

    evidence = np.repeat(np.r_[1.0, values], np.diff(np.r_[0, steps, len(log.is_decided)]))
    is_broken = evidence >= 1 / (1 - confidence)
    return MonitorResult(int(is_broken.argmax()) if is_broken.any() else None, evidence)


def _estimate_labels_cautiously(log: Log, confidence: float) -> Floats:
    """Return each row's label as 0 or 1, or else a chance of 1 that errs in the target's favour.

    A decision without a label counts as wrong only as often as the latest labelled decisions of its
    kind show beyond doubt. After the last of those, it counts as right.
    """
    wrong = (log.is_labelled & (log.is_positive != log.is_flagged)).astype(np.float64)
    sides = [log.is_flagged]
    if _non_alerts_are_sampled(log):
        sides.append(log.is_decided & ~log.is_flagged)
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


def _read_target(**rates: Any) -> Target:
    target = Target.from_params(**rates)
    if target.error == 0:
        raise ValueError(f"{target} allows no errors, so it has no rate to follow. Allow some.")
    return target


def _count_errors(target: Target, positive: Floats, is_flagged: Mask) -> tuple[Floats, Floats]:
    """Return what each row adds to the denominator of the error rate, and to its numerator."""
    flagged = is_flagged.astype(np.float64)
    match target.kind:
        case "fpr":
            return 1 - positive, (1 - positive) * flagged
        case "tpr":
            return positive, positive * (1 - flagged)
        case "precision":
            return flagged, (1 - positive) * flagged
        case _:  # top_fraction
            return np.ones(len(flagged)), flagged


def _non_alerts_are_sampled(log: Log) -> bool:
    """Return whether the labelled rows without an alert can stand for all rows without one.

    If none of them is negative, they are misses that someone reported, not a random sample.
    """
    return bool(np.any(log.is_labelled & log.is_decided & ~log.is_flagged & ~log.is_positive))


def _check_labels_support(target: Target, log: Log, *, needs_misses: bool) -> None:
    """Raise if the log's labels cannot show the errors that the target limits."""
    if not log.is_labelled.any():
        raise ValueError(
            f"The log has no usable labels, and {target} needs some. Wait for labels, or use "
            "top_fraction, which needs none."
        )
    if needs_misses:
        has_gaps = np.any(log.is_decided & ~log.is_flagged & ~log.is_labelled)
        if has_gaps and log.is_labelled[log.is_decided].any() and not _non_alerts_are_sampled(log):
            raise ValueError(
                f"{target} depends on the positives that raised no alert, but the only labels are "
                "of alerts or of reported misses. Label a random sample of the rows without an "
                "alert, or use fpr or top_fraction."
            )
    elif log.is_flagged.any() and not log.is_labelled[log.is_flagged | ~log.is_decided].any():
        raise ValueError(
            f"{target} depends on the false alerts, but no alert has a label. Label a random "
            "sample of the alerts, or use top_fraction."
        )
