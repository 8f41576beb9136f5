"""Evaluating the decisions of a classifier, or those of a log, in a report."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sktop.data.groups import check_groups
from sktop.data.labels import name_labels
from sktop.data.rows import as_rows
from sktop.data.table import column_names
from sktop.data.weights import check_weights
from sktop.metrics.counting import build_report, build_set_report
from sktop.metrics.logs import Log, read_log, read_partial_labels, time_order
from sktop.metrics.report import OperatingPointReport
from sktop.metrics.responses import predict_set
from sktop.metrics.reviewed import keep_reviewed
from sktop.metrics.segments import read_segments
from sktop.metrics.wrappers import (
    check_known_labels,
    final_estimator,
    fitted_classes,
    fitted_pos_label,
    resolve_pos_label,
    thresholded_estimator,
)
from sktop.thresholds import check_rate
from sktop.typing import Array, Estimator, Floats, Indices, Label, Mask, Matrix, Vector


def operating_point_report(
    estimator: Estimator,
    X: Matrix,
    y: ArrayLike | None = None,
    *,
    pos_label: Label = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    segment: Vector = None,
    confidence_level: float = 0.95,
) -> Any:
    """Measure a classifier at the threshold that its ``predict`` or ``predict_set`` really uses.

    Parameters
    ----------
    estimator : fitted classifier
        Any classifier, Pipeline or search. With several classes, `pos_label` stands against the
        rest. Without `pos_label`, a model that gives prediction sets is measured by those.
    X : array-like of shape (n_samples, n_features)
        Rows that the estimator was not fitted on.
    y : array-like of shape (n_samples,), optional
        Their labels, of which some may be missing, as in `decision_report`. Without them, the
        report gives the alert rate alone.
    pos_label : label, optional
        The positive class. By default the estimator's ``pos_label_``; failing that, 1 or True for
        {0, 1}, {-1, 1} or boolean labels.
    sample_weight, groups, confidence_level
        As in `decision_report`.
    segment : str, int or array-like of shape (n_samples,), optional
        A column of X, by name or position, or each row's value: the report is broken down by it.
        By default the estimator's own `segment`.

    Returns
    -------
    OperatingPointReport or PredictionSetReport
        The rates with their intervals and counts, and whether the target is clearly broken.
    """
    level = check_rate(confidence_level, "confidence_level", "(0, 1)")
    classes, final = fitted_classes(estimator), final_estimator(estimator)
    is_plain_top_k = hasattr(final, "k_") and not hasattr(final, "threshold_")
    if pos_label is None and hasattr(final, "predict_set") and not is_plain_top_k:
        sets = predict_set(estimator, X)
        return build_set_report(
            sets,
            *_find_covered(sets, y, estimator),
            target=getattr(final, "target_", None),
            sample_weight=check_weights(sample_weight, len(sets)),
            groups=check_groups(groups, len(sets)),
            segments=read_segments(segment, len(sets), X),
            level=level,
        )
    if pos_label is None and len(classes) > 2 and fitted_pos_label(estimator) is None:
        raise ValueError(
            f"This {type(final).__name__} has {len(classes):,} classes and no operating point. "
            "Measure its guesses with sktop.metrics.topk_accuracy or macro_topk, or one class "
            "against the rest by naming it with pos_label. For a report of prediction sets, fit a "
            "PredictionSetClassifier, or a TopKClassifier with coverage or precision."
        )
    pos_label = resolve_pos_label(estimator, pos_label)
    flagged = _predictions(estimator, X) == pos_label
    n_rows, is_positive = len(flagged), np.zeros_like(flagged)
    is_labelled, labels = _read_labels(y, estimator, n_rows)
    is_positive[is_labelled] = labels == pos_label
    log = Log(is_positive, is_labelled, flagged, np.ones_like(flagged), pos_label)
    fitted = thresholded_estimator(estimator, pos_label)
    at_fit = getattr(fitted, "operating_point_", None)
    row_thresholds = None
    if hasattr(fitted, "thresholds_"):
        # Behind a Pipeline's steps, the column that the model reads may not be X's.
        is_direct = fitted is estimator
        row_thresholds = fitted._row_thresholds(X) if is_direct else np.full(n_rows, np.nan)
        if segment is None and (is_direct or fitted.segment in (column_names(as_rows(X)) or [])):
            segment = fitted.segment
    report = _report_log(
        log,
        time_order(n_rows, y),
        check_weights(sample_weight, n_rows),
        threshold=getattr(fitted, "threshold_", None),
        target=None if at_fit is None or _was_edited(fitted, at_fit) else at_fit.target,
        groups=check_groups(groups, n_rows),
        segments=read_segments(segment, n_rows, X),
        row_thresholds=row_thresholds,
        confidence_level=level,
        labelled=y is not None,
    )
    # A rate that the fit weighted cannot be compared with a plain share of rows.
    if at_fit is None or (at_fit.weighted and not report.weighted):
        return report
    return _with_alert_rate_at_fit(report, at_fit)


def decision_report(
    y_true: ArrayLike | None,
    y_pred: ArrayLike,
    *,
    baseline: ArrayLike | None = None,
    pos_label: Label = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    segment: ArrayLike | None = None,
    confidence_level: float = 0.95,
) -> OperatingPointReport:
    """Measure decisions that have been made, alone or against another system's.

    Labels may be missing. They are taken to be missing at random among the alerts, and among the
    other rows, so each side's labelled rows stand for that side. With a baseline, that is assumed
    for each pair of decisions. If only alerts have labels, the TPR and the NPV are NaN, and the FPR
    counts the other rows as negative.

    A label that was volunteered because it is positive, such as a chargeback, stands for no other
    row. Such labels are left out where they show: if the latest labels are all positive, with gaps
    between them, or if few rows without an alert have a label and those are positive about as often
    as alerts. For that, rows must come oldest first, or have a pandas index of times.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or None
        True labels, with None, NaN or NA where one is not known. With None in place of the array,
        the report gives the alert rate alone.
    y_pred : array-like of shape (n_samples,)
        The decisions: labels, or booleans that are True for an alert. A row whose decision is
        missing is left out.
    baseline : array-like of shape (n_samples,), optional
        Another system's decisions on the same rows. The report then has ``difference``,
        ``gained``, ``lost`` and ``baseline``, for the rows that both have decided.
    pos_label : label, optional
        The positive class. Needed unless the labels are {0, 1}, {-1, 1} or booleans.
    sample_weight : array-like of shape (n_samples,), optional
        Row weights.
    groups : array-like of shape (n_samples,), optional
        Ids of rows that belong together. The intervals then allow for their correlation.
    segment : array-like of shape (n_samples,), optional
        Each row's segment, such as its country or month: the report is broken down by it.
    confidence_level : float, default=0.95
        The level of the intervals.

    Examples
    --------
    >>> report = decision_report([1, 0, None, 1, 0, 0], [1, 1, 1, 0, 0, 0])
    >>> report.precision, report.tpr
    (0.5, 0.6)
    """
    log = read_log(y_true, y_pred, pos_label)
    n_rows, is_used, rival = len(log.is_decided), log.is_decided, None
    if baseline is not None:
        rival = read_log(y_true, baseline, log.pos_label, "baseline")
        if len(rival.is_decided) != n_rows:
            raise ValueError(f"y_pred has {n_rows:,} rows, but baseline {len(rival.is_decided):,}.")
        is_used = is_used & rival.is_decided
    weights = check_weights(sample_weight, n_rows)
    if weights is not None:
        is_used = is_used & (weights > 0)
    if not is_used.any():
        both = "" if rival is None else " in both y_pred and baseline"
        raise ValueError(f"No row has a decision{both}, so there is nothing to report.")
    if y_true is not None and not log.is_labelled[is_used].any():
        raise ValueError("No decided row has a label. For the alert rate alone, pass y_true=None.")
    return _report_log(
        log.only(is_used),
        time_order(n_rows, y_true, y_pred),
        weights,
        baseline=None if rival is None else rival.is_flagged,
        threshold=None,
        target=None,
        groups=check_groups(groups, n_rows),
        segments=read_segments(segment, n_rows),
        confidence_level=check_rate(confidence_level, "confidence_level", "(0, 1)"),
        labelled=y_true is not None,
    )


def _report_log(
    log: Log, order: Indices, weights: Floats | None, baseline: Mask | None = None, **fields: Any
) -> OperatingPointReport:
    """Return the report of a log's decided rows, from its reviewed labels."""
    row_weights = log.is_decided * (1.0 if weights is None else weights)
    reviewed = keep_reviewed(log.only(row_weights > 0), order, baseline=baseline)
    return build_report(
        reviewed.is_positive,
        reviewed.is_flagged,
        is_labelled=reviewed.is_labelled,
        is_volunteered=log.is_labelled & ~reviewed.is_labelled,
        baseline=baseline,
        pos_label=log.pos_label,
        sample_weight=row_weights,
        weighted=weights is not None,
        source="new",
        **fields,
    )


