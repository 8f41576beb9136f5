"""What a classifier does at the threshold that it really uses."""

import math
from dataclasses import asdict, dataclass, replace
from html import escape
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from sktop.data.labels import check_labels, check_weights
from sktop.metrics.responses import (
    check_known_labels,
    resolve_pos_label,
    thresholded_estimator,
)
from sktop.thresholds import Target, check_rate

_TN, _FP, _FN, _TP = range(4)
# Each rate's title, the cells above its fraction bar, those below it, and what these hold.
_RATES = {
    "tpr": ("TPR (recall)", [_TP], [_TP, _FN], "positives"),
    "fpr": ("FPR", [_FP], [_FP, _TN], "negatives"),
    "precision": ("Precision", [_TP], [_TP, _FP], "alerts"),
    "alert_rate": ("Alert rate", [_TP, _FP], [_TN, _FP, _FN, _TP], "rows"),
}


@dataclass(frozen=True, repr=False)
class OperatingPointReport:
    """Rates at one threshold, with their intervals and counts.

    It comes from `operating_point_report` or an estimator's ``operating_point_``, and shows as a
    table when printed or in a notebook. A rate that the rows cannot give is NaN. The intervals
    are Clopper and Pearson's; with unequal weights they are approximate, and use the effective
    number of rows.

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
    """

    pos_label: Any
    threshold: float | None
    target: Target | None
    counts: tuple[int, ...]
    weights: tuple[float, ...]
    squared_weights: tuple[float, ...]
    confidence_level: float = 0.95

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
        return self.counts[_TP] + self.counts[_FN]

    @property
    def n_negatives(self) -> int:
        """The number of negative rows."""
        return self.counts[_FP] + self.counts[_TN]

    @property
    def n_alerts(self) -> int:
        """The number of flagged rows."""
        return self.counts[_TP] + self.counts[_FP]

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
        if rate not in _RATES:
            raise ValueError(f"rate must be one of {list(_RATES)}, got {rate!r}.")
        value, among = self._rate(rate), _RATES[rate][2]
        if math.isnan(value):
            return math.nan, math.nan
        n_rows = _total(self.weights, among) ** 2 / _total(self.squared_weights, among)
        hits, misses = value * n_rows, (1 - value) * n_rows
        tail = (1 - self.confidence_level) / 2
        low = betaincinv(hits, misses + 1, tail) if hits > 0 else 0
        high = betaincinv(hits + 1, misses, 1 - tail) if misses > 0 else 1
        return float(low), float(high)

    def to_dict(self) -> dict[str, Any]:
        """Return the report as plain Python values, from which `from_dict` restores it."""
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "OperatingPointReport":
        """Return the report that `to_dict` gave."""
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in state.items()
        }
        return cls(**{**fields, "target": state["target"] and Target(**state["target"])})

    def _rate(self, rate: str) -> float:
        _, cells, among, _ = _RATES[rate]
        # Rows of one class say nothing of these two, unless they were drawn without regard to it.
        plain_sample = self.target is not None and self.target.traits.side is None
        mixes_classes = rate == "precision" or (rate == "alert_rate" and not plain_sample)
        if mixes_classes and not (self.n_positives and self.n_negatives):
            return math.nan
        total = _total(self.weights, among)
        return _total(self.weights, cells) / total if total else math.nan

    def _title(self) -> str:
        title = f"Operating point for class {self.pos_label!r}"
        if self.threshold is not None:
            title += f", threshold {self.threshold:.6g}"
        return title if self.target is None else f"{title}, set for {self.target}"

    def _table(self) -> list[tuple[str, str, str, str]]:
        table = [("", "value", f"{100 * self.confidence_level:g}% interval", "count")]
        for rate, (title, cells, among, noun) in _RATES.items():
            if math.isnan(self._rate(rate)):
                table.append((title, "not measured", "", ""))
                continue
            span = " to ".join(map(_percent, self.interval(rate)))
            count = f"{_total(self.counts, cells):,} of {_total(self.counts, among):,} {noun}"
            table.append((title, _percent(self._rate(rate)), span, count))
        return table

    def _notes(self) -> list[str]:
        notes = []
        if not (self.n_positives and self.n_negatives):
            absent = "negative " if self.n_positives else "positive " if self.n_negatives else ""
            notes.append(
                f"No {absent}rows were held out. To measure every rate, call\n"
                "operating_point_report(model, X_test, y_test) on new rows of both classes."
            )
        if self.weights != self.counts:
            notes.append("Rates are weighted; counts are rows.")
        if self.target is not None:
            low, high = self.interval(self.target.traits.measured)
            if high < self.target.rate if self.target.traits.is_floor else low > self.target.rate:
                notes.append("The target is missed on these rows: the whole interval is beyond it.")
        return notes

    def __repr__(self) -> str:
        table = self._table()
        a, b, c = (max(len(row[column]) for row in table) for column in range(3))
        lines = [f"{r[0]:<{a}}  {r[1]:>{b}}  {r[2]:<{c}}  {r[3]}".rstrip() for r in table]
        return "\n".join([self._title(), *lines, *self._notes()])

    def _repr_html_(self) -> str:
        header, *rows = self._table()
        head = "".join(f"<th>{cell}</th>" for cell in header)
        body = "".join(
            f"<tr><th>{title}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
            for title, *cells in rows
        )
        notes = "".join(f"<p>{escape(note)}</p>" for note in self._notes())
        return (
            f"<div><p><strong>{escape(self._title())}</strong></p><table><thead><tr>{head}</tr>"
            f"</thead><tbody>{body}</tbody></table>{notes}</div>"
        )


