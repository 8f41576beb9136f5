"""Counting a classifier's decisions into a report."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sktop.data.dataset import Floats
from sktop.data.frames import column_names
from sktop.data.labels import check_groups, check_labels, check_weights, name_labels, to_numpy
from sktop.data.rows import as_rows
from sktop.data.segments import Segments, rows_by_segment
from sktop.metrics.report import RATES, OperatingPointReport
from sktop.metrics.responses import (
    check_known_labels,
    fitted_classes,
    resolve_pos_label,
    thresholded_estimator,
)
from sktop.thresholds import Target, check_rate
from sktop.thresholds.design_effect import effective_rows


def build_report(
    is_positive: ArrayLike,
    flagged: ArrayLike,
    *,
    threshold: float | None,
    target: Target | None,
    pos_label: Any,
    sample_weight: ArrayLike | None = None,
    groups: NDArray[Any] | None = None,
    segments: Segments | None = None,
    row_thresholds: Floats | None = None,
    **marks: Any,
) -> OperatingPointReport:
    """Return the report of some decisions. A class may be absent; zero weight removes a row.

    `row_thresholds` label the segments' reports, and `marks` are further fields of every report.
    """
    cells = 2 * np.asarray(is_positive, dtype=np.int8) + np.asarray(flagged, dtype=np.int8)
    weights = np.ones(len(cells)) if sample_weight is None else np.asarray(sample_weight, float)
    if not 1e-50 < weights.max(initial=0) < 1e50 and weights.any():
        weights = weights / weights.max()  # their squares would leave the floats' range
    label = pos_label.item() if isinstance(pos_label, np.generic) else pos_label
    level = (1 + marks.get("confidence_level", 0.95)) / 2

    def count(rows: NDArray[Any], threshold: float | None) -> OperatingPointReport:
        rows = rows[weights[rows] > 0]
        own, heft, worth = cells[rows], weights[rows], {}
        for rate, (hits, among) in RATES.items():
            if groups is not None and (kept := np.isin(own, among)).any():
                members = np.unique(groups[rows][kept], return_inverse=True)[1]
                worth[rate] = effective_rows(np.isin(own[kept], hits), heft[kept], members, level)
        return OperatingPointReport(
            pos_label=label,
            threshold=None if threshold is None else float(threshold),
            target=target,
            counts=tuple(np.bincount(own, minlength=4).tolist()),
            weights=tuple(np.bincount(own, heft, minlength=4).tolist()),
            squared_weights=tuple(np.bincount(own, heft**2, minlength=4).tolist()),
            effective_rows=worth or None,
            **marks,
        )

    def threshold_of(rows: NDArray[Any]) -> float | None:
        if row_thresholds is None:
            return threshold
        return row_thresholds[rows[0]] if np.ptp(row_thresholds[rows]) == 0 else None

    report = count(np.arange(len(cells)), threshold)
    if segments is None:
        return report
    parts = rows_by_segment(segments.codes).items()
    by_value = {segments.column.value(code): count(x, threshold_of(x)) for code, x in parts}
    return replace(report, segments=by_value)


def operating_point_report(
    estimator: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    segment: Any = None,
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
    y : array-like of shape (n_samples,), optional
        Their labels. Without them, the report gives the alert rate alone.
    pos_label : label, optional
        The positive class. By default the estimator's ``pos_label_``; failing that, 1 or True for
        {0, 1}, {-1, 1} or boolean labels.
    sample_weight : array-like of shape (n_samples,), optional
        Row weights.
    groups : array-like of shape (n_samples,), optional
        Ids of rows that belong together. The intervals then allow for their correlation.
    segment : str, int or array-like of shape (n_samples,), optional
        A column of X, by name or position, or each row's value: the report is broken down by it.
        By default the estimator's own `segment`.
    confidence_level : float, default=0.95
        The level of the intervals.

    Returns
    -------
    OperatingPointReport
        TPR, FPR, precision and alerts, with intervals and counts, and whether the target is
        clearly broken.
    """
    confidence_level = check_rate(confidence_level, "confidence_level", "(0, 1)")
    pos_label = resolve_pos_label(estimator, pos_label)
    flagged = _predictions(estimator, X) == pos_label
    n_rows, is_positive = len(flagged), np.zeros_like(flagged)
    if y is not None:
        labels = check_labels(y)
        check_known_labels(labels, estimator)
        if len(labels) != n_rows:
            raise ValueError(f"X has {n_rows:,} rows, but y has {len(labels):,}.")
        is_positive = labels == pos_label
    fitted = thresholded_estimator(estimator, pos_label)
    at_fit = getattr(fitted, "operating_point_", None)
    row_thresholds = None
    if hasattr(fitted, "thresholds_"):
        # Behind a Pipeline's steps, the column that the model reads may not be X's.
        is_direct = fitted is estimator
        row_thresholds = fitted._row_thresholds(X) if is_direct else np.full(n_rows, np.nan)
        if segment is None and (is_direct or fitted.segment in (column_names(as_rows(X)) or [])):
            segment = fitted.segment
    report = build_report(
        is_positive,
        flagged,
        threshold=getattr(fitted, "threshold_", None),
        target=getattr(at_fit, "target", None),
        pos_label=pos_label,
        sample_weight=check_weights(sample_weight, n_rows),
        groups=check_groups(groups, n_rows),
        segments=_read_segments(X, segment, n_rows),
        row_thresholds=row_thresholds,
        confidence_level=confidence_level,
        source="new",
        labelled=y is not None,
    )
    return report if at_fit is None else _beside(report, at_fit)


def _predictions(estimator: Any, X: Any) -> NDArray[Any]:
    predicted, classes = np.asarray(estimator.predict(X)).reshape(-1), fitted_classes(estimator)
    if len(odd := predicted[~np.isin(predicted, classes)]):
        raise ValueError(
            f"{type(estimator).__name__}.predict gave {name_labels(odd, 3)}, which are not among "
            f"its classes, {name_labels(classes)}. Make it give labels; to cut raw scores, use "
            "choose_threshold."
        )
    return predicted


def _read_segments(X: Any, segment: Any, n_rows: int) -> Segments | None:
    if segment is None or np.ndim(segment) == 0:
        return None if segment is None else Segments.read(X, segment)
    if np.shape(segment) != (n_rows,):
        raise ValueError(
            f"segment has shape {np.shape(segment)}. Name one column of X, or give one value for "
            f"each of the {n_rows:,} rows."
        )
    values = np.array(segment, dtype=object) if isinstance(segment, list) else to_numpy(segment)
    return Segments.read(values[:, None], 0)


def _beside(report: OperatingPointReport, at_fit: OperatingPointReport) -> OperatingPointReport:
    """Return a report with the fit's alert rates, where those are known."""
    earlier = at_fit.segments or {}
    segments = report.segments and {
        value: _beside(x, earlier[value]) if value in earlier else x
        for value, x in report.segments.items()
    }
    # A threshold that was edited since has another rate.
    is_known = not np.isnan(at_fit.alert_rate) and report.threshold in (None, at_fit.threshold)
    return replace(
        report, alert_rate_at_fit=at_fit.alert_rate if is_known else None, segments=segments
    )
