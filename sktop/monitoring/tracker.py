"""A threshold that follows drift, so that a rate over a log stays at its target."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import uniform_filter1d
from scipy.special import expit, logit
from sklearn.isotonic import IsotonicRegression

from sktop.metrics.inputs import check_binary_scores
from sktop.metrics.logs import Log, read_log
from sktop.metrics.reviewed import keep_reviewed
from sktop.monitoring.errors import (
    check_labels_support,
    check_oldest_first,
    count_errors,
    read_target,
)
from sktop.thresholds import Target
from sktop.thresholds.conformal import just_above
from sktop.typing import Floats, Indices, Label, Mask

# The scores' least half-life by default, in allowed errors: 300 negative rows at fpr=0.01.
_MIN_HALF_LIFE = 3
# In those half-lives: the time over which excess errors are made up for, and their own half-life.
_REPAYMENT_TIME = 10
_EXCESS_HALF_LIFE = 40
# The most by which the aim departs from the allowed error rate, as a share of that rate.
_MAX_CORRECTION = 0.5
# A precision is noisier, so it needs a longer half-life, and its excess a shorter repayment.
_PRECISION_HALF_LIFE = 150
_PRECISION_REPAYMENT_TIME = 1.5  # in multiples of the recent alerts
# A precision on fewer alerts than this would often be luck.
_MIN_ALERTS = 10


def track_threshold(
    y_true: ArrayLike | None,
    y_score: ArrayLike,
    y_pred: ArrayLike | None,
    *,
    fpr: float | None = None,
    tpr: float | None = None,
    top_fraction: float | None = None,
    precision: float | None = None,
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
        labels are estimated from their scores. Labels that show as volunteered are left out, as
        in `decision_report`. `top_fraction` needs no labels.
    y_score : array-like of shape (n_samples,)
        One model's scores, higher for the positive class, on rows that it did not train on.
    y_pred : array-like of shape (n_samples,) or None
        The decisions made at the time, as labels or as True for an alert. They are None or NaN
        for rows from before the deployment.
    fpr, tpr, top_fraction, precision : float, optional
        The target. Give at most one; with none, ``fpr=0.01``. A precision that no threshold
        reaches on the recent rows is an error.
    pos_label : label, optional
        The positive class. By default 1 or True.
    half_life : float, optional
        The age at which a score has half its weight, counted in negative rows for `fpr`, positive
        rows for `tpr`, all rows for `top_fraction`, and rows that are positive or alerts for
        `precision`. By default it is the rows among which three errors are allowed, and at least
        150 for `precision`; or half of those between the log's latest changes of threshold if that
        is more. A longer one gives a steadier threshold, which follows drift more slowly.

    Examples
    --------
    >>> scores = list(range(100)) * 10
    >>> round(track_threshold([0] * 1000, scores, None, fpr=0.1, half_life=1000))
    90
    """
    target = read_target(fpr=fpr, tpr=tpr, top_fraction=top_fraction, precision=precision)
    allowed = target.error
    if half_life is not None and not (isinstance(half_life, Real) and half_life * allowed > 0.999):
        raise ValueError(
            f"half_life must be a number of rows among which {target} allows an error, so at "
            f"least {1 / allowed:,.0f}, got {half_life!r}."
        )
    if y_pred is None:
        y_pred = np.full(np.shape(y_score)[:1], np.nan)
    log = read_log(y_true, y_pred, pos_label)
    scores = _read_scores(y_score, log)
    check_oldest_first(len(scores), y_true, y_score, y_pred)
    # At a high TPR or a low precision, the first rows after the deployment may well all be alerts.
    decisions = log.is_flagged if tpr or precision else log.is_flagged[log.is_decided]
    if len(decisions) >= 20 and decisions.all():
        raise ValueError(
            "Every decision in the log is an alert, and alerts alone cannot set a threshold. Pass "
            "all scored rows, with None as the label of those that nobody reviewed."
        )

    positive = np.zeros(len(scores))
    if top_fraction is None:
        log = keep_reviewed(log, np.arange(len(scores)), scores=scores)
        check_labels_support(target, log, needs_misses=tpr is not None)
        # With late labels, following the prevalence took a precision further from its target.
        positive = _estimate_labels(log, scores, follows_prevalence=precision is None)
    weights, errors = count_errors(target, positive, log.is_flagged)
    if precision is None and weights.sum() < target.min_rows:
        raise ValueError(
            f"{target} needs at least {target.min_rows:,} {target.traits.rows}, but the log holds "
            f"{int(weights.sum()):,}. Start the log with held-out rows from before the deployment, "
            "with None as their decision, or keep the present threshold for now."
        )

    # Positive rows age the scores even while a precision allows no alerts.
    ticks = weights if precision is None else np.maximum(weights, positive)
    if half_life is None:
        least = max(_MIN_HALF_LIFE / allowed, _PRECISION_HALF_LIFE if precision else 0)
        half_life = max(least, _batch_size(log, scores, ticks) / 2)
    age = (ticks.sum() - np.cumsum(ticks)) / half_life
    excess = ((errors - allowed * weights) * np.exp2(-age / _EXCESS_HALF_LIFE))[log.is_decided]
    recent = age < 12  # older rows hold 0.02% of the weight
    scores, weights, decay = scores[recent], weights[recent], np.exp2(-age[recent])

    if precision is not None:
        repayment = _PRECISION_REPAYMENT_TIME * max(weights @ decay, _MIN_ALERTS)
        aim = _corrected(allowed, excess.sum() / repayment)
        return _precise_threshold(target, scores, positive[recent], decay, 1 - aim)
    aim = _corrected(allowed, excess.sum() / (_REPAYMENT_TIME * half_life))
    # Misses have low scores, so a TPR's threshold is that of the negated scores.
    sign = 1 if tpr is None else -1
    return sign * _upper_quantile(sign * scores, weights * decay, aim)


