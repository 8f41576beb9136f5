"""Confidence intervals of the headline metrics, and of the difference between two models.

The rows get random exponential weights (the Bayesian bootstrap), and one more row is imagined:
the worst possible one for the lower bound, the best for the upper. For a plain proportion that is
exactly Clopper and Pearson's interval. Unlike the ordinary bootstrap it does not shrink to a point
when no error was seen, and it knows that the true threshold may lie beyond every row.
"""

from collections.abc import Callable
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state

from sktop.metrics.binary import cut_within, fpr_at_tpr, mirror, tpr_at_fpr
from sktop.metrics.inputs import Sample, check_binary, check_multiclass
from sktop.metrics.multiclass import macro_topk, topk_accuracy, true_ranks
from sktop.thresholds import check_rate

# Resamples are drawn in blocks of about this many weights.
_BLOCK = 1 << 20


class Interval(NamedTuple):
    """A measured value and the ends of its confidence interval."""

    estimate: float
    low: float
    high: float


class _Cells:
    """Rows merged wherever all models agree on their values, to be reweighted as one.

    The last cell is the imagined row, which is as heavy as the heaviest real one.
    """

    def __init__(self, values: list[NDArray[Any]], weights: NDArray[np.float64] | None) -> None:
        weights = np.ones(len(values[0])) if weights is None else weights / weights.max()
        key = np.zeros(len(weights), dtype=np.int64)
        for column in values:
            distinct = np.unique(column)
            key = key * len(distinct) + np.searchsorted(distinct, column)
        _, first, cell = np.unique(key, return_index=True, return_inverse=True)
        self.values = [column[first] for column in values]
        # A gamma variable with the mean and variance of the sum of the rows' random weights.
        mean = np.append(np.bincount(cell, weights), 1)
        self.scale = np.maximum(np.append(np.bincount(cell, weights**2), 1) / mean, 1e-300)
        self.shape = mean / self.scale

    def draw(self, n_resamples: int, rng: np.random.Generator) -> NDArray[np.float64]:
        """Return random shares of the cells, of shape (n_resamples, n_cells)."""
        weights = rng.gamma(self.shape, self.scale, (n_resamples, len(self.shape)))
        return weights / weights.sum(axis=1, keepdims=True)


def _bounds(worst: list[Any], best: list[Any], level: float) -> tuple[float, float]:
    """Return the interval from each model's resampled values with its worst and best extra row."""
    low, high = worst[0], best[0]
    if len(worst) == 2:
        low, high = low - best[1], high - worst[1]
    return float(np.quantile(low, (1 - level) / 2)), float(np.quantile(high, (1 + level) / 2))