def _total(values: tuple[float, ...], cells: list[int]) -> float:
    return sum(values[cell] for cell in cells)


def _percent(rate: float) -> str:
    # Two significant digits of the distance from 0% or 100%, so that neither is shown falsely.
    distance = 100 * min(rate, 1 - rate)
    decimals = max(1, 1 - math.floor(math.log10(distance))) if distance > 0 else 0
    return f"{100 * rate:.{decimals}f}%"


def build_report(
    is_positive: ArrayLike,
    flagged: ArrayLike,
    *,
    threshold: float | None,
    target: Target | None,
    pos_label: Any,
    sample_weight: ArrayLike | None = None,
) -> OperatingPointReport:
    """Return the report of some decisions. A class may be absent; zero weight removes a row."""
    cells = 2 * np.asarray(is_positive, dtype=np.int8) + np.asarray(flagged, dtype=np.int8)
    weights = np.ones(len(cells)) if sample_weight is None else np.asarray(sample_weight, float)
    return OperatingPointReport(
        pos_label=pos_label.item() if isinstance(pos_label, np.generic) else pos_label,
        threshold=None if threshold is None else float(threshold),
        target=target,
        counts=tuple(np.bincount(cells[weights > 0], minlength=4).tolist()),
        weights=tuple(np.bincount(cells, weights, minlength=4).tolist()),
        squared_weights=tuple(np.bincount(cells, weights**2, minlength=4).tolist()),
    )


def operating_point_report(
    estimator: Any,
    X: Any,
    y: ArrayLike,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    confidence_level: float = 0.95,
) -> OperatingPointReport:
    """Measure a classifier at the threshold that its ``predict`` really uses.

    Parameters
    ----------
    estimator : fitted classifier
        Any classifier, Pipeline or search. With several classes, `pos_label` stands against the
        rest.
    X : array-like of shape (n_samples, n_features)
        Rows that the estimator was not fitted on.
    y : array-like of shape (n_samples,)
        Their labels.
    pos_label : label, optional
        The positive class. By default the estimator's ``pos_label_``; failing that, 1 or True for
        {0, 1}, {-1, 1} or boolean labels.
    sample_weight : array-like of shape (n_samples,), optional
        Row weights.
    confidence_level : float, default=0.95
        The level of the intervals.

    Returns
    -------
    OperatingPointReport
        TPR, FPR, precision and alerts, with intervals and counts.
    """
    confidence_level = check_rate(confidence_level, "confidence_level", "(0, 1)")
    pos_label = resolve_pos_label(estimator, pos_label)
    labels = check_labels(y)
    check_known_labels(labels, estimator)
    weights = check_weights(sample_weight, len(labels))
    flagged = np.asarray(estimator.predict(X)).reshape(-1) == pos_label
    if len(flagged) != len(labels):
        raise ValueError(f"X has {len(flagged):,} rows, but y has {len(labels):,}.")
    fitted = thresholded_estimator(estimator, pos_label)
    report = build_report(
        labels == pos_label,
        flagged,
        threshold=getattr(fitted, "threshold_", None),
        target=getattr(getattr(fitted, "operating_point_", None), "target", None),
        pos_label=pos_label,
        sample_weight=weights,
    )
    return replace(report, confidence_level=confidence_level)
