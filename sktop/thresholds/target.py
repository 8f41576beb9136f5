"""A target, such as an FPR of 1%, and the number of calibration rows that it needs."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtr

from sktop.typing import Floats, Mask

# Keeps a product such as 0.29 * 100 from falling on the wrong side of a whole number.
SLACK = 1 + 1e-10
# The share of the rows that is held out for calibration, unless the target needs more.
USUAL_SHARE = 0.15
# With this many errors the rate reached varies by 5% of itself, and more rows are better spent
# on training.
_AMPLE_ERRORS = 400
# With a confidence, the bare minimum of rows delivers a third of the allowed rate, and this
# multiple of it nearly 60%.
_CONFIDENT_MULTIPLE = 4


class Traits(NamedTuple):
    """What tells one kind of target from another."""

    allowed: str  # the interval in which its rate lies
    is_floor: bool  # whether the rate must be at least the target, and not at most
    side: bool | None  # whether the calibration rows are positive; None for all rows
    rows: str  # what messages call them
    measured: str  # the rate's name in a report
    is_precision: bool = False  # whether the rate is a share of the flagged rows


_TRAITS = {
    "fpr": Traits("[0, 1)", False, False, "negative rows", "fpr"),
    "tpr": Traits("(0, 1]", True, True, "positive rows", "tpr"),
    "top_fraction": Traits("(0, 1)", False, None, "rows", "alert_rate"),
    "precision": Traits("(0, 1)", True, None, "rows", "precision", is_precision=True),
    "coverage": Traits("(0, 1)", True, None, "rows", "coverage"),
}


def check_rate(value: object, name: str, interval: str = "[0, 1]") -> float:
    """Return a number in the unit interval as a float. Round brackets exclude an end."""
    if isinstance(value, Real) and not isinstance(value, bool):
        # float32 holds 0.01 as 0.0099999998, but prints it as the decimal that was meant.
        rate = float(str(value)) if isinstance(value, np.floating) else float(value)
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
    kind : {"fpr", "tpr", "top_fraction", "precision", "coverage"}
        The rate that is fixed.
    rate : float
        Its limit: a ceiling for "fpr" and "top_fraction", a floor otherwise.
    confidence : float, optional
        The probability with which the limit holds. With None it holds on average.
    """

    __module__ = "sktop.thresholds"  # the name in saved reports

    kind: str
    rate: float
    confidence: float | None = None

    def __post_init__(self) -> None:
        if self.kind not in _TRAITS:
            raise ValueError(f"kind must be one of {list(_TRAITS)}, got {self.kind!r}.")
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
        precision: float | None = None,
        confidence: float | None = None,
        default: "Target | None" = None,
    ) -> "Target":
        """Return the target of an estimator's parameters.

        With no rate given, it is that of `default`, or else an FPR of 1%.
        """
        rates = {"fpr": fpr, "tpr": tpr, "top_fraction": top_fraction, "precision": precision}
        given = [(kind, rate) for kind, rate in rates.items() if rate is not None]
        if len(given) > 1:
            found = " and ".join(f"{kind}={rate!r}" for kind, rate in given)
            raise ValueError(
                f"Set at most one of fpr, tpr, top_fraction and precision, got {found}. One "
                "threshold can fix only one rate; set the others to None."
            )
        default = default or cls("fpr", 0.01)
        kind, rate = given[0] if given else (default.kind, default.rate)
        return cls(kind, rate, confidence)

    @property
    def traits(self) -> Traits:
        """Which rows the target is about, and on which side it limits their rate."""
        return _TRAITS[self.kind]

    def counts(self, is_positive: Mask) -> Mask:
        """Return which rows the rate is measured on. Only these can calibrate it."""
        side = self.traits.side
        return np.ones_like(is_positive) if side is None else is_positive == side

    def can_err(self, is_positive: Mask) -> Mask:
        """Return which rows can count against the target."""
        return ~is_positive if self.traits.is_precision else self.counts(is_positive)

    @property
    def direction(self) -> int:
        """1 if a higher threshold makes fewer errors, and -1 if a lower one does."""
        return -1 if self.traits.is_floor and not self.traits.is_precision else 1

    @property
    def error(self) -> float:
        """The share α of errors that is allowed: the rate itself, or one minus a floor."""
        return 1 - self.rate if self.traits.is_floor else self.rate

    @property
    def min_rows(self) -> int:
        """The fewest equally weighted rows from which the target can be met."""
        return 1 if self.error == 0 else rows_for_errors(self, 0)

    def __str__(self) -> str:
        text = f"{self.kind}={self.rate:g}"
        return text if self.confidence is None else f"{text} with confidence={self.confidence:g}"


