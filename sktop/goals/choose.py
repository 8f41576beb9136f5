"""A threshold from scores and labels alone."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from sktop.data.dataset import read_data, read_unlabelled
from sktop.data.labels import check_labels, positive_index
from sktop.goals.base import FitScores
from sktop.goals.splitting import calibrate_on_all
from sktop.goals.threshold import ThresholdGoal
from sktop.metrics import OperatingPointReport
from sktop.metrics.inputs import check_binary_scores
from sktop.thresholds import Target
from sktop.typing import Label

# For each narrow type of floats: the bits of its significand, its smallest step and its maximum.
_NARROW_FLOATS = {
    "float16": (11, 2.0**-24, 65504.0),
    "bfloat16": (8, 2.0**-133, 255 * 2.0**120),
    "float32": (24, 2.0**-149, float(np.finfo(np.float32).max)),
}


def choose_threshold(
    y_true: ArrayLike | None,
    y_score: ArrayLike,
    *,
    fpr: float | None = None,
    tpr: float | None = None,
    top_fraction: float | None = None,
    precision: float | None = None,
    confidence: float | None = None,
    pos_label: Label = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> OperatingPointReport:
    """Choose the threshold that meets a target on new rows, by the estimators' rules.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or None
        Labels of rows that had no part in training, early stopping or the choice of the model.
        With more than two classes, `pos_label` stands against the rest. `top_fraction` needs none.
    y_score : array-like of shape (n_samples,)
        Their scores, higher for the positive class.
    fpr, tpr, top_fraction, precision : float, optional
        The target. Give at most one; with none, ``fpr=0.01``.
    confidence : float, optional
        The probability with which the target holds. With None it holds on average.
    pos_label : label, optional
        The positive class, or "minority". By default 1 or True among the usual labels.
    sample_weight : array-like of shape (n_samples,), optional
        Row weights.
    groups : array-like of shape (n_samples,), optional
        Ids of rows that belong together.

    Returns
    -------
    OperatingPointReport
        Flag the rows whose score is above its ``threshold``, which the scores' dtype can hold.

    Examples
    --------
    >>> report = choose_threshold([0] * 19 + [1], range(20), fpr=0.1)
    >>> round(report.threshold, 2), report.n_alerts
    (17.0, 2)
    """
    target = Target.from_params(
        fpr=fpr, tpr=tpr, top_fraction=top_fraction, precision=precision, confidence=confidence
    )
    labels = None if y_true is None else check_labels(y_true, name="y_true")
    scores = check_binary_scores(y_score, None if labels is None else len(labels))
    scores = scores.reshape(-1, 1).astype(np.float64)
    if labels is None:
        data, label = read_unlabelled(scores, np.arange(2), sample_weight, groups), 1
    else:
        data = read_data(scores, labels, sample_weight, groups)
        classes = data.classes
        counts = None if pos_label is None else data.counts(data.active)
        # The one class that sets the threshold is enough.
        if len(classes) == 1 and classes[0] in (0, 1):
            classes, counts = np.arange(2).astype(classes.dtype), None
        elif len(classes) == 1 and pos_label not in (None, "minority", classes[0]):
            classes, counts = np.array([classes[0], pos_label], dtype=object), None
        # The scores are of one certain class, so labels that do not say which are not guessed at.
        label = classes.tolist()[positive_index(classes, pos_label, counts)]
        data = replace(data, codes=(labels == label).astype(np.int8))
    data = replace(data, classes=np.array([None, label]))
    goal = ThresholdGoal(data.classes, 1, target)
    split, rows = calibrate_on_all(data, goal), data.scored(data.active, scores[data.active])
    report = goal.calibrate(data, split, FitScores(calibration=rows)).report
    assert report is not None
    assert report.threshold is not None
    return replace(report, threshold=_round_down(report.threshold, getattr(y_score, "dtype", None)))


def _round_down(threshold: float, dtype: object) -> float:
    """Return the largest number of a dtype that is not above the threshold.

    It flags the same scores. numpy and torch would round the threshold to the nearest number of
    the scores' dtype instead, which may be a score that is to be flagged.
    """
    if (name := str(dtype).lower().removeprefix("torch.")) not in _NARROW_FLOATS:
        return threshold
    n_bits, smallest_step, largest = _NARROW_FLOATS[name]
    step = max(2.0 ** (math.frexp(threshold)[1] - n_bits), smallest_step)
    return min(math.floor(threshold / step) * step, largest)
