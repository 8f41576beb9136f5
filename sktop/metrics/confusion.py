"""A confusion matrix that allows for missing labels, and the rates and intervals that it gives.

A row falls in one of twelve cells, by its label (negative, positive or missing) and its stratum:
its decision, and that of a baseline if there is one. Labels are taken to be missing at random
within a stratum, so its labelled rows stand for all of it (post-stratification).

A plain proportion has Clopper and Pearson's interval, on the effective number of rows. A difference
from the baseline, or a rate that joins partly labelled strata, has a Bayesian bootstrap interval
with one added row: the worst for the lower bound, and the best for the upper. For a plain
proportion the two methods agree. The lower bound of an FPR counts unlabelled rows without an alert
as negative, so that reported misses among the labels cannot make it too high.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from sktop.thresholds.design_effect import effective_rows
from sktop.typing import Floats, Indices, Mask

# A function of the cells' weights, which lie along the last axis.
Statistic = Callable[[Floats], Floats]

_N_RESAMPLES = 4000
_CELLS = np.arange(12)  # 4 * label + 2 * the baseline's decision + the decision
NEGATIVE, POSITIVE, UNLABELLED = (np.equal(_CELLS // 4, label) for label in range(3))
FLAGGED, BASELINE_FLAGGED = np.isin(_CELLS % 4, [1, 3]), np.isin(_CELLS % 4, [2, 3])
ALL = np.ones(len(_CELLS), dtype=bool)
GAINED, LOST = FLAGGED & ~BASELINE_FLAGGED, BASELINE_FLAGGED & ~FLAGGED
# The cells of true negatives, false positives, false negatives and true positives.
BINARY_CELLS = [0, 1, 4, 5]


class Rate(NamedTuple):
    """A rate, as masks of cells."""

    numerator: Mask
    denominator: Mask
    needs_labels: Mask  # rows in these cells leave it unknown, unless their stratum has labels

    @property
    def observed(self) -> Mask:
        """The cells of the denominator that are counted as they are."""
        return self.denominator & ~self.needs_labels


def _rates(flagged: Mask) -> dict[str, Rate]:
    alerts_to_label, others_to_label = UNLABELLED & flagged, UNLABELLED & ~flagged
    # Where only alerts have labels, the other rows count as negative.
    negative = NEGATIVE | others_to_label
    return {
        "tpr": Rate(POSITIVE & flagged, POSITIVE, UNLABELLED),
        "fpr": Rate(negative & flagged, negative, alerts_to_label),
        "specificity": Rate(negative & ~flagged, negative, alerts_to_label),
        "precision": Rate(POSITIVE & flagged, flagged, alerts_to_label),
        "npv": Rate(NEGATIVE & ~flagged, ~flagged, others_to_label),
        "alert_rate": Rate(flagged, ALL, ~ALL),
        "coverage": Rate(POSITIVE & flagged, ALL, alerts_to_label),
    }


RATES, _BASELINE_RATES = _rates(FLAGGED), _rates(BASELINE_FLAGGED)
# The rates of each kind of report.
BINARY_RATES = ("tpr", "fpr", "specificity", "precision", "npv", "alert_rate")
SET_RATES = ("coverage", "answered", "accuracy")


def rate_key(name: str) -> str:
    """Return the key in `RATES` of a report's rate.

    An answer is counted like an alert, and a set that holds the true class like a positive.
    """
    return {"answered": "alert_rate", "accuracy": "precision"}.get(name, name)


def find_cells(
    is_positive: ArrayLike, is_labelled: ArrayLike, flagged: ArrayLike, baseline: ArrayLike = False
) -> Indices:
    """Return each row's cell, from booleans."""
    label = np.where(is_labelled, np.asarray(is_positive, dtype=np.int8), np.int8(2))
    return 4 * label + 2 * np.asarray(baseline, dtype=np.int8) + np.asarray(flagged, dtype=np.int8)