def allowed_errors(target: Target, n_rows: int) -> int:
    """Return the most errors that a threshold may leave among n_rows; -1 if they are too few."""
    if target.confidence is None:
        return min(math.floor(target.error * (n_rows + 1) * SLACK), n_rows) - 1
    risk = 1 - target.confidence
    return bisect_right(range(n_rows), risk, key=lambda j: bdtr(j, n_rows, target.error)) - 1


def rows_for_errors(target: Target, n_errors: int) -> int:
    """Return the fewest rows among which a threshold may leave n_errors."""
    if target.confidence is None:
        return max(math.ceil((n_errors + 1) / (target.error * SLACK)) - 1, 1)
    enough = n_errors + 1
    while allowed_errors(target, enough) < n_errors:
        enough *= 2
    return bisect_left(range(enough), n_errors, key=lambda n: allowed_errors(target, n))


def counted_rows(
    target: Target, is_positive: Mask, sample_weight: ArrayLike | None
) -> tuple[NDArray[np.intp], Floats | None]:
    """Return the rows that the rate is measured on, and their weights unless all are equal."""
    counts = target.counts(is_positive)
    if sample_weight is None:
        return np.flatnonzero(counts), None
    weights = np.asarray(sample_weight, dtype=np.float64)
    rows = np.flatnonzero(counts & (weights > 0))
    weights = weights[rows]
    if len(rows) == 0 or weights.max() <= weights.min() * SLACK:
        return rows, None
    return rows, weights


def refuse_weights(target: Target, weights: Floats | None) -> None:
    """Raise if a confidence rests on unequal weights of the calibration rows."""
    if target.confidence is not None and weights is not None:
        raise ValueError(
            f"confidence needs equal sample weights among the {target.traits.rows}, which set the "
            f"threshold, but theirs range from {weights.min():g} to {weights.max():g}. Give them "
            "one weight (zero drops a row), or set confidence=None."
        )


def rows_needed(target: Target, weights: Floats | None) -> int:
    """Return the fewest rows with such weights from which the target can be met."""
    if weights is None or target.error == 0:
        return target.min_rows
    return math.ceil((1 / target.error - 1) * weights.max() / weights.mean())


def calibration_size(target: Target, n_rows: int, weights: Floats | None = None) -> int:
    """Return how many of the rows that the rate is measured on are held out for calibration.

    That is about 15%: fewer once the target allows 400 errors among them, and up to half if it
    needs more. With a confidence it is four times the minimum where half of the rows allow that,
    and never under the minimum.
    """
    usual, half = math.ceil(USUAL_SHARE * n_rows), n_rows // 2
    if target.error == 0:
        return min(usual, half)
    needed = rows_needed(target, weights)
    if needed > half:
        return half if target.confidence is None else needed
    ample = math.ceil(_AMPLE_ERRORS / target.error * needed / target.min_rows)
    # The drawn rows may weigh less than the average.
    floor = needed * (_CONFIDENT_MULTIPLE if target.confidence else 1 if weights is None else 2)
    wanted = min(max(min(usual, ample), floor), half)
    if weights is not None:
        return wanted
    # Between two sizes at which one more error is allowed, extra rows only waste rate.
    n_errors = allowed_errors(target, wanted)
    below, above = rows_for_errors(target, n_errors), rows_for_errors(target, n_errors + 1)
    return above if above <= half and above - wanted < wanted - below else below
