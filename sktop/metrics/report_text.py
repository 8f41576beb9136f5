"""A report as text and as HTML."""

import math
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sktop.metrics.report import OperatingPointReport as Report

Table = list[tuple[str, ...]]

# Each rate's title, and what it is a share of.
_NAMES = {
    "tpr": ("TPR (recall)", "positives"),
    "fpr": ("FPR", "negatives"),
    "precision": ("Precision", "alerts"),
    "alert_rate": ("Alert rate", "rows"),
}
_MOST_SEGMENTS = 30


def as_text(report: "Report") -> str:
    def lines(table: Table, right: int) -> list[str]:
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return [
            "  ".join(
                cell.rjust(width) if 0 < j <= right else cell.ljust(width)
                for j, (cell, width) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in table
        ]

    by_segment = ["", *lines(_segments(report), 6)] if report.segments else []
    return "\n".join([_title(report), *lines(_rates(report), 1), *by_segment, *_notes(report)])


def as_html(report: "Report") -> str:
    def html(table: Table) -> str:
        header, *rows = ([escape(cell) for cell in row] for row in table)
        head = "".join(f"<th>{cell}</th>" for cell in header)
        body = "".join(
            f"<tr><th>{title}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
            for title, *cells in rows
        )
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"

    tables = html(_rates(report)) + (html(_segments(report)) if report.segments else "")
    notes = "".join(f"<p>{escape(note)}</p>" for note in _notes(report))
    return f"<div><p><strong>{escape(_title(report))}</strong></p>{tables}{notes}</div>"


def _title(report: "Report") -> str:
    title = f"Operating point for class {report.pos_label!r}"
    if any(x.threshold != report.threshold for x in (report.segments or {}).values()):
        title += ", thresholds by segment"
    elif report.threshold is not None:
        title += f", threshold {report.threshold:.6g}"
    return title if report.target is None else f"{title}, set for {report.target}"


def _is_weighted(report: "Report", rate: str) -> bool:
    value, (hits, among) = getattr(report, rate), report._fraction(rate)
    return not (math.isnan(value) or math.isclose(value, hits / among))


def _rates(report: "Report") -> Table:
    table: Table = [("", "value", f"{100 * report.confidence_level:g}% interval", "count")]
    for rate, (title, noun) in _NAMES.items():
        if math.isnan(value := getattr(report, rate)):
            table += [(title, "not measured", "", "")] if report.labelled else []
            continue
        count = "{:,} of {:,} ".format(*report._fraction(rate)) + noun
        if _is_weighted(report, rate):
            title, count = f"{title}, weighted", f"{count}, unweighted"
        if rate == report.from_validation:
            count += ", from validation"
        table.append(
            (title, _percent(value), " to ".join(map(_percent, report.interval(rate))), count)
        )
    if report.alert_rate_at_fit is not None:
        table.append(("Alert rate at fit", _percent(report.alert_rate_at_fit), "", ""))
    return table


def _segments(report: "Report") -> Table:
    rates = list(_NAMES) if report.labelled else ["alert_rate"]
    table: Table = [("segment", "rows", "threshold", *(_NAMES[x][0] for x in rates), "")]
    largest = sorted((report.segments or {}).items(), key=lambda item: -sum(item[1].counts))
    for value, own in largest[:_MOST_SEGMENTS]:
        name = "(missing)" if value is None else str(value)
        threshold = "" if own.threshold is None else f"{own.threshold:.4g}"
        cells = ["" if math.isnan(x := getattr(own, rate)) else _percent(x) for rate in rates]
        verdict = "target broken" if own.target_is_broken else ""
        table.append((name, f"{sum(own.counts):,}", threshold, *cells, verdict))
    return table


def _notes(report: "Report") -> list[str]:
    notes, is_new = [], report.source == "new"
    if len(report.segments or {}) > _MOST_SEGMENTS:
        notes.append(f"These are the largest of {len(report.segments or {}):,} in .segments.")
    if report.labelled and not (report.n_positives and report.n_negatives):
        absent = "negative " if report.n_positives else "positive " if report.n_negatives else ""
        notes.append(
            f"y has no {absent}rows, so some rates cannot be measured."
            if is_new
            else f"No {absent}rows were held out. To measure every rate, call\n"
            "operating_point_report(model, X_test, y_test) on new rows of both classes."
        )
    if report.source == "out_of_fold":
        notes.append("The rates are those of the members' out-of-fold scores.")
    if report.from_validation is not None:
        notes.append("Validation rows steered training, so their rate is a little too good.")
    if any(_is_weighted(report, rate) for rate in _NAMES):
        is_sample = report.from_validation or (report.segments and report.source == "held_out")
        purpose = " to stand for all of the data" if is_sample else ""
        notes.append(f"Rates are weighted{purpose}; counts are rows.")
    if report.effective_rows is not None:
        notes.append("The intervals allow for the groups.")
    if report.target_is_broken:
        notes.append("The target is clearly broken: the whole interval is beyond it.")
    elif report.target_is_broken is not None and is_new:
        notes.append("The target is not clearly broken on these rows.")
    return notes


def _percent(rate: float) -> str:
    # Two significant digits of the distance from 0% or 100%, so that neither is shown falsely.
    distance = 100 * min(rate, 1 - rate)
    decimals = max(1, 1 - math.floor(math.log10(distance))) if distance > 0 else 0
    return f"{100 * rate:.{decimals}f}%"
