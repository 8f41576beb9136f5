"""The two reports: of a classifier at its threshold, and of prediction sets."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar

import numpy as np

from sktop.data.checks import check_choice
from sktop.metrics.bootstrap import Interval
from sktop.metrics.confusion import (
    ALL,
    BINARY_CELLS,
    BINARY_RATES,
    FLAGGED,
    GAINED,
    LOST,
    NEGATIVE,
    POSITIVE,
    SET_RATES,
    UNLABELLED,
    Confusion,
    rate_key,
)
from sktop.metrics.printing import Page, operating_point_page, prediction_set_page
from sktop.thresholds import Target
from sktop.typing import Label, Mask, State

_KINDS_OF_ROW = {"positives": POSITIVE, "negatives": NEGATIVE, "unlabelled": UNLABELLED}


class _Report:
    """What both kinds of report share: intervals, the verdict and the exports."""

    _RATES: ClassVar[tuple[str, ...]]
    target: Target | None
    confidence_level: float
    labelled: bool
    segments: Mapping[Label, "_Report"] | None

    @property
    def _confusion(self) -> Confusion:
        raise NotImplementedError

    def _page(self) -> Page:
        raise NotImplementedError

    def _rate(self, rate: str) -> float:
        name = rate_key(rate)
        return self._confusion.rate(name) if self.labelled or name == "alert_rate" else math.nan

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self._confusion.rows(ALL)

    @property
    def n_unlabelled(self) -> int:
        """The number of rows whose label is missing."""
        return self._confusion.rows(UNLABELLED)

    @property
    def target_is_broken(self) -> bool | None:
        """Whether the whole interval is beyond the target. None if that rate is not measured.

        It is valid for one look. To check a growing log again and again, use `monitor_rate`.
        """
        if self.target is None:
            return None
        rate = next(x for x in self._RATES if rate_key(x) == self.target.traits.measured)
        low, high = self.interval(rate)
        if math.isnan(low):
            return None
        return high < self.target.rate if self.target.traits.is_floor else low > self.target.rate

    def interval(self, rate: str) -> tuple[float, float]:
        """Return the low and the high end of the confidence interval of a rate, given its name."""
        if math.isnan(self._rate(check_choice("rate", rate, self._RATES))):
            return math.nan, math.nan
        return self._confusion.interval(rate_key(rate), self.confidence_level)

    def to_metrics(self, prefix: str = "") -> dict[str, float]:
        """Return a flat dict of floats, such as ``mlflow.log_metrics`` takes.

        Each measured rate is there under its name, and its interval under that with ``_low`` and
        ``_high``. Every key starts with `prefix`, and a segment's then with its value and a slash.
        """
        found = {prefix + key: x for key, x in self._figures().items() if not math.isnan(x)}
        taken = set()
        for value, report in (self.segments or {}).items():
            name = re.sub(r"[^\w -]", "_", str(value))
            while name in taken:
                name += "_"
            taken.add(name)
            found |= report.to_metrics(f"{prefix}{name}/")
        return found

    def to_frame(self) -> Any:
        """Return a pandas frame of the rates, intervals and counts.

        Its first row, "(all)", is the whole report, and each segment has a row after it.
        """
        import pandas as pd  # type: ignore[import-untyped, unused-ignore]

        reports = [("(all)", self), *(self.segments or {}).items()]
        names = ["(missing)" if value is None else value for value, _ in reports]
        rows = [report._figures() | report._row_counts() for _, report in reports]
        return pd.DataFrame(rows, pd.Index(names, dtype=object, name="segment"))

    def _figures(self) -> dict[str, float]:
        figures: dict[str, float] = {}
        for rate in self._RATES:
            figures |= _with_ends(rate, self._rate(rate), *self.interval(rate))
        return figures

    def _row_counts(self) -> dict[str, int]:
        return {"n_rows": self.n_rows, "n_unlabelled": self.n_unlabelled}

    def __repr__(self) -> str:
        return self._page().as_text()

    def _repr_html_(self) -> str:
        return self._page().as_html()


@dataclass(frozen=True, repr=False)
class OperatingPointReport(_Report):
    """Rates at one threshold, with their intervals and counts.

    It comes from `operating_point_report`, `decision_report`, `choose_threshold` or an estimator's
    ``operating_point_``, and shows as a table when printed or in a notebook. A rate that the rows
    cannot give is NaN. The intervals are Clopper and Pearson's; with unequal weights, groups or
    missing labels they are approximate.

    Attributes
    ----------
    pos_label : label
        The positive class.
    threshold : float or None
        Rows whose ``score_samples`` is above it are flagged. None if it is not known.
    target : object or None
        What the threshold was set for: its ``kind``, ``rate`` and ``confidence``.
    counts : tuple of four int
        True negatives, false positives, false negatives and true positives, of the labelled rows.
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
    alert_rate_at_fit, alert_interval_at_fit : float and (float, float), or None
        The alert rate of the model's ``operating_point_``, and its interval.
    effective_rows : dict or None
        With groups, how many independent rows each rate rests on.
    segments : dict or None
        A report for each value of the segment column; None stands for missing values.
    baseline : OperatingPointReport or None
        The report of the decisions with which `difference` compares.
    cells : tuple or None
        With missing labels or a baseline, the finer sums from which the rates are computed.
    n_volunteered : int
        The labels that were left out because they include volunteered ones. They count as missing.
    weighted : bool
        Whether the user gave row weights.
    """

    _RATES: ClassVar = BINARY_RATES

    pos_label: Label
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
    segments: dict[Label, "OperatingPointReport"] | None = field(default=None, hash=False)
    alert_interval_at_fit: tuple[float, float] | None = None
    baseline: "OperatingPointReport | None" = None
    cells: tuple[float, ...] | None = None
    n_volunteered: int = 0
    weighted: bool = False

    @property
    def tpr(self) -> float:
        """The share of positives that are flagged."""
        return self._rate("tpr")

    @property
    def fpr(self) -> float:
        """The share of negatives that are flagged."""
        return self._rate("fpr")

    @property
    def specificity(self) -> float:
        """The share of negatives that are not flagged: one minus the FPR."""
        return self._rate("specificity")

    @property
    def npv(self) -> float:
        """The negative predictive value: the share of rows without an alert that are negative."""
        return self._rate("npv")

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
        """The number of rows that are labelled positive."""
        return self._confusion.rows(POSITIVE)

    @property
    def n_negatives(self) -> int:
        """The number of rows that are labelled negative."""
        return self._confusion.rows(NEGATIVE)

    @property
    def n_alerts(self) -> int:
        """The number of flagged rows."""
        return self._confusion.rows(FLAGGED)

    @property
    def alert_rate_has_moved(self) -> bool | None:
        """Whether the alert rate is clearly under half, or over twice, that at fit.

        It needs no labels. None if either rate is unknown. Weights may or may not restore the
        population of the fit, so the rate must have moved both with and without them.
        """
        if self.alert_rate_at_fit is None or math.isnan(self.alert_rate):
            return None
        counts = self._confusion.counts
        unweighted = Confusion(counts, counts, counts).interval("alert_rate", self.confidence_level)
        # The rate at fit may rest on a few alerts, so the two intervals must also be apart.
        at_fit = self.alert_rate_at_fit
        fit_low, fit_high = self.alert_interval_at_fit or (at_fit, at_fit)
        return all(
            high < min(at_fit / 2, fit_low) or low > max(2 * at_fit, fit_high)
            for low, high in (self.interval("alert_rate"), unweighted)
        )

    @property
    def gained(self) -> dict[str, int] | None:
        """The "positives", "negatives" and "unlabelled" rows that the baseline does not flag."""
        return self._by_label(GAINED)

    @property
    def lost(self) -> dict[str, int] | None:
        """The "positives", "negatives" and "unlabelled" rows that only the baseline flags."""
        return self._by_label(LOST)

    def difference(self, rate: str) -> Interval:
        """Return a rate minus the baseline's, as the named tuple (estimate, low, high).

        The interval is paired, so it is narrower than the two rates' own intervals suggest.
        """
        if self.baseline is None:
            raise ValueError("This report has no baseline. Pass one to decision_report.")
        if math.isnan(self._rate(check_choice("rate", rate, self._RATES))):
            return Interval(math.nan, math.nan, math.nan)
        return Interval(*self._confusion.difference(rate, self.confidence_level))

    def to_dict(self) -> State:
        """Return the report as plain Python values, from which `from_dict` restores it."""
        state = {x.name: getattr(self, x.name) for x in fields(self)}
        state["target"] = self.target and asdict(self.target)
        state["baseline"] = self.baseline and self.baseline.to_dict()
        state["segments"] = self.segments and [[k, x.to_dict()] for k, x in self.segments.items()]
        return {key: list(x) if isinstance(x, tuple) else x for key, x in state.items()}

    @classmethod
    def from_dict(cls, state: State) -> "OperatingPointReport":
        """Return the report that `to_dict` gave."""
        given: State = {key: tuple(x) if isinstance(x, list) else x for key, x in state.items()}
        if given.get("segments") is not None:
            given["segments"] = {key: cls.from_dict(x) for key, x in given["segments"]}
        if given.get("baseline") is not None:
            given["baseline"] = cls.from_dict(given["baseline"])
        return cls(**{**given, "target": state["target"] and Target(**state["target"])})

    @property
    def _confusion(self) -> Confusion:
        if self.cells is None:
            sums = np.zeros((3, len(ALL)))
            sums[:, BINARY_CELLS] = self.counts, self.weights, self.squared_weights
            if not self.labelled:
                sums[:, UNLABELLED], sums[:, NEGATIVE] = sums[:, NEGATIVE], 0
        else:
            sums = np.reshape(self.cells, (3, -1))
        return Confusion(sums[0], sums[1], sums[2], self.effective_rows)

    def _rate(self, rate: str) -> float:
        # Calibration rows that were drawn from one class say nothing of the rates that mix both.
        if self.source != "new" and self.labelled and not (self.n_positives and self.n_negatives):
            is_plain_sample = self.target is not None and self.target.traits.side is None
            if rate in ("precision", "npv") or (rate == "alert_rate" and not is_plain_sample):
                return math.nan
        return super()._rate(rate)

    def _by_label(self, cells: Mask) -> dict[str, int] | None:
        if self.baseline is None:
            return None
        return {kind: self._confusion.rows(cells & mask) for kind, mask in _KINDS_OF_ROW.items()}

    def _figures(self) -> dict[str, float]:
        known = {"threshold": self.threshold, "alert_rate_at_fit": self.alert_rate_at_fit}
        figures = {key: x for key, x in known.items() if x is not None} | super()._figures()
        for rate in self._RATES if self.baseline else ():
            figures |= _with_ends(f"{rate}_difference", *self.difference(rate))
        return figures

    def _row_counts(self) -> dict[str, int]:
        counts = {x: getattr(self, x) for x in ("n_positives", "n_negatives", "n_alerts")}
        for change, by_label in [("gained", self.gained), ("lost", self.lost)]:
            counts |= {f"{kind}_{change}": n for kind, n in (by_label or {}).items()}
        return super()._row_counts() | counts

    def _page(self) -> Page:
        return operating_point_page(self, self._confusion)


@dataclass(frozen=True, repr=False, eq=False)
class PredictionSetReport(_Report):
    """How often prediction sets hold the true class, and how large they are, with intervals.

    It comes from `operating_point_report`. An empty set means "ask a person": that row is neither
    answered nor covered.

    Attributes
    ----------
    target : object or None
        The coverage or the precision that the model was fitted for.
    confidence_level : float
        The level of the two-sided intervals.
    labelled : bool
        If False, only `answered` and `set_size` are measured.
    segments : dict or None
        A report for each value of the segment column; None stands for missing values.
    """

    _RATES: ClassVar = SET_RATES

    _sums: Confusion
    _size: Interval
    target: Target | None = None
    confidence_level: float = 0.95
    labelled: bool = True
    segments: dict[Label, "PredictionSetReport"] | None = None

    @property
    def coverage(self) -> float:
        """The share of all rows whose set holds their class."""
        return self._rate("coverage")

    @property
    def answered(self) -> float:
        """The share of rows whose set is not empty."""
        return self._rate("answered")

    @property
    def accuracy(self) -> float:
        """The share of answered rows whose set holds their class."""
        return self._rate("accuracy")

    @property
    def set_size(self) -> float:
        """The mean number of classes in a set, over all rows."""
        return self._size.estimate

    def interval(self, rate: str) -> tuple[float, float]:
        """Return the interval of "coverage", "answered", "accuracy" or "set_size"."""
        check_choice("rate", rate, [*self._RATES, "set_size"])
        return self._size[1:] if rate == "set_size" else super().interval(rate)

    @property
    def _confusion(self) -> Confusion:
        return self._sums

    def _figures(self) -> dict[str, float]:
        return super()._figures() | _with_ends("set_size", *self._size)

    def _row_counts(self) -> dict[str, int]:
        return super()._row_counts() | {"n_answered": self._sums.rows(FLAGGED)}

    def _page(self) -> Page:
        return prediction_set_page(self, self._sums)


def _with_ends(name: str, value: float, low: float, high: float) -> dict[str, float]:
    return {name: value, f"{name}_low": low, f"{name}_high": high}