def _find_covered(sets: Mask, y: Vector, estimator: Estimator) -> tuple[Mask, Mask]:
    """Return which rows' sets hold their class, and which rows have a label."""
    is_labelled, labels = _read_labels(y, estimator, len(sets))
    column_of = {label: j for j, label in enumerate(fitted_classes(estimator).tolist())}
    columns = np.array([column_of.get(label, -1) for label in labels.tolist()], dtype=np.intp)
    is_covered = np.zeros(len(sets), dtype=bool)
    is_covered[is_labelled] = sets[np.flatnonzero(is_labelled), columns] & (columns >= 0)
    return is_covered, is_labelled


def _was_edited(estimator: Estimator, at_fit: OperatingPointReport) -> bool:
    """Return whether any of an estimator's thresholds is not the one that its fit reported."""
    own = getattr(estimator, "thresholds_", {})
    return estimator.threshold_ != at_fit.threshold or any(
        own.get(value, estimator.threshold_) != part.threshold
        for value, part in (at_fit.segments or {}).items()
    )


def _predictions(estimator: Estimator, X: Matrix) -> Array:
    predicted, classes = np.asarray(estimator.predict(X)).reshape(-1), fitted_classes(estimator)
    if len(unknown := predicted[~np.isin(predicted, classes)]):
        raise ValueError(
            f"{type(estimator).__name__}.predict gave {name_labels(unknown, 3)}, which are not "
            f"among its classes, {name_labels(classes)}. Make it give labels; to put a threshold "
            "on raw scores, use choose_threshold."
        )
    return predicted


