"""What every estimator with a threshold shares. Internal, and free of torch."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sktop.metrics.scorers import (
    Scorer,
    neg_fpr_at_tpr_scorer,
    recall_at_top_scorer,
    tpr_at_fpr_scorer,
)
from sktop.thresholds import Target


def signed_decision(scores: ArrayLike, threshold: float, positive: int) -> NDArray[np.float64]:
    """Return decision values that are above zero exactly where ``classes_[1]`` is predicted.

    Parameters
    ----------
    scores : array-like of shape (n_rows,)
        Higher is more positive.
    threshold : float
        A row is flagged if and only if its score is above this.
    positive : {0, 1}
        The index of the positive class in ``classes_``.

    Returns
    -------
    ndarray of shape (n_rows,)
    """
    excess = np.asarray(scores, dtype=np.float64) - threshold
    if positive == 1:
        return excess
    # A score equal to the threshold is not flagged, so it must come out for classes_[1].
    return np.where(excess == 0, np.finfo(np.float64).tiny, -excess)


def scorer_for(target: Target, pos_label: Any) -> Scorer:
    """Return the scorer that measures a model at a target."""
    if target.kind == "fpr":
        return tpr_at_fpr_scorer(target.rate, pos_label)
    if target.kind == "tpr":
        return neg_fpr_at_tpr_scorer(target.rate, pos_label)
    return recall_at_top_scorer(top_fraction=target.rate, pos_label=pos_label)
