"""What a classifier does at the threshold that it really uses."""

import math
import re
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from scipy.special import betaincinv

from sktop.metrics.report_text import as_html, as_text
from sktop.thresholds import Target

TN, FP, FN, TP = range(4)
# The cells above each rate's fraction bar, and those below it.
RATES = {
    "tpr": ([TP], [TP, FN]),
    "fpr": ([FP], [FP, TN]),
    "precision": ([TP], [TP, FP]),
    "alert_rate": ([TP, FP], [TN, FP, FN, TP]),
}


@dataclass(frozen=True, repr=False)
class OperatingPointReport:
    """Rates at one threshold, with their intervals and counts.

    It comes from `operating_point_report`, `choose_threshold` or an estimator's
    ``operating_point_``, and shows as a table when printed or in a notebook. A rate that the rows
    cannot give is NaN. The intervals are Clopper and Pearson's; with unequal weights or groups
    they are approximate, and use the effective number of rows.

    Attributes
    ----------
    pos_label : label
        The positive class.
    threshold : float or None
        Rows whose ``score_samples`` is above it are flagged. None for a foreign classifier.
    target : object or None
        What the threshold was set for: its ``kind``, ``rate`` and ``confidence``.
    counts : tuple of four int
        True negatives, false positives, false negatives and true positives.
    weights, squared_weights : tuple of four float
        The sums of the row weights, and of their squares, in the same order.
    confidence_level : float
        The level of the two-sided intervals.
    source : {"held_out", "out_of_fold", "new"}
        Whether the rows set the threshold, did so by cross-fitting, or had no part in it.
    from_validation : {"tpr", "fpr"} or None
        The rate of the class that was not held out, if validation rows gave it. Those steered
        training, so it is a little too good. Both classes are then weighted to the data's balance.
    labelled : bool
        If False, only the alert rate is measured, and `counts` has all rows as negatives.
    alert_rate_at_fit : float or None
        The alert rate of the model's ``operating_point_``, beside that of new rows.
    effective_rows : dict or None
        With groups, how many independent rows each rate rests on.
    segments : dict or None
        A report for each value of the segment column; None stands for missing values.
    """

    pos_label: Any
    threshold: float | None
    target: Target | None
    counts: tuple[int, ...]
    weights: tuple[float, ...]
    squared_weights: tuple[float, ...]
    confidence_level: float = 0.95
    source: str = "held_out"
    from_validation: str | None = None
    labelled: bool = True
    alert_rate_at_fit: float | None = None
    effective_rows: dict[str, float] | None = field(default=None, hash=False)
    segments: dict[Any, "OperatingPointReport"] | None = field(default=None, hash=False)

    @property
    def tpr(self) -> float:
        """The share of positives that are flagged."""
        return self._rate("tpr")

    @property
    def fpr(self) -> float:
        """The share of negatives that are flagged."""
        return self._rate("fpr")

    @property
    def precision(self) -> float:
        """The share of flagged rows that are positive."""
        return self._rate("precision")

    @property
    def alert_rate(self) -> float:
        """The share of all rows that are flagged."""
        return self._rate("alert_rate")

    @property
    def n_positives(self) -> int:
        """The number of positive rows."""
        return self.counts[TP] + self.counts[FN]

    @property
    def n_negatives(self) -> int:
        """The number of negative rows."""
        return self.counts[FP] + self.counts[TN] if self.labelled else 0

    @property
    def n_alerts(self) -> int:
        """The number of flagged rows."""
        return self.counts[TP] + self.counts[FP]

    @property
    def target_is_broken(self) -> bool | None:
        """Whether the whole interval is beyond the target. None if that rate is not measured."""
        if self.target is None or math.isnan(self._rate(self.target.traits.measured)):
            return None
        low, high = self.interval(self.target.traits.measured)
        return high < self.target.rate if self.target.traits.is_floor else low > self.target.rate

    def interval(self, rate: str) -> tuple[float, float]:
        """Return the confidence interval of a rate.

        Parameters
        ----------
        rate : {"tpr", "fpr", "precision", "alert_rate"}
            The rate's name.

        Returns
        -------
        low, high : float
        """
        if rate not in RATES:
            raise ValueError(f"rate must be one of {list(RATES)}, got {rate!r}.")
        value, among = self._rate(rate), RATES[rate][1]
        if math.isnan(value):
            return math.nan, math.nan
        n_rows = _total(self.weights, among) ** 2 / _total(self.squared_weights, among)
        n_rows = (self.effective_rows or {}).get(rate, n_rows)
        hits, misses = value * n_rows, (1 - value) * n_rows
        tail = (1 - self.confidence_level) / 2
        low = betaincinv(hits, misses + 1, tail) if hits > 0 else 0
        high = betaincinv(hits + 1, misses, 1 - tail) if misses > 0 else 1
        return float(low), float(high)

    def to_metrics(self, prefix: str = "") -> dict[str, float]:
        """Return a flat dict of floats, such as ``mlflow.log_metrics`` takes.

        Each measured rate is there under its name, and its interval under that with ``_low`` and
        ``_high``. A segment's keys start with its value and a slash.

        Parameters
        ----------
        prefix : str, default=""
            Goes before every key.

        Returns
        -------
        dict of str to float
        """
        flat = {"threshold": self.threshold, "alert_rate_at_fit": self.alert_rate_at_fit}
        for rate in RATES:
            low, high = self.interval(rate)
            flat |= {rate: self._rate(rate), f"{rate}_low": low, f"{rate}_high": high}
        found = {prefix + k: float(x) for k, x in flat.items() if x is not None and x == x}
        taken = set()
        for value, report in (self.segments or {}).items():
            name = re.sub(r"[^\w -]", "_", str(value))
            while name in taken:
                name += "_"
            taken.add(name)
            found |= report.to_metrics(f"{prefix}{name}/")
        return found

    def to_dict(self) -> dict[str, Any]:
        """Return the report as plain Python values, from which `from_dict` restores it."""
        state = {x.name: getattr(self, x.name) for x in fields(self)}
        segments = self.segments and [[k, x.to_dict()] for k, x in self.segments.items()]
        state |= {"target": self.target and asdict(self.target), "segments": segments}
        return {key: list(x) if isinstance(x, tuple) else x for key, x in state.items()}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "OperatingPointReport":
        """Return the report that `to_dict` gave."""
        given: dict[str, Any] = {
            k: tuple(x) if isinstance(x, list) else x for k, x in state.items()
        }
        if given.get("segments") is not None:
            given["segments"] = {key: cls.from_dict(x) for key, x in given["segments"]}
        return cls(**{**given, "target": state["target"] and Target(**state["target"])})

    def _rate(self, rate: str) -> float:
        cells, among = RATES[rate]
        # Rows of one class say nothing of these two, unless they were drawn without regard to it.
        plain_sample = not self.labelled or (self.target and self.target.traits.side is None)
        mixes_classes = rate == "precision" or (rate == "alert_rate" and not plain_sample)
        if mixes_classes and not (self.n_positives and self.n_negatives):
            return math.nan
        total = _total(self.weights, among) if self.labelled or rate == "alert_rate" else 0
        return _total(self.weights, cells) / total if total else math.nan

    def _fraction(self, rate: str) -> tuple[float, float]:
        """Return the rows above a rate's fraction bar, and those below it."""
        cells, among = RATES[rate]
        return _total(self.counts, cells), _total(self.counts, among)

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)


def _total(values: tuple[float, ...], cells: list[int]) -> float:
    return sum(values[cell] for cell in cells)
