"""Which labels of a log can stand for the rows that have none.

Some rows are reviewed whatever their class: the alerts, an audit, or all rows past a deadline.
Other labels are volunteered because they are positive, as a chargeback or a complaint is. Only
reviewed rows are a sample of their neighbours, so labels that show as volunteered are taken not to
have come yet. A few of them, mixed into a large audit, do not show.
"""

import numpy as np
from scipy.stats import fisher_exact

from sktop.metrics.logs import Log
from sktop.typing import Floats, Indices, Mask

# A pattern of labels is taken for a sign of volunteers if a sample shows it less often than this.
_SIGNIFICANCE = 1e-4
# Fewer labels than this, at the start of a log, are not evidence of a review.
_MIN_REVIEWED = 30
# How often rows without an alert may be positive, as a share of the precision.
_MAX_SHARE_OF_PRECISION = 0.6
# With scores: how many labels on each side of the threshold are compared. Where positives are
# rare, only the larger number of alerts can show a difference.
_N_NEAREST = (200, 2000)


def keep_reviewed(
    log: Log, order: Indices, *, scores: Floats | None = None, baseline: Mask | None = None
) -> Log:
    """Return a log without its volunteered labels, and refuse one that has no others.

    `order` lists the rows, oldest first. `scores` show more volunteers than decisions alone do.
    A `baseline` holds another system's alerts, which may be the ones that were reviewed.
    """
    baseline = log.is_flagged if baseline is None else baseline
    strata = np.where(log.is_decided, log.is_flagged + 2 * baseline, -1)[order]
    undecided, unflagged, gained, lost, shared = (order[strata == x] for x in range(-1, 4))
    is_reviewed = log.is_labelled.copy()
    for rows in (undecided, unflagged, gained, lost, shared):
        is_reviewed[_positives_ahead(log, rows)] = False

    alerts, sample = np.r_[gained, lost, shared], _thinly_labelled(log, unflagged)
    if _are_reported_misses(log, sample[is_reviewed[sample]], alerts[is_reviewed[alerts]], scores):
        for rows in (unflagged, gained, lost):
            is_reviewed[_thinly_labelled(log, rows)] = False

    # Labels on some of the alerts, without one negative label on any decision, are chargebacks.
    is_negative = is_reviewed & ~log.is_positive
    if not (is_negative & log.is_decided).any() and not log.is_labelled[alerts].all():
        is_reviewed &= ~log.is_decided
    is_complete = log.is_labelled[np.r_[alerts, undecided]].all()
    if log.is_positive.any() and not is_negative.any() and not is_complete:
        raise ValueError(
            "The log has positive labels only, or nearly so, as chargebacks or complaints give. "
            "They cannot show a false alert. Label a row as negative once its deadline for such a "
            "report has passed, and leave the labels of later rows missing."
        )
    return log._replace(is_labelled=is_reviewed, is_positive=log.is_positive & is_reviewed)


def _positives_ahead(log: Log, rows: Indices) -> Indices:
    """Return the rows after the last negative label, if their positives were labelled first."""
    labelled = np.flatnonzero(log.is_labelled[rows])
    negatives = np.flatnonzero(~log.is_positive[rows[labelled]])
    if len(negatives) == 0:
        return rows[:0]
    n_before = negatives[-1] + 1
    n_after, start = len(labelled) - n_before, labelled[n_before - 1] + 1
    # The chance that so many labels at the end are all positive, if their order is random.
    chance = np.prod(1 - len(negatives) / (len(labelled) - np.arange(n_after)))
    # The negatives must be hidden in gaps between them, even if the odds have grown tenfold. In a
    # table that is merely sorted by its labels, they are not.
    n_gaps = labelled[-1] + 1 - start - n_after
    odds = n_before / len(negatives) - 1
    if chance > _SIGNIFICANCE or n_after >= 10 * odds * n_gaps:
        return rows[:0]
    first_gap = start + np.argmin(log.is_labelled[rows[start:]])
    return rows[first_gap:] if n_before >= _MIN_REVIEWED else rows


def _thinly_labelled(log: Log, rows: Indices) -> Indices:
    """Return the rows after those that were nearly all reviewed, if few have a negative label."""
    start = np.argmax(np.r_[0, np.cumsum(log.is_labelled[rows] - 0.9)])
    rows = rows[start:] if start >= _MIN_REVIEWED else rows
    is_labelled = log.is_labelled[rows[~log.is_positive[rows]]]
    return rows if 2 * np.count_nonzero(is_labelled) < len(is_labelled) else rows[:0]


def _are_reported_misses(log: Log, others: Indices, alerts: Indices, scores: Floats | None) -> bool:
    """Return whether labelled rows without an alert are positive too often to be a sample."""
    if len(others) == 0:
        return False
    precision = log.is_positive[alerts].mean() if len(alerts) else 1
    if log.is_positive[others].mean() > _MAX_SHARE_OF_PRECISION * precision:
        return True
    if scores is None:
        return False
    # Just under the threshold, rows are positive no more often than just over it.
    under = log.is_positive[others[np.argsort(-scores[others])[: _N_NEAREST[0]]]]
    over = log.is_positive[alerts[np.argsort(scores[alerts])]]
    tables = ([np.bincount(x, minlength=2) for x in (over[:n], under)] for n in _N_NEAREST)
    return any(fisher_exact(x, alternative="greater").pvalue < _SIGNIFICANCE for x in tables)
