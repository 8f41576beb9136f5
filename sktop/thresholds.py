"""Scores in, threshold out: how many rows to hold out, and where to cut their scores.

A row is flagged if and only if its score is above the threshold. Every target limits the share of
errors among some rows: negatives that are flagged ("fpr"), positives that are not ("tpr"), or any
rows that are flagged ("top_fraction"). With that share α, and a cut that leaves j errors among n
held-out rows, the share on new rows is at most a Beta(j + 1, n - j) variable. Both rules follow:

- its mean, ``(j + 1) / (n + 1)``, is at most α;
- with a confidence c, ``BinomialCDF(j; n, α) <= 1 - c`` (Tong, Feng and Li, 2018).
"""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtr

from sktop.data.warn import warn

# Keeps a product such as 0.29 * 100 from falling on the wrong side of a whole number.
_SLACK = 1 + 1e-10
# The distance kept from a score, relative to the scores' size: about 80 float32 roundings.
_CLEARANCE = 1e-5
# The share of the class that is held out, unless the target needs more.
_USUAL_SHARE = 0.15
# With this many errors the rate reached varies by 5% of itself, and more rows are better spent
# on training.
_AMPLE_ERRORS = 400
# With a confidence, the bare minimum of rows delivers a third of the allowed rate, and this
# multiple of it nearly 60%.
_CONFIDENT_MULTIPLE = 4


class _Kind(NamedTuple):
    """What tells one kind of target from another."""

    allowed: str  # the interval in which its rate lies
    is_floor: bool
    side: bool | None  # whether the rows that set the threshold are positive; None for all rows
    rows: str  # what messages call them
    measured: str  # the rate's name in a report


_KINDS = {
    "fpr": _Kind("[0, 1)", False, False, "negative rows", "fpr"),
    "tpr": _Kind("(0, 1]", True, True, "positive rows", "tpr"),
    "top_fraction": _Kind("(0, 1)", False, None, "rows", "alert_rate"),
}


def check_rate(value: Any, name: str, interval: str = "[0, 1]") -> float:
    """Return a number in the unit interval as a float. Round brackets exclude an end."""
    if isinstance(value, Real) and not isinstance(value, bool):
        rate = float(value)
        if 0 < rate < 1 or (rate, interval[0]) == (0, "[") or (rate, interval[-1]) == (1, "]"):
            return rate
    raise ValueError(
        f"{name} must be a number in {interval}, got {value!r}. Write a percentage as a "
        "fraction: 0.05 for 5%."
    )