def _read_labels(y: Vector, estimator: Estimator, n_rows: int) -> tuple[Mask, Array]:
    """Return which rows have a label, and those labels."""
    if y is None:
        return np.zeros(n_rows, dtype=bool), np.empty(0, dtype=object)
    is_labelled, labels = read_partial_labels(y, "y")
    if len(is_labelled) != n_rows:
        raise ValueError(f"X has {n_rows:,} rows, but y has {len(is_labelled):,}.")
    if len(labels) == 0:
        raise ValueError("Every label in y is missing. For a report without labels, leave y out.")
    check_known_labels(labels, estimator)
    return is_labelled, labels


def _with_alert_rate_at_fit(
    report: OperatingPointReport, at_fit: OperatingPointReport
) -> OperatingPointReport:
    """Return a report, and those of its segments, with the fit's alert rates where known."""
    earlier = at_fit.segments or {}
    segments = report.segments and {
        value: _with_alert_rate_at_fit(part, earlier[value]) if value in earlier else part
        for value, part in report.segments.items()
    }
    # A threshold that was edited since has another rate.
    if np.isnan(at_fit.alert_rate) or report.threshold not in (None, at_fit.threshold):
        return replace(report, segments=segments)
    return replace(
        report,
        alert_rate_at_fit=at_fit.alert_rate,
        alert_interval_at_fit=at_fit.interval("alert_rate"),
        segments=segments,
    )
