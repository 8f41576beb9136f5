"""How reports print: a title, tables and notes, as plain text or as HTML.

A `report` here is one of the two classes of `sktop.metrics.report`, and `confusion` its counts.
"""

import math
from collections.abc import Callable
from html import escape
from typing import Any, NamedTuple

from sktop.metrics.confusion import (
    BINARY_RATES,
    FLAGGED,
    GAINED,
    LOST,
    SET_RATES,
    Confusion,
    rate_key,
)

Table = list[tuple[str, ...]]

_MAX_PRINTED_SEGMENTS = 30
# Each rate's title, and what it is a share of.
_TITLES = {
    "tpr": ("TPR (recall)", "positives"),
    "fpr": ("FPR", "negatives"),
    "specificity": ("Specificity", "negatives"),
    "precision": ("Precision", "alerts"),
    "npv": ("NPV", "rows without an alert"),
    "alert_rate": ("Alert rate", "rows"),
    "coverage": ("Coverage", "rows"),
    "answered": ("Answered", "rows"),
    "accuracy": ("Accuracy of answers", "answers"),
}
# What is said of the counts of the rates whose denominators hold unlabelled rows too.
_COUNTS_WITH_GAPS = {
    "fpr": "{:,} among the labelled alerts",
    "specificity": "",
    "coverage": "{:,} among the labelled answers",
}
# A table of segments has room for these. The frame has all.
_SEGMENT_RATES = ("tpr", "fpr", "precision", "alert_rate")


class Page(NamedTuple):
    """What a report shows. The first row of a table is its header."""

    title: str
    tables: list[Table]
    notes: list[str]

    def as_text(self) -> str:
        """Return the page with aligned columns."""
        return "\n".join([self.title, "\n\n".join(map(_text_table, self.tables)), *self.notes])

    def as_html(self) -> str:
        """Return the page for a notebook."""
        tables = "".join(map(_html_table, self.tables))
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return f"<div><p><strong>{escape(self.title)}</strong></p>{tables}{notes}</div>"


def operating_point_page(report: Any, confusion: Confusion) -> Page:
    """Lay out an `OperatingPointReport`."""
    title = f"Operating point for class {report.pos_label!r}"
    if any(x.threshold != report.threshold for x in (report.segments or {}).values()):
        title += ", thresholds by segment"
    elif report.threshold is not None:
        title += f", threshold {report.threshold:.6g}"
    if report.target is not None:
        title += f", set for {report.target}"

    rates = _rate_table(report, confusion, BINARY_RATES, report.from_validation)
    if report.alert_rate_at_fit is not None:
        rates.append(("Alert rate at fit", _percent(report.alert_rate_at_fit), "", ""))
    tables = [rates, *_baseline_tables(report), *_segment_tables(report, _binary_segment)]

    notes = _sampling_notes(report, confusion, BINARY_RATES, "alerts", "other rows")
    notes += _binary_notes(report, confusion)
    if report.source == "new" or report.target_is_broken:
        notes += _verdict(report)
    return Page(title, tables, notes)


def prediction_set_page(report: Any, confusion: Confusion) -> Page:
    """Lay out a `PredictionSetReport`."""
    title = "Prediction sets" + ("" if report.target is None else f", set for {report.target}")
    rates = _rate_table(report, confusion, SET_RATES)
    low, high = report.interval("set_size")
    rates.append(("Set size", f"{report.set_size:.2f}", f"{low:.2f} to {high:.2f}", ""))
    notes = _sampling_notes(report, confusion, SET_RATES, "answers", "empty sets")
    return Page(title, [rates, *_segment_tables(report, _set_segment)], notes + _verdict(report))


def _interval_title(report: Any) -> str:
    return f"{100 * report.confidence_level:g}% interval"


def _is_weighted(report: Any, confusion: Confusion, rate: str) -> bool:
    value, (hits, n_rows) = getattr(report, rate), confusion.fraction(rate_key(rate))
    return not (math.isnan(value) or math.isclose(value, hits / n_rows))


def _rate_table(
    report: Any, confusion: Confusion, rates: tuple[str, ...], from_validation: str | None = None
) -> Table:
    table: Table = [("", "value", _interval_title(report), "count")]
    for rate in rates:
        title, value = _TITLES[rate][0], getattr(report, rate)
        if not math.isnan(value):
            title += ", weighted" * _is_weighted(report, confusion, rate)
            interval = " to ".join(map(_percent, report.interval(rate)))
            count = _count(report, confusion, rate)
            count += ", from validation" * (rate == from_validation)
            table.append((title, _percent(value), interval, count))
        elif report.labelled:
            table.append((title, "not measured", "", ""))
    return table


def _count(report: Any, confusion: Confusion, rate: str) -> str:
    (hits, n_rows), noun = confusion.fraction(rate_key(rate)), _TITLES[rate][1]
    if report.n_unlabelled and rate_key(rate) != "alert_rate":
        if rate in _COUNTS_WITH_GAPS:
            return _COUNTS_WITH_GAPS[rate].format(hits)
        noun = f"labelled {noun}"
    return f"{hits:,} of {n_rows:,} {noun}" + ", unweighted" * _is_weighted(report, confusion, rate)


def _baseline_tables(report: Any) -> list[Table]:
    if report.baseline is None:
        return []
    comparison: Table = [("", "baseline", "difference in points", _interval_title(report))]
    for rate in BINARY_RATES:
        if not math.isnan((difference := report.difference(rate)).estimate):
            value, low, high = (f"{100 * x:+.2f}" for x in difference)
            before = _percent(getattr(report.baseline, rate))
            comparison.append((_TITLES[rate][0], before, value, f"{low} to {high}"))
    changes: Table = [("Alerts", *report.gained)]
    for change, by_label in [("gained", report.gained), ("lost", report.lost)]:
        changes.append((change, *(f"{n:,}" for n in by_label.values())))
    return [comparison, changes]


