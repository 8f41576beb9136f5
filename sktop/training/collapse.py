"""Noticing that a fit has learnt nothing: its scores are constant, or no better than chance."""

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning

from sktop.data.checks import warn
from sktop.data.dataset import Floats, Scored
from sktop.data.rows import Indices
from sktop.training.objectives import Objective
from sktop.training.randomness import Use, stream
from sktop.training.task import Task

_ROWS_A_SIDE = 128
# The objectives ask for margins of about 1, and those on cosines for a thirtieth of that.
_COLLAPSED_SPREAD = 0.15
_COSINE_SCALE = 30
# Weights that rank almost perfectly are kept from an early step, when their scores are still small.
_SMALL_ERROR = 0.05
# With fewer rows outside the commonest class, even a useful model can look like chance.
_FEWEST_ROWS = 50
_SHUFFLES = 10


def probe_rows(task: Task) -> Indices:
    """Return some training rows, of which about half are positive however rare that class is."""
    rng, rows = stream(task.seed, Use.SAMPLE), task.split.training
    is_positive = task.data.codes[rows] == task.goal.positive
    sides = rows[is_positive], rows[~is_positive]
    return np.concatenate([rng.choice(side, _ROWS_A_SIDE) for side in sides])


def check_learning(
    task: Task, objective: Objective, probed: Floats | None, validation: Scored | None
) -> None:
    """Warn if the probed rows' scores hardly vary, or the validation scores tell nothing."""
    spread = np.inf if probed is None else probed.std(axis=0).max()
    is_flat = spread * (_COSINE_SCALE if objective.cosine else 1) < _COLLAPSED_SPREAD
    if is_flat and (validation is None or _error(task, validation) > _SMALL_ERROR):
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
    elif validation is not None and _is_at_chance(task, validation):
        noise = " raise objective__epsilon," if "epsilon" in objective.params else ""
        warn(
            "On the validation rows the model is no better than chance. Its units may have died, "
            f"or its objective stalled: lower lr,{noise} or scale your own module's input. If that "
            "does not help, check that X tells something about y.",
            ConvergenceWarning,
        )


def _is_at_chance(task: Task, rows: Scored) -> bool:
    """Return whether the scores are within two deviations of what they are on shuffled rows."""
    goal, scores, codes = task.goal, rows.scores, rows.codes
    if len(codes) - np.bincount(codes).max() < _FEWEST_ROWS:
        return len(codes) > 1 and not np.ptp(scores, axis=0).any()
    if scores.shape[1] == 1:
        # A test of the AUC, which sees a weak model far sooner than one end of the curve does.
        labels, ranks = goal.targets(codes), rankdata(scores[:, 0]) - (len(codes) + 1) / 2
        return bool(ranks @ labels <= 2 * ranks.std() * labels.std() * len(codes) ** 0.5)
    rng = stream(task.seed, Use.SAMPLE)
    shuffled = [_error(task, rows, rng.permutation(scores)) for _ in range(_SHUFFLES)]
    return bool(_error(task, rows) >= np.mean(shuffled) - 2 * np.std(shuffled) - 1e-9)


def _error(task: Task, rows: Scored, scores: Floats | None = None) -> float:
    weights = np.ones(len(rows.codes)) if rows.weights is None else rows.weights
    summary = task.goal.summarize(rows.scores if scores is None else scores, rows.codes)
    return task.goal.error(summary, rows.codes, weights)