def _coarsen(rows: Sample, rivals: Sample, rate: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """Replace scores by ranks among the rivals at which a resample's cut can plausibly fall."""
    weights = np.ones(len(rivals.scores)) if rivals.weights is None else rivals.weights
    unit = weights.max() / weights.sum()
    reach = 7 * np.sqrt(rate * (1 - rate) * unit) + 15 * unit
    scratch = Sample(rivals.scores.copy(), rivals.weights)
    top = cut_within(scratch, max(rate - reach, 0) * rivals.total)
    bottom = cut_within(scratch, (rate + reach) * rivals.total)
    near = rivals.scores <= top
    cuts = np.unique(rivals.scores[near if bottom is None else near & (rivals.scores >= bottom)])
    # A row beats a rival exactly if its rank is the higher.
    return np.searchsorted(cuts, rows.scores), np.searchsorted(cuts, rivals.scores)


def caught_bounds(
    models: list[tuple[Sample, Sample]],
    rate: float,
    level: float,
    n_resamples: int,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Return the interval of the TPR at an FPR under 1, or of its difference between two models.

    Each model is given by its scores of the positives and of the negatives.
    """
    ranks = [_coarsen(*model, rate) for model in models]
    positives = _Cells([rank[0] for rank in ranks], models[0][0].weights)
    negatives = _Cells([rank[1] for rank in ranks], models[0][1].weights)
    worst: list[list[Any]] = [[] for _ in models]
    best: list[list[Any]] = [[] for _ in models]
    block = max(_BLOCK // (len(positives.shape) + len(negatives.shape)), 1)
    for start in range(0, n_resamples, block):
        size = min(block, n_resamples - start)
        caught, false = positives.draw(size, rng), negatives.draw(size, rng)
        for model, (own, rival) in enumerate(zip(positives.values, negatives.values, strict=True)):
            order = np.argsort(-rival)
            spent = np.cumsum(false[:, order], axis=1)
            cuts = np.concatenate([[np.inf], rival[order], [-np.inf]])
            # The extra negative outscores every row, and the extra positive none; or the reverse.
            extra = false[:, -1:]
            strict = cuts[np.count_nonzero(spent + extra <= rate, axis=1) + (extra[:, 0] <= rate)]
            lax = cuts[np.count_nonzero(spent <= rate, axis=1) + 1]
            worst[model].append(np.sum(caught[:, :-1], axis=1, where=own > strict[:, None]))
            best[model].append(1 - np.sum(caught[:, :-1], axis=1, where=own <= lax[:, None]))
    return _bounds(
        [np.concatenate(parts) for parts in worst], [np.concatenate(parts) for parts in best], level
    )


def _hit_bounds(
    hits: list[NDArray[np.bool_]],
    weights: NDArray[np.float64],
    level: float,
    n_resamples: int,
    rng: np.random.Generator,
) -> tuple[float, float]:
    cells = _Cells([hit[weights > 0] for hit in hits], weights[weights > 0])
    shares = cells.draw(n_resamples, rng)
    worst = [shares[:, :-1] @ hit for hit in cells.values]
    return _bounds(worst, [value + shares[:, -1] for value in worst], level)


def confidence_interval(
    metric: Callable[..., float],
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    baseline: ArrayLike | None = None,
    confidence_level: float = 0.95,
    n_resamples: int = 4000,
    random_state: int | np.random.RandomState | None = 0,
    **params: Any,
) -> Interval:
    """Return a metric with its confidence interval, or its difference between two models.

    The interval covers the chance in the choice of test rows, which must be independent, and with
    it that in the threshold. It does not cover the chance in training. It errs on the wide side.

    Parameters
    ----------
    metric : {tpr_at_fpr, fpr_at_tpr, macro_topk, topk_accuracy}
        The metric function.
    y_true : array-like of shape (n_samples,)
        True labels.
    y_score : array-like
        Scores, as the metric takes them.
    baseline : array-like, optional
        Another model's scores of the same rows. The result is then the metric of `y_score` minus
        that of `baseline`, which is known more precisely than the two intervals suggest.
    confidence_level : float, default=0.95
        The level of the two-sided interval.
    n_resamples : int, default=4000
        The number of random reweightings of the rows.
    random_state : int, RandomState or None, default=0
        Seeds the reweightings.
    **params
        The metric's own parameters, such as ``fpr``, ``pos_label`` and ``sample_weight``.

    Returns
    -------
    estimate, low, high : float
        As a named tuple.
    """
    if metric not in (tpr_at_fpr, fpr_at_tpr, macro_topk, topk_accuracy):
        raise ValueError(
            "metric must be one of the functions tpr_at_fpr, fpr_at_tpr, macro_topk and "
            f"topk_accuracy, got {metric!r}."
        )
    level = check_rate(confidence_level, "confidence_level", "(0, 1)")
    fewest = round(2 / (1 - level))
    if not isinstance(n_resamples, int | np.integer) or n_resamples < fewest:
        raise ValueError(
            f"n_resamples must be an integer of at least {fewest} at this confidence_level, got "
            f"{n_resamples!r}."
        )
    scores = [y_score] if baseline is None else [y_score, baseline]
    values = [metric(y_true, score, **params) for score in scores]
    estimate = values[0] - sum(values[1:])
    call = signature(metric).bind(y_true, y_score, **params)
    call.apply_defaults()
    given = call.arguments
    seed = None if random_state is None else check_random_state(random_state).randint(2**31 - 1)
    settings = (level, n_resamples, np.random.default_rng(seed))

    if metric in (macro_topk, topk_accuracy):
        data = [
            check_multiclass(y_true, score, given["labels"], given["sample_weight"])
            for score in scores
        ]
        codes = data[0].codes
        weights = np.ones(len(codes)) if data[0].weights is None else data[0].weights
        if metric is macro_topk:
            weights = weights / np.maximum(np.bincount(codes, weights), 1e-300)[codes]
        hits = [true_ranks(model) <= given["k"] for model in data]
        low, high = _hit_bounds(hits, weights, *settings)
    elif given.get("fpr") == 1 or given.get("tpr") == 0:
        low = high = estimate
    else:
        models = [
            check_binary(y_true, score, given["pos_label"], given["sample_weight"])
            for score in scores
        ]
        if metric is tpr_at_fpr:
            low, high = caught_bounds(models, given["fpr"], *settings)
        else:
            # With the classes swapped and the scores reversed, the TPR is one minus the FPR.
            models = [(mirror(negatives), mirror(positives)) for positives, negatives in models]
            least, most = caught_bounds(models, 1 - given["tpr"], *settings)
            whole = 1.0 if baseline is None else 0.0
            low, high = whole - most, whole - least
    return Interval(estimate, max(min(low, estimate), -1.0), min(max(high, estimate), 1.0))
