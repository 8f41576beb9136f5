"""Warning that a fit has learnt nothing: its scores are constant, or no better than chance."""

import numpy as np
from scipy.special import log_softmax
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning

from sktop.data.checks import warn
from sktop.data.dataset import Scored
from sktop.training.objectives import Objective
from sktop.training.randomness import Use, stream
from sktop.training.task import Task
from sktop.typing import Floats, Indices

_PROBE_ROWS_PER_CLASS = 128
# The objectives ask for margins of about 1, and those on cosines for a thirtieth of that.
_COLLAPSED_SPREAD = 0.15
_COSINE_SCALE = 30
# Weights that rank almost perfectly are kept from an early step, when their scores are still small.
_SMALL_ERROR = 0.05
# With fewer rows outside the commonest class, even a useful model can look like chance.
_MIN_ROWS = 100
# Early stopping keeps the best of many checks, which on pure noise often passes the usual 2.
_MIN_Z = 3.0


def probe_rows(task: Task) -> Indices:
    """Return some training rows, of which about half are positive however rare that class is."""
    rng, rows = stream(task.seed, Use.SAMPLE), task.split.training
    is_positive = task.data.codes[rows] == task.goal.positive
    sides = rows[is_positive], rows[~is_positive]
    return np.concatenate([rng.choice(side, _PROBE_ROWS_PER_CLASS) for side in sides])


def check_learning(
    task: Task, objective: Objective, probed: Floats | None, validation: Scored | None, error: float
) -> None:
    """Warn if the probed rows' scores hardly vary, or the validation scores tell nothing.

    `error` is the lowest validation error of the fit, and infinite without validation rows.
    """
    spread = np.inf if probed is None else probed.std(axis=0).max()
    is_flat = spread * (_COSINE_SCALE if objective.cosine else 1) < _COLLAPSED_SPREAD
    if is_flat and error > _SMALL_ERROR:
        remedy = ""
        if objective.name == "rank_reg":
            remedy = ", or weaken the rank term with objective__weight=0.1"
        elif "cross_entropy" in objective.params and not objective.cosine:
            remedy = ", or add cross-entropy with objective__cross_entropy=1"
        warn(
            f"The objective {objective.name!r} left the scores nearly constant (standard deviation "
            f"{spread:.1g}). Ranking objectives can collapse in this way on noisy data. Use "
            f'objective="auto"{remedy}. If the fit was short, train for longer.'
        )
    elif validation is not None and is_at_chance(validation, task.goal.positive):
        noise = " raise objective__epsilon," if "epsilon" in objective.params else ""
        warn(
            "On the validation rows the model is no better than chance. Its units may have died, "
            f"or its objective stalled: lower lr,{noise} or scale your own module's input. If that "
            "does not help, check that X tells something about y.",
            ConvergenceWarning,
        )


def is_at_chance(rows: Scored, positive: int) -> bool:
    """Return whether a rank test fails to show that the scores say anything about the labels.

    The statistic is the sum of the rows' ranks in their own class's column; for two classes that is
    the Mann-Whitney test. Its variance over all permutations of the labels is Hoeffding's (1951).
    """
    rows = rows.take(np.unique(rows.rows, return_index=True)[1])  # members may share rows
    scores, codes, n = rows.scores, rows.codes, len(rows.codes)
    if n - np.bincount(codes).max() < _MIN_ROWS:
        return n > 1 and not np.ptp(scores, axis=0).any()
    if scores.shape[1] == 1:
        scores, codes = np.hstack([-scores, scores]), (codes == positive).astype(int)
    else:
        scores = log_softmax(scores, axis=1)
    ranks = rankdata(scores, axis=0) - (n + 1) / 2
    shares = np.bincount(codes, minlength=scores.shape[1]) / n
    centered = ranks - (ranks @ shares)[:, None]
    variance = (centered**2 @ shares).sum() * n / (n - 1)
    return bool(ranks[np.arange(n), codes].sum() <= _MIN_Z * variance**0.5)