@dataclass(frozen=True)
class Target:
    """An operating point that a threshold must meet.

    Parameters
    ----------
    kind : {"fpr", "tpr", "top_fraction"}
        The rate that is fixed.
    rate : float
        Its limit: a floor for "tpr", a ceiling otherwise.
    confidence : float, optional
        The probability with which the limit holds. With None it holds on average.
    """

    kind: str
    rate: float
    confidence: float | None = None

    def __post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise ValueError(f"kind must be one of {list(_KINDS)}, got {self.kind!r}.")
        object.__setattr__(self, "rate", check_rate(self.rate, self.kind, self.traits.allowed))
        if self.confidence is None:
            return
        confidence = check_rate(self.confidence, "confidence", "(0, 1)")
        object.__setattr__(self, "confidence", confidence)
        if self.error == 0:
            raise ValueError(
                f"No number of rows can guarantee {self.kind}={self.rate:g}. Allow some errors, "
                "or set confidence=None."
            )

    @classmethod
    def from_params(
        cls,
        *,
        fpr: float | None = None,
        tpr: float | None = None,
        top_fraction: float | None = None,
        confidence: float | None = None,
        default: "Target | None" = None,
    ) -> "Target":
        """Return the target of an estimator's parameters.

        With no rate given, it is that of `default`, or else an FPR of 1%.
        """
        rates: dict[Any, float | None] = {"fpr": fpr, "tpr": tpr, "top_fraction": top_fraction}
        given = [(kind, rate) for kind, rate in rates.items() if rate is not None]
        if len(given) > 1:
            found = " and ".join(f"{kind}={rate!r}" for kind, rate in given)
            raise ValueError(
                f"Set at most one of fpr, tpr and top_fraction, got {found}. One threshold can "
                "fix only one rate; set the others to None."
            )
        default = default or cls("fpr", 0.01)
        kind, rate = given[0] if given else (default.kind, default.rate)
        return cls(kind, rate, confidence)

    @property
    def traits(self) -> _Kind:
        """Which rows the target is about, and on which side it limits their rate."""
        return _KINDS[self.kind]

    def counts(self, is_positive: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return which rows set the threshold."""
        side = self.traits.side
        return np.ones_like(is_positive) if side is None else is_positive == side

    @property
    def error(self) -> float:
        """The share α of errors that is allowed among the rows that set the threshold."""
        return 1 - self.rate if self.traits.is_floor else self.rate

    @property
    def min_rows(self) -> int:
        """The fewest equally weighted rows from which the target can be met."""
        return 1 if self.error == 0 else _rows_for_errors(self, 0)

    def __str__(self) -> str:
        text = f"{self.kind}={self.rate:g}"
        return text if self.confidence is None else f"{text} with confidence={self.confidence:g}"


def _allowed_errors(target: Target, n_rows: int) -> int:
    """Return the most errors that the cut may leave among n_rows, or -1 if these are too few."""
    if target.confidence is None:
        return min(math.floor(target.error * (n_rows + 1) * _SLACK), n_rows) - 1
    risk = 1 - target.confidence
    return bisect_right(range(n_rows), risk, key=lambda j: bdtr(j, n_rows, target.error)) - 1


def _rows_for_errors(target: Target, n_errors: int) -> int:
    """Return the fewest rows among which the cut may leave n_errors."""
    if target.confidence is None:
        return max(math.ceil((n_errors + 1) / (target.error * _SLACK)) - 1, 1)
    enough = n_errors + 1
    while _allowed_errors(target, enough) < n_errors:
        enough *= 2
    return bisect_left(range(enough), n_errors, key=lambda n: _allowed_errors(target, n))


def _counting_rows(
    target: Target, is_positive: NDArray[np.bool_], sample_weight: ArrayLike | None
) -> tuple[NDArray[np.intp], NDArray[np.float64] | None]:
    """Return the rows that set the threshold, and their weights unless these are all equal."""
    counts = target.counts(is_positive)
    if sample_weight is None:
        return np.flatnonzero(counts), None
    weights = np.asarray(sample_weight, dtype=np.float64)
    rows = np.flatnonzero(counts & (weights > 0))
    weights = weights[rows]
    if len(rows) == 0 or weights.max() <= weights.min() * _SLACK:
        return rows, None
    if target.confidence is not None:
        raise ValueError(
            f"confidence needs equal sample weights among the {target.traits.rows}, which set the "
            f"threshold, but theirs range from {weights.min():g} to {weights.max():g}. Give them "
            "one weight (zero drops a row), or set confidence=None."
        )
    return rows, weights


def _rows_needed(target: Target, weights: NDArray[np.float64] | None) -> int:
    if weights is None:
        return target.min_rows
    return math.ceil((1 / target.error - 1) * weights.max() / weights.mean())


def _holdout_size(target: Target, n_rows: int, weights: NDArray[np.float64] | None) -> int:
    usual, half = math.ceil(_USUAL_SHARE * n_rows), n_rows // 2
    if target.error == 0:
        return min(usual, half)
    needed = _rows_needed(target, weights)
    if needed > half:
        return half if target.confidence is None else needed
    ample = math.ceil(_AMPLE_ERRORS / target.error * needed / target.min_rows)
    floor = needed if target.confidence is None else _CONFIDENT_MULTIPLE * needed
    wanted = min(max(min(usual, ample), floor), half)
    if weights is not None:
        return wanted
    # Between two sizes at which one more error is allowed, extra rows only waste rate.
    n_errors = _allowed_errors(target, wanted)
    below, above = _rows_for_errors(target, n_errors), _rows_for_errors(target, n_errors + 1)
    return above if above <= half and above - wanted < wanted - below else below


def draw_holdout(
    target: Target,
    is_positive: ArrayLike,
    sample_weight: ArrayLike | None,
    rng: np.random.Generator,
) -> NDArray[np.intp]:
    """Draw the rows that are kept from training to set the threshold.

    They are about 15% of the class that sets it (of all rows for "top_fraction"): fewer once the
    target allows 400 errors among them, and up to half if it needs more. With a confidence they
    are at least four times the minimum where half the class allows, and never under the minimum.

    Parameters
    ----------
    target : Target
    is_positive : array-like of bool, of shape (n_rows,)
    sample_weight : array-like of shape (n_rows,) or None
        Rows of zero weight are never drawn.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of int
        Sorted row indices. They leave a row of each class for training, so they may be empty.
    """
    is_positive = np.asarray(is_positive, dtype=bool)
    rows, weights = _counting_rows(target, is_positive, sample_weight)
    noun = target.traits.rows
    classes = is_positive[rows]
    n_spared = 2 if target.traits.side is None else 1
    size = _holdout_size(target, len(rows), weights)
    if target.confidence is not None and size > len(rows) - n_spared:
        raise ValueError(
            f"{target} needs at least {size:,} held-out {noun}, besides those for training, but "
            f"there are {len(rows):,} in all. Add data, loosen the target, or lower confidence."
        )
    if size > 0.75 * len(rows):
        warn(
            f"{target} holds out {size:,} of the {len(rows):,} {noun}, which leaves only "
            f"{len(rows) - size:,} for training. Add data, loosen the target, or lower confidence."
        )

    drawn = rng.choice(len(rows), size, replace=False)
    for side in (False, True):
        taken = np.flatnonzero(classes[drawn] == side)
        if 0 < len(taken) == np.count_nonzero(classes == side):
            # A plain sample took a whole class: swap one of its rows for one of the other's.
            left = np.setdiff1d(np.arange(len(rows)), drawn)
            if len(left) > 1:
                drawn[taken[0]] = rng.choice(left)
            else:
                drawn = np.delete(drawn, taken[0])
    return np.sort(rows[drawn])


def _shortage(target: Target, n_rows: int, weights: NDArray[np.float64] | None) -> str:
    return (
        f"{target} needs at least {_rows_needed(target, weights):,} held-out {target.traits.rows}"
        f"{'' if weights is None else ' with such unequal weights'}, but there are {n_rows:,}."
    )


def check_holdout(
    target: Target, is_positive: ArrayLike, sample_weight: ArrayLike | None = None
) -> tuple[NDArray[np.intp], NDArray[np.float64] | None]:
    """Raise what `find_threshold` would on these rows, before their scores are known.

    Returns the rows that set the threshold, and their weights unless these are all equal.
    """
    rows, weights = _counting_rows(target, np.asarray(is_positive, dtype=bool), sample_weight)
    if len(rows) == 0:
        raise ValueError(f"{_shortage(target, 0, None)} Add rows of that class.")
    if target.confidence is not None and _allowed_errors(target, len(rows)) < 0:
        raise ValueError(
            f"{_shortage(target, len(rows), None)} Add data, loosen the target, or lower "
            "confidence."
        )
    return rows, weights


def find_threshold(
    target: Target,
    scores: ArrayLike,
    is_positive: ArrayLike,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the threshold that meets a target on new rows like the given ones.

    Parameters
    ----------
    target : Target
    scores : array-like of shape (n_rows,)
        Scores of rows that had no other use. Higher is more positive.
    is_positive : array-like of bool, of shape (n_rows,)
        Rows of the class that the target does not concern are ignored.
    sample_weight : array-like of shape (n_rows,), optional
        The target then limits a share of the weight. The weights' scale does not matter: the
        rule leaves room for one more error that is as heavy as the heaviest row.

    Returns
    -------
    float
        A row is flagged if and only if its score is above this.

    Warns
    -----
    UserWarning
        If the rows are too few (with a confidence, that is a ValueError), or if probabilities
        of exactly 0 or 1 push the threshold beyond every possible score.
    """
    rows, weights = check_holdout(target, is_positive, sample_weight)
    values = np.asarray(scores)[rows].astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError(
            "The held-out scores contain NaN or infinity, so no threshold can be set. Check the "
            "input and the model that gave them."
        )
    sign = -1.0 if target.traits.is_floor else 1.0
    # Probabilities end at 0 and 1; a threshold beyond either would treat all rows alike.
    ceiling = max(sign, 0.0) if values.min() >= 0 and values.max() <= 1 else None
    order = np.argsort(-sign * values)
    worst_first = sign * values[order]

    if weights is None:
        n_errors = _allowed_errors(target, len(rows))
    else:
        budget = target.error * (weights.sum() + weights.max()) * _SLACK - weights.max()
        spent = np.cumsum(weights[order][:-1])
        n_errors = -1 if budget < 0 else int(np.count_nonzero(spent <= budget))
    if n_errors < 0 and target.error > 0:
        risk = 1 / (len(rows) + 1) if weights is None else 1 / (weights.sum() / weights.max() + 1)
        reached = f"as low as {1 - risk:.3g}" if sign < 0 else f"as high as {risk:.3g}"
        warn(
            f"{_shortage(target, len(rows), weights)} The threshold lies beyond all of them, yet "
            f"on new data expect {target.kind} {reached}. Loosen the target, or add data: twice "
            "that number, where fit itself chooses the rows to hold out."
        )
    n_errors = max(n_errors, 0)
    if ceiling is not None and worst_first[n_errors] == ceiling:
        warn(
            f"To meet {target}, the threshold lies beyond a score of exactly {abs(ceiling):g}. If "
            f"the scores are probabilities, {'every' if sign < 0 else 'no'} row will be flagged. "
            "Use a model with finer scores, or loosen the target."
        )
    return sign * _just_above(worst_first, n_errors, ceiling)


def _just_above(descending: NDArray[np.float64], index: int, ceiling: float | None) -> float:
    """Return a value above descending[index], clear of rounding but short of the next score."""
    cut = descending[index]
    step = _CLEARANCE * (max(abs(cut), np.median(np.abs(descending))) or 1.0)
    higher = descending[descending > cut]
    if len(higher):
        step = min(step, (higher[-1] - cut) / 2)
    elif ceiling is not None and cut < ceiling:
        step = min(step, (ceiling - cut) / 2)
    elif cut > descending[-1]:
        # Scores far from zero may span less than the clearance.
        step = min(step, (cut - descending[-1]) / 100)
    return float(max(cut + step, np.nextafter(cut, np.inf)))
