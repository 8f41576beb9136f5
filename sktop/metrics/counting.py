"""From the labels and decisions of rows to the counts of a report."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from sktop.data.segments import Segments
from sktop.metrics.bootstrap import Interval
from sktop.metrics.confusion import Confusion, find_cells
from sktop.metrics.report import OperatingPointReport, PredictionSetReport
from sktop.metrics.segments import segment_rows
from sktop.thresholds import Target
from sktop.typing import Array, Floats, Indices, Label, Mask, Vector


def build_report(
    is_positive: ArrayLike,
    flagged: ArrayLike,
    *,
    threshold: float | None,
    target: Target | None,
    pos_label: Label,
    is_labelled: ArrayLike = True,
    is_volunteered: Mask | None = None,
    baseline: Mask | None = None,
    sample_weight: ArrayLike | None = None,
    groups: Array | None = None,
    segments: Segments | None = None,
    row_thresholds: Floats | None = None,
    **fields: Any,
) -> OperatingPointReport:
    """Return the report of some decisions. A class may be absent; zero weight removes a row.

    `row_thresholds` label the segments' reports, and `fields` go into every report.
    """
    is_paired, rival = baseline is not None, False if baseline is None else baseline
    cells = find_cells(is_positive, is_labelled, flagged, rival)
    swapped = find_cells(is_positive, is_labelled, rival, flagged) if is_paired else cells
    weights = _scaled_weights(sample_weight, len(cells))
    level, labelled = fields.get("confidence_level", 0.95), fields.get("labelled", True)

    def count(cells: Indices, rows: Array, threshold: float | None) -> OperatingPointReport:
        members = None if groups is None else groups[rows]
        confusion = Confusion.from_rows(
            cells[rows], weights[rows], members, level, is_paired=is_paired
        )
        sums = np.array(confusion[:3])
        # The axes are the kind of sum, the label and the decision.
        merged = sums.reshape(3, 3, 2, 2).sum(axis=2)
        if not labelled:
            merged[:, 0] += merged[:, 2]
        counts, total, squares = merged[:, :2].reshape(3, 4).tolist()
        needs_cells = is_paired or (labelled and merged[0, 2].any())
        return OperatingPointReport(
            pos_label=pos_label.item() if isinstance(pos_label, np.generic) else pos_label,
            threshold=None if threshold is None else float(threshold),
            target=target,
            counts=tuple(map(int, counts)),
            weights=tuple(total),
            squared_weights=tuple(squares),
            effective_rows=confusion.effective_rows,
            cells=tuple(sums.ravel().tolist()) if needs_cells else None,
            n_volunteered=0 if is_volunteered is None else int(is_volunteered[rows].sum()),
            **fields,
        )

    def report_on(rows: Array, threshold: float | None) -> OperatingPointReport:
        report = count(cells, rows, threshold)
        return replace(report, baseline=count(swapped, rows, None)) if is_paired else report

    def threshold_of(rows: Array) -> float | None:
        if row_thresholds is None:
            return threshold
        return row_thresholds[rows[0]] if np.ptp(row_thresholds[rows]) == 0 else None

    parts = segment_rows(segments, weights).items()
    by_value = {value: report_on(rows, threshold_of(rows)) for value, rows in parts}
    return replace(report_on(weights > 0, threshold), segments=by_value or None)


def build_set_report(
    sets: Mask,
    is_covered: Mask,
    is_labelled: Mask,
    *,
    target: Target | None,
    sample_weight: Floats | None,
    groups: Indices | None,
    segments: Segments | None,
    level: float,
) -> PredictionSetReport:
    """Return the report of some prediction sets. Zero weight removes a row."""
    sizes = np.count_nonzero(sets, axis=1)
    cells = find_cells(is_covered, is_labelled, sizes > 0)
    weights, labelled = _scaled_weights(sample_weight, len(sets)), bool(is_labelled.any())

    def report_on(rows: Array) -> PredictionSetReport:
        members = None if groups is None else groups[rows]
        confusion = Confusion.from_rows(cells[rows], weights[rows], members, level)
        size = _mean_size(sizes[rows], weights[rows], members, level, sets.shape[1])
        return PredictionSetReport(confusion, size, target, level, labelled)

    by_value = {value: report_on(rows) for value, rows in segment_rows(segments, weights).items()}
    return replace(report_on(weights > 0), segments=by_value or None)


def _mean_size(
    sizes: Indices, weights: Floats, groups: Indices | None, level: float, n_classes: int
) -> Interval:
    """Return the mean set size with Student's interval, from a cluster-robust standard error."""
    mean = float(np.average(sizes, weights=weights))
    residuals = weights * (sizes - mean) / weights.sum()
    if groups is not None:
        residuals = np.bincount(np.unique(groups, return_inverse=True)[1], residuals)
    if (n := len(residuals)) < 2:
        return Interval(mean, 0.0, float(n_classes))
    margin = float(stdtrit(n - 1, (1 + level) / 2) * np.sqrt(residuals @ residuals * n / (n - 1)))
    return Interval(mean, max(mean - margin, 0.0), min(mean + margin, float(n_classes)))


def _scaled_weights(sample_weight: Vector, n_rows: int) -> Floats:
    """Return row weights whose squares stay within the range of floats."""
    weights = np.ones(n_rows) if sample_weight is None else np.asarray(sample_weight, dtype=float)
    largest = weights.max(initial=0)
    return weights if largest == 0 or 1e-50 < largest < 1e50 else weights / largest