def _corrected(allowed: float, correction: float) -> float:
    """Return the error rate to aim at."""
    return allowed * (1 - np.clip(correction / allowed, -_MAX_CORRECTION, _MAX_CORRECTION))


def _read_scores(y_score: ArrayLike, log: Log) -> Floats:
    """Return finite scores that agree with the log's decisions."""
    scores = check_binary_scores(y_score, len(log.is_decided)).astype(np.float64, copy=False)
    if np.isinf(scores).any():
        raise ValueError(
            f"y_score is infinite in row {np.isinf(scores).argmax()}. Clip it to a finite range."
        )
    # Neighbouring rows share a threshold, however it has moved. A few may have been overruled.
    changes = np.diff(log.is_flagged[log.is_decided].astype(np.int8))
    n_contradictions = np.count_nonzero(changes * np.diff(scores[log.is_decided]) < 0)
    if n_contradictions > 3 + np.count_nonzero(changes) / 3:
        raise ValueError(
            "y_score contradicts y_pred: alerts often score lower than the rows beside them. Pass "
            "the scores that made the decisions, higher for the positive class, as score_samples "
            "gives them. Those of decision_function are higher for classes_[1]."
        )
    return scores


def _estimate_labels(log: Log, scores: Floats, *, follows_prevalence: bool) -> Floats:
    """Return each row's label as 0 or 1, or else its chance of 1, by isotonic regression.

    Dropping unlabelled rows instead would bias the threshold, since alerts are labelled first.
    """
    if log.is_labelled.all():
        return log.is_positive.astype(np.float64)
    # Alerts may have nearly all the recent labels, so the other rows get a window of their own.
    alerts = log.is_labelled & log.is_flagged
    others = log.is_labelled & ~log.is_flagged
    rows = np.concatenate([_latest_rows(side, log.is_positive) for side in (alerts, others)])
    curve = IsotonicRegression().fit(scores[rows], log.is_positive[rows].astype(np.float64))
    # With labels for alerts only, nothing is known of lower scores, and they count as negative.
    chances = np.interp(scores, curve.X_thresholds_, curve.y_thresholds_, left=0).clip(0, 1)
    chances = _follow_prevalence(log, chances) if follows_prevalence else chances
    return np.where(log.is_labelled, log.is_positive, chances)


def _follow_prevalence(log: Log, chances: Floats) -> Floats:
    """Scale each row's odds by as much as the labels around it in time exceed their chances.

    The labels of recent alerts thus tell of a change in the prevalence among all rows.
    """
    rows = np.flatnonzero(log.is_labelled)
    labels = log.is_positive[rows].astype(np.float64)
    n_rarer = max(min(labels.sum(), len(rows) - labels.sum()), 1)
    window = int(len(rows) * min(100 / n_rarer, 2))  # it holds 100 labels of the rarer class
    observed, expected = (
        logit(uniform_filter1d(x, window).clip(0.001, 0.999)) for x in (labels, chances[rows])
    )
    return expit(logit(chances) + np.interp(np.arange(len(chances)), rows, observed - expected))


def _latest_rows(mask: Mask, is_positive: Mask) -> Indices:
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
    scores, weights = scores[weights > 0], weights[weights > 0]
    order = np.argsort(-scores)
    cumulative = np.cumsum(weights[order])
    # As in conformal prediction, the next row counts too: that costs half a row on average.
    index = np.searchsorted(cumulative, share * cumulative[-1] - 0.5, side="right")
    return just_above(scores[order], min(int(index), len(scores) - 1), None)


def _precise_threshold(
    target: Target, scores: Floats, positive: Floats, weights: Floats, aim: float
) -> float:
    """Return the lowest threshold whose precision is `aim`, as far as that serves the target."""
    order = np.argsort(-scores)
    scores, alerts = scores[order], np.cumsum(weights[order])
    # A threshold can lie only after the last of some tied rows.
    is_possible = np.append(scores[:-1] > scores[1:], False) & (alerts >= _MIN_ALERTS)
    precisions = np.cumsum((weights * positive)[order]) / alerts * is_possible
    if (best := precisions.max()) < target.rate:
        raise ValueError(
            f"No threshold reaches {target} on the log's recent rows: the best precision of "
            f"{_MIN_ALERTS} alerts or more is {best:.1%}. Lower the target, or raise no alerts "
            "until the log holds more positives or better scores."
        )
    # A stricter threshold than that with the largest surplus would make up for less, not more.
    surplus = np.where(is_possible, (precisions - target.rate) * alerts, -np.inf)
    last_alert = np.flatnonzero(is_possible & (precisions >= aim)).max(initial=surplus.argmax())
    return just_above(scores, int(last_alert) + 1, None)
