"""Noticing that an objective has shrunk the scores to a constant."""

import numpy as np
from numpy.typing import NDArray

from sktop.data.rows import Indices
from sktop.data.warn import warn
from sktop.training.objectives import Objective
from sktop.training.randomness import Use, stream
from sktop.training.task import Task

_ROWS_A_SIDE = 128
# The objectives ask for margins of about 1, and those on cosines for a thirtieth of that.
_COLLAPSED_SPREAD = 0.15
_COSINE_SCALE = 30


def probe_rows(task: Task) -> Indices:
    """Return some training rows, of which about half are positive however rare that class is."""
    rng, rows = stream(task.seed, Use.SAMPLE), task.split.training
    is_positive = task.data.codes[rows] == task.goal.positive
    sides = rows[is_positive], rows[~is_positive]
    return np.concatenate([rng.choice(side, _ROWS_A_SIDE) for side in sides])


def warn_if_collapsed(scores: NDArray[np.float64], objective: Objective) -> None:
    """Warn if no column of the probed rows' scores varies much."""
    spread = scores.std(axis=0).max()
    if spread * (_COSINE_SCALE if objective.cosine else 1) >= _COLLAPSED_SPREAD:
        return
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
