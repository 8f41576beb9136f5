"""The rows that a neural estimator keeps from training, and the threshold that they give."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from sktop.data.rows import Indices, Rows
from sktop.data.warn import warn
from sktop.estimators.inputs import Labels
from sktop.metrics.report import OperatingPointReport, build_report
from sktop.thresholds import Target, draw_holdout, find_threshold
from sktop.training.problem import Problem
from sktop.training.randomness import Use, stream


def hold_out(target: Target, labels: Labels, positive: int, seed: int) -> Indices:
    """Return the rows that set the threshold. Every class keeps a row for training."""
    codes = labels.codes[labels.active]
    weights = None if labels.weights is None else labels.weights[labels.active]
    drawn = draw_holdout(target, codes == positive, weights, stream(seed, Use.HOLDOUT))
    classes, first, n_drawn = np.unique(codes[drawn], return_index=True, return_counts=True)
    is_emptied = n_drawn == np.bincount(codes)[classes]
    return labels.active[np.delete(drawn, first[is_emptied])]


def flag_unsafe_holdout(target: Target) -> None:
    """Warn, or with a confidence raise, that a warm start may have trained on held-out rows."""
    message = (
        "warm_start got other rows or another operating point than the earlier fit, so it cannot "
        "tell whether the rows now held out for the threshold were trained on before. "
    )
    if target.confidence is not None:
        raise ValueError(
            f"{message}That would void the guarantee. Set warm_start=False, or set the threshold "
            "afterwards on fresh rows, with OperatingPointClassifier(FrozenEstimator(model))."
        )
    warn(f"{message}Unless all rows are new, pass fresh ones as X_val and y_val.")


def set_threshold(
    target: Target,
    problem: Problem,
    held_out: Indices,
    score: Callable[[Rows, Indices], NDArray[np.float64]],
    pos_label: object,
) -> OperatingPointReport:
    """Return the threshold's report, from the held-out rows or the caller's validation rows."""
    data, indices = problem.data, held_out
    if problem.validation is not None and target.confidence is None:
        data, indices = problem.validation, np.arange(len(problem.validation.rows))
    elif len(held_out) == 0:
        indices = problem.usable
        warn(
            f"There are too few rows to hold any out, so the threshold for {target} comes from "
            f"training rows and will not hold. It needs {target.min_rows:,} more. Add data."
        )
    scores = score(data.rows, indices)
    is_positive, weights = data.codes[indices] == problem.positive, data.weights_of(indices)
    threshold = find_threshold(target, scores, is_positive, weights)
    return build_report(
        is_positive,
        scores > threshold,
        threshold=threshold,
        target=target,
        pos_label=pos_label,
        sample_weight=weights,
    )
