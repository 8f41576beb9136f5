"""Reports of what a classifier does at the threshold that it really uses, and how they print."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from html import escape
from typing import Any, ClassVar

import numpy as np

from sktop.data.checks import check_choice
from sktop.metrics.confusion import (
    ALL,
    BINARY_CELLS,
    FLAGGED,
    GAINED,
    LOST,
    NEGATIVE,
    POSITIVE,
    UNLABELLED,
    Confusion,
)
from sktop.metrics.intervals import Interval
from sktop.thresholds import Target

Table = list[tuple[str, ...]]

_MAX_PRINTED_SEGMENTS = 30
_KINDS_OF_ROW = {"positives": POSITIVE, "negatives": NEGATIVE, "unlabelled": UNLABELLED}


class _Report:
    """What both kinds of report share: intervals, the verdict, exports and printing."""

    # Each rate's name in a `Confusion`, its title, and what it is a share of.
    _RATES: ClassVar[dict[str, tuple[str, str, str]]]
    # What the rows with a positive decision, and the others, are called.
    _SIDES: ClassVar[tuple[str, str]]
    target: Target | None
    confidence_level: float
    labelled: bool
    segments: Mapping[Any, Any] | None

    @property
    def _confusion(self) -> Confusion:
        raise NotImplementedError

    def _title(self) -> str:
        raise NotImplementedError

    def _rate(self, rate: str) -> float:
        name = self._RATES[rate][0]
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
        rate = next(k for k, x in self._RATES.items() if x[0] == self.target.traits.measured)
        low, high = self.interval(rate)
        if math.isnan(low):
            return None
        return high < self.target.rate if self.target.traits.is_floor else low > self.target.rate

    def interval(self, rate: str) -> tuple[float, float]:
        """Return the low and the high end of the confidence interval of a rate, given its name."""
        if math.isnan(self._rate(check_choice("rate", rate, self._RATES))):
            return math.nan, math.nan
        return self._confusion.interval(self._RATES[rate][0], self.confidence_level)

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

    def _is_weighted(self, rate: str) -> bool:
        hits, n_rows = self._confusion.fraction(self._RATES[rate][0])
        return not (math.isnan(self._rate(rate)) or math.isclose(self._rate(rate), hits / n_rows))

    def _count_text(self, rate: str) -> str:
        name, _, noun = self._RATES[rate]
        hits, n_rows = self._confusion.fraction(name)
        if self.n_unlabelled and name != "alert_rate":
            if name in ("fpr", "coverage"):  # their denominators hold unlabelled rows too
                return f"{hits:,} among the labelled {self._SIDES[0]}"
            noun = f"labelled {noun}"
        return f"{hits:,} of {n_rows:,} {noun}" + ", unweighted" * self._is_weighted(rate)

    def _rate_table(self) -> Table:
        table: Table = [("", "value", f"{100 * self.confidence_level:g}% interval", "count")]
        for rate, (_, title, _) in self._RATES.items():
            if not math.isnan(value := self._rate(rate)):
                title += ", weighted" * self._is_weighted(rate)
                interval = " to ".join(map(_percent, self.interval(rate)))
                table.append((title, _percent(value), interval, self._count_text(rate)))
            elif self.labelled:
                table.append((title, "not measured", "", ""))
        return table

    def _segment_cells(self) -> dict[str, str]:
        """Return what the table of segments shows of this report, by the title of the column."""
        return {title: _percent(self._rate(rate)) for rate, (_, title, _) in self._RATES.items()}

    def _remarks(self) -> list[str]:
        return ["target broken"] if self.target_is_broken else []

    def _tables(self) -> list[Table]:
        if not self.segments:
            return [self._rate_table()]
        by_size = sorted(self.segments.items(), key=lambda item: -item[1].n_rows)
        largest = dict(by_size[:_MAX_PRINTED_SEGMENTS])
        table: Table = [("segment", "rows", *self._segment_cells(), "")]
        for value, report in self.segments.items():
            if value in largest:
                name = "(missing)" if value is None else str(value)
                cells = report._segment_cells().values()
                table.append((name, f"{report.n_rows:,}", *cells, ", ".join(report._remarks())))
        filled = [column for column in zip(*table, strict=True) if any(column[1:])]
        return [self._rate_table(), list(zip(*filled, strict=True))]

    def _notes(self) -> list[str]:
        notes, (flagged, others) = [], self._SIDES
        if (n_segments := len(self.segments or {})) > _MAX_PRINTED_SEGMENTS:
            notes.append(f"These are the largest of {n_segments:,} segments; to_frame() has all.")
        if self.labelled and self.n_unlabelled:
            notes.append(
                f"{self.n_unlabelled:,} of {self.n_rows:,} rows have no label. The labelled rows "
                f"stand for them, which assumes\nthat labels are missing at random among the "
                f"{flagged}, and among the {others}."
            )
        elif any(map(self._is_weighted, self._RATES)):
            notes.append("Rates are weighted; counts are rows.")
        if self._confusion.effective_rows is not None:
            notes.append("The intervals allow for the groups.")
        return notes

    def _verdict(self) -> list[str]:
        if self.target_is_broken is None:
            return []
        return [
            "The target is clearly broken: the whole interval is beyond it."
            if self.target_is_broken
            else "The target is not clearly broken on these rows.",
            "This verdict is for one look. Repeated looks raise false alarms: use monitor_rate.",
        ]

    def __repr__(self) -> str:
        tables = "\n\n".join(map(_as_text, self._tables()))
        return "\n".join([self._title(), tables, *self._notes(), *self._verdict()])

    def _repr_html_(self) -> str:
        tables = "".join(map(_as_html, self._tables()))
        notes = "".join(f"<p>{escape(note)}</p>" for note in self._notes() + self._verdict())
        return f"<div><p><strong>{escape(self._title())}</strong></p>{tables}{notes}</div>"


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
    """

    _RATES: ClassVar = {
        "tpr": ("tpr", "TPR (recall)", "positives"),
        "fpr": ("fpr", "FPR", "negatives"),
        "precision": ("precision", "Precision", "alerts"),
        "alert_rate": ("alert_rate", "Alert rate", "rows"),
    }
    _SIDES: ClassVar = ("alerts", "other rows")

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
    alert_interval_at_fit: tuple[float, float] | None = None
    baseline: "OperatingPointReport | None" = None
    cells: tuple[float, ...] | None = None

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

        It needs no labels. None if either rate is unknown.
        """
        low, high = self.interval("alert_rate")
        if self.alert_rate_at_fit is None or math.isnan(low):
            return None
        # The rate at fit may rest on a few alerts, so the two intervals must also be apart.
        at_fit = self.alert_rate_at_fit
        fit_low, fit_high = self.alert_interval_at_fit or (at_fit, at_fit)
        return high < min(at_fit / 2, fit_low) or low > max(2 * at_fit, fit_high)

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

    def to_dict(self) -> dict[str, Any]:
        """Return the report as plain Python values, from which `from_dict` restores it."""
        state = {x.name: getattr(self, x.name) for x in fields(self)}
        state["target"] = self.target and asdict(self.target)
        state["baseline"] = self.baseline and self.baseline.to_dict()
        state["segments"] = self.segments and [[k, x.to_dict()] for k, x in self.segments.items()]
        return {key: list(x) if isinstance(x, tuple) else x for key, x in state.items()}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "OperatingPointReport":
        """Return the report that `to_dict` gave."""
        given: dict[str, Any] = {
            key: tuple(x) if isinstance(x, list) else x for key, x in state.items()
        }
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
            if rate == "precision" or (rate == "alert_rate" and not is_plain_sample):
                return math.nan
        return super()._rate(rate)

    def _by_label(self, cells: Any) -> dict[str, int] | None:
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

    def _title(self) -> str:
        title = f"Operating point for class {self.pos_label!r}"
        if any(x.threshold != self.threshold for x in (self.segments or {}).values()):
            title += ", thresholds by segment"
        elif self.threshold is not None:
            title += f", threshold {self.threshold:.6g}"
        return title if self.target is None else f"{title}, set for {self.target}"

    def _count_text(self, rate: str) -> str:
        return super()._count_text(rate) + ", from validation" * (rate == self.from_validation)

    def _segment_cells(self) -> dict[str, str]:
        threshold = "" if self.threshold is None else f"{self.threshold:.4g}"
        return {"threshold": threshold, **super()._segment_cells()}

    def _remarks(self) -> list[str]:
        return super()._remarks() + (["alert rate moved"] if self.alert_rate_has_moved else [])

    def _tables(self) -> list[Table]:
        rates, *segments = super()._tables()
        if self.alert_rate_at_fit is not None:
            rates.append(("Alert rate at fit", _percent(self.alert_rate_at_fit), "", ""))
        if self.baseline is None:
            return [rates, *segments]
        comparison: Table = [("", "baseline", "difference in points", rates[0][2])]
        for rate, (_, title, _) in self._RATES.items():
            if not math.isnan((difference := self.difference(rate)).estimate):
                value, low, high = (f"{100 * x:+.2f}" for x in difference)
                before = _percent(self.baseline._rate(rate))
                comparison.append((title, before, value, f"{low} to {high}"))
        changes: Table = [("Alerts", *_KINDS_OF_ROW)]
        for change, by_label in [("gained", self.gained), ("lost", self.lost)]:
            changes.append((change, *(f"{n:,}" for n in (by_label or {}).values())))
        return [rates, comparison, changes, *segments]

    def _notes(self) -> list[str]:
        notes, confusion = super()._notes(), self._confusion
        without_labels = confusion.strata_without_labels() & self.labelled
        alerts = {"alerts": FLAGGED}
        if self.baseline is not None:
            alerts = {
                "alerts gained": GAINED,
                "alerts lost": LOST,
                "shared alerts": FLAGGED & ~GAINED,
            }
        for kind, cells in alerts.items():
            if n_rows := confusion.rows(without_labels & cells):
                notes.append(f"None of the {n_rows:,} {kind} has a label, which some rates need.")
        if (without_labels & ~FLAGGED).any() and not math.isnan(self.fpr):
            notes.append("Only alerts have labels, so the FPR counts the other rows as negative.")
        if self.labelled and not self.n_unlabelled and not (self.n_positives and self.n_negatives):
            absent = "negative " if self.n_positives else "positive " if self.n_negatives else ""
            notes.append(
                f"y has no {absent}rows, so some rates cannot be measured."
                if self.source == "new"
                else f"No {absent}rows were held out. To measure every rate, call\n"
                "operating_point_report(model, X_test, y_test) on new rows of both classes."
            )
        if self.source == "out_of_fold":
            notes.append("The rates are those of the members' out-of-fold scores.")
        if self.from_validation is not None:
            notes.append("Validation rows steered training, so their rate is a little too good.")
        if self.alert_rate_has_moved:
            change = (
                "over twice" if self.alert_rate > (self.alert_rate_at_fit or 0) else "under half"
            )
            notes.append(f"The alert rate has moved: it is clearly {change} that at fit.")
        return notes

    def _verdict(self) -> list[str]:
        return super()._verdict() if self.source == "new" or self.target_is_broken else []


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

    # An answer is counted like an alert, and a set that holds the true class like a positive.
    _RATES: ClassVar = {
        "coverage": ("coverage", "Coverage", "rows"),
        "answered": ("alert_rate", "Answered", "rows"),
        "accuracy": ("precision", "Accuracy of answers", "answers"),
    }
    _SIDES: ClassVar = ("answers", "empty sets")

    _sums: Confusion
    _size: Interval
    target: Target | None = None
    confidence_level: float = 0.95
    labelled: bool = True
    segments: dict[Any, "PredictionSetReport"] | None = None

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

    def _title(self) -> str:
        return "Prediction sets" + ("" if self.target is None else f", set for {self.target}")

    def _rate_table(self) -> Table:
        size, low, high = (f"{x:.2f}" for x in self._size)
        return [*super()._rate_table(), ("Set size", size, f"{low} to {high}", "")]

    def _segment_cells(self) -> dict[str, str]:
        return super()._segment_cells() | {"Set size": f"{self.set_size:.2f}"}


def _with_ends(name: str, value: float, low: float, high: float) -> dict[str, float]:
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _percent(rate: float) -> str:
    if math.isnan(rate):
        return ""
    # Two significant digits of the distance from 0% or 100%, so that neither is shown falsely.
    distance = 100 * min(rate, 1 - rate)
    decimals = max(1, 1 - math.floor(math.log10(distance))) if distance > 0 else 0
    return f"{100 * rate:.{decimals}f}%"


def _as_text(table: Table) -> str:
    columns = []
    for j, column in enumerate(zip(*table, strict=True)):
        is_words = j == 0 or column[0] in ("", "count") or column[0].endswith("interval")
        width = max(map(len, column))
        columns.append([cell.ljust(width) if is_words else cell.rjust(width) for cell in column])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _as_html(table: Table) -> str:
    header, *rows = ([escape(cell) for cell in row] for row in table)
    head = "".join(f"<th>{cell}</th>" for cell in header)
    body = "".join(
        f"<tr><th>{title}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
        for title, *cells in rows
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