def _segment_tables(report: Any, cells_of: Callable[[Any], dict[str, str]]) -> list[Table]:
    """Return the table of the largest segments, if any. `cells_of` gives a row by column title."""
    if not report.segments:
        return []
    by_size = sorted(report.segments.items(), key=lambda item: -item[1].n_rows)
    largest = dict(by_size[:_MAX_PRINTED_SEGMENTS])
    table: Table = [("segment", "rows", *cells_of(report))]
    for value, part in report.segments.items():
        if value in largest:
            name = "(missing)" if value is None else str(value)
            table.append((name, f"{part.n_rows:,}", *cells_of(part).values()))
    filled = [column for column in zip(*table, strict=True) if any(column[1:])]
    return [list(zip(*filled, strict=True))]


def _binary_segment(report: Any) -> dict[str, str]:
    cells = {"threshold": "" if report.threshold is None else f"{report.threshold:.4g}"}
    cells |= {_TITLES[rate][0]: _percent(getattr(report, rate)) for rate in _SEGMENT_RATES}
    remarks = ["target broken"] if report.target_is_broken else []
    remarks += ["alert rate moved"] if report.alert_rate_has_moved else []
    return cells | {"": ", ".join(remarks)}


def _set_segment(report: Any) -> dict[str, str]:
    cells = {_TITLES[rate][0]: _percent(getattr(report, rate)) for rate in SET_RATES}
    remark = "target broken" if report.target_is_broken else ""
    return cells | {"Set size": f"{report.set_size:.2f}", "": remark}


def _sampling_notes(
    report: Any, confusion: Confusion, rates: tuple[str, ...], flagged: str, others: str
) -> list[str]:
    """Return the notes of any report. `flagged` and `others` name the rows by their decision."""
    notes = []
    if (n_segments := len(report.segments or {})) > _MAX_PRINTED_SEGMENTS:
        notes.append(f"These are the largest of {n_segments:,} segments; to_frame() has all.")
    if report.labelled and report.n_unlabelled:
        notes.append(
            f"{report.n_unlabelled:,} of {report.n_rows:,} rows have no label. The labelled rows "
            f"stand for them, which assumes\nthat labels are missing at random among the "
            f"{flagged}, and among the {others}."
        )
    elif any(_is_weighted(report, confusion, rate) for rate in rates):
        notes.append("Rates are weighted; counts are rows.")
    if confusion.effective_rows is not None:
        notes.append("The intervals allow for the groups.")
    return notes


def _binary_notes(report: Any, confusion: Confusion) -> list[str]:
    notes, without_labels = [], confusion.strata_without_labels() & report.labelled
    alerts = {"alerts": FLAGGED}
    if report.baseline is not None:
        alerts = {"alerts gained": GAINED, "alerts lost": LOST, "shared alerts": FLAGGED & ~GAINED}
    for kind, cells in alerts.items():
        if n_rows := confusion.rows(without_labels & cells):
            notes.append(f"None of the {n_rows:,} {kind} has a label, which some rates need.")
    if report.n_volunteered:
        notes.append(
            f"{report.n_volunteered:,} labels are left out: they are positive too often to be a "
            "sample, as reported misses are."
        )
    if (without_labels & ~FLAGGED).any() and not math.isnan(report.fpr):
        notes.append("Only alerts have labels, so the FPR counts the other rows as negative.")
    has_both_classes = report.n_positives and report.n_negatives
    if report.labelled and not report.n_unlabelled and not has_both_classes:
        absent = "negative " if report.n_positives else "positive " if report.n_negatives else ""
        notes.append(
            f"y has no {absent}rows, so some rates cannot be measured."
            if report.source == "new"
            else f"No {absent}rows were held out. To measure every rate, call\n"
            "operating_point_report(model, X_test, y_test) on new rows of both classes."
        )
    if report.source == "out_of_fold":
        notes.append("The rates are those of the members' out-of-fold scores.")
    if report.from_validation is not None:
        notes.append("Validation rows steered training, so their rate is a little too good.")
    if report.alert_rate_has_moved:
        change = "over twice" if report.alert_rate > report.alert_rate_at_fit else "under half"
        notes.append(f"The alert rate has moved: it is clearly {change} that at fit.")
    return notes


def _verdict(report: Any) -> list[str]:
    if report.target_is_broken is None:
        return []
    lines = ["The target is not clearly broken on these rows."]
    if report.target_is_broken:
        lines = ["The target is clearly broken: the whole interval is beyond it."]
        if report.target.confidence is None:
            lines.append("Without a confidence it holds on average, and single fits can miss it.")
    caution = "This verdict is for one look. Repeated looks raise false alarms: use monitor_rate."
    return [*lines, caution]


def _percent(rate: float) -> str:
    if math.isnan(rate):
        return ""
    # Two significant digits of the distance from 0% or 100%, so that neither is shown falsely.
    distance = 100 * min(rate, 1 - rate)
    decimals = max(1, 1 - math.floor(math.log10(distance))) if distance > 0 else 0
    return f"{100 * rate:.{decimals}f}%"


def _text_table(table: Table) -> str:
    columns = []
    for j, column in enumerate(zip(*table, strict=True)):
        is_words = j == 0 or column[0] in ("", "count") or column[0].endswith("interval")
        width = max(map(len, column))
        columns.append([cell.ljust(width) if is_words else cell.rjust(width) for cell in column])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _html_table(table: Table) -> str:
    header, *rows = ([escape(cell) for cell in row] for row in table)
    head = "".join(f"<th>{cell}</th>" for cell in header)
    body = "".join(
        f"<tr><th>{title}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
        for title, *cells in rows
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