class Confusion(NamedTuple):
    """The rows, weight and squared weight in each cell. With groups, each rate's effective rows."""

    counts: Floats
    weights: Floats
    squared_weights: Floats
    effective_rows: dict[str, float] | None = None

    @classmethod
    def from_rows(
        cls,
        cells: Indices,
        weights: Floats,
        groups: Indices | None,
        level: float,
        *,
        is_paired: bool = False,
    ) -> "Confusion":
        """Add up rows of positive weight, for intervals at `level`; `is_paired` with a baseline."""
        sums = (np.bincount(cells, x, len(_CELLS)) for x in (None, weights, weights**2))
        counts, total, squares = (x.astype(np.float64) for x in sums)
        if groups is None:
            return cls(counts, total, squares)
        effective = {}
        for name, rate in RATES.items():
            rows = rate.observed[cells]
            outcomes = {name: rate.numerator}
            if is_paired:
                outcomes |= {f"{name}_gained": GAINED, f"{name}_lost": LOST}
            members = np.unique(groups[rows], return_inverse=True)[1]
            for key, outcome in outcomes.items() if rows.any() else ():
                hits = outcome[cells[rows]]
                effective[key] = effective_rows(hits, weights[rows], members, (1 + level) / 2)
        return cls(counts, total, squares, effective or None)

    def rows(self, cells: Mask) -> int:
        """Return the number of rows in some cells."""
        return int(self.counts[cells].sum())

    def fraction(self, name: str) -> tuple[int, int]:
        """Return the rows that were seen in a rate's numerator and in its denominator."""
        rate = RATES[name]
        return self.rows(rate.numerator), self.rows(rate.observed)

    def strata_without_labels(self) -> Mask:
        """Return the cells of the unlabelled rows that no labelled row stands for."""
        return _impute(self.weights) * UNLABELLED > 0

    def rate(self, name: str) -> float:
        """Return a rate, or NaN if the rows cannot give it."""
        return float(_evaluate(RATES[name], self.weights))

    def interval(self, name: str, level: float) -> tuple[float, float]:
        """Return the two-sided interval of a rate."""
        rate, value = RATES[name], self.rate(name)
        if math.isnan(value):
            return math.nan, math.nan
        if name == "specificity":
            low, high = self.interval("fpr", level)
            return 1 - high, 1 - low
        # The precision or NPV of a single stratum is a plain proportion of its labelled rows.
        is_one_stratum = name in ("precision", "npv") and not self.rows(BASELINE_FLAGGED)
        if self.rows(UNLABELLED) and not (is_one_stratum or name == "alert_rate"):
            most = partial(_evaluate, rate)
            return self._bootstrap(_least_fpr if name == "fpr" else most, most, name, [name], level)
        n_rows = (self.effective_rows or {}).get(name) or self._kish_rows(name)
        hits, misses, tail = value * n_rows, (1 - value) * n_rows, (1 - level) / 2
        low = betaincinv(hits, misses + 1, tail) if hits > 0 else 0
        high = betaincinv(hits + 1, misses, 1 - tail) if misses > 0 else 1
        return float(low), float(high)

    def difference(self, name: str, level: float) -> tuple[float, float, float]:
        """Return a rate minus the baseline's on the same rows, and the ends of its interval."""

        def subtract(weights: Floats) -> Floats:
            return _evaluate(RATES[name], weights) - _evaluate(_BASELINE_RATES[name], weights)

        if math.isnan(value := float(subtract(self.weights))):
            return math.nan, math.nan, math.nan
        # Precision and NPV change through the rows of both classes on which the two disagree.
        parts = ["tpr", "fpr"] if name in ("precision", "npv") else [name]
        keys = [f"{part}_{change}" for part in parts for change in ("gained", "lost")]
        return value, *self._bootstrap(subtract, subtract, name, keys, level)

    def _kish_rows(self, name: str) -> float:
        """Return Kish's effective number of rows in a rate's denominator."""
        cells = RATES[name].observed
        return float(self.weights[cells].sum() ** 2 / self.squared_weights[cells].sum())

    def _design_effect(self, keys: list[str]) -> float:
        """Return the largest factor by which groups raise the variance of some rates."""
        effects = [
            self._kish_rows(key.removesuffix("_gained").removesuffix("_lost")) / n_rows
            for key, n_rows in (self.effective_rows or {}).items()
            if key in keys
        ]
        return max(effects, default=1.0)

    def _bootstrap(
        self, least: Statistic, most: Statistic, name: str, keys: list[str], level: float
    ) -> tuple[float, float]:
        """Return the lower bound of one statistic, and the upper bound of another."""
        # A cell's weight is drawn from a gamma distribution, whose scale is the weight of one
        # independent row. An empty cell has the scale of the rate's rows.
        cells = RATES[name].denominator
        scale = np.full(len(_CELLS), self.squared_weights[cells].sum() / self.weights[cells].sum())
        np.divide(self.squared_weights, self.weights, out=scale, where=self.weights > 0)
        scale *= np.where(UNLABELLED, *map(self._design_effect, (["alert_rate"], keys)))
        rng = np.random.default_rng(0)
        draws = rng.gamma(self.weights / scale, scale, (_N_RESAMPLES, len(_CELLS)))
        sizes = rng.exponential(size=(_N_RESAMPLES, 1))

        # The added row has a label, unless no row of its stratum has one.
        lacks_labels = np.tile(self.strata_without_labels()[UNLABELLED], 3)
        added_rows = np.diag(scale)[lacks_labels == UNLABELLED]
        worst = added_rows[least(self.weights + added_rows).argmin()]
        best = added_rows[most(self.weights + added_rows).argmax()]
        low = np.nanquantile(least(draws + sizes * worst), (1 - level) / 2)
        high = np.nanquantile(most(draws + sizes * best), (1 + level) / 2)
        value = float(most(self.weights))
        return min(float(low), value), max(float(high), value)


def _impute(weights: Floats) -> Floats:
    """Share out each stratum's unlabelled weight in the proportion of its labelled weight."""
    negative, positive, unlabelled = np.split(weights, 3, axis=-1)
    labelled = negative + positive
    factor = 1 + unlabelled / np.where(labelled > 0, labelled, np.inf)
    return np.concatenate([negative * factor, positive * factor, unlabelled * (labelled == 0)], -1)


def _evaluate(rate: Rate, weights: Floats) -> Floats:
    """Return a rate for the cells' weights, which lie along the last axis."""
    weights = _impute(weights)
    total = weights @ rate.denominator
    is_known = (total > 0) & (weights @ rate.needs_labels == 0)
    return weights @ rate.numerator / np.where(is_known, total, np.nan)


def _least_fpr(weights: Floats) -> Floats:
    """Return the FPR if every unlabelled row without an alert is negative."""
    false_alerts = _impute(weights) @ RATES["fpr"].numerator
    return false_alerts / (false_alerts + weights @ RATES["specificity"].numerator)
