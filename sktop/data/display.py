"""The table of how columns were read, as text and as HTML."""

from collections.abc import Iterable
from html import escape
from itertools import islice

HEADER = ("column", "kind", "used", "detail")
Line = tuple[str, str, bool, str]
_MAX_LINES = 100


def as_text(lines: Iterable[Line], n_lines: int) -> str:
    rows = _cells(lines, n_lines)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def as_html(lines: Iterable[Line], n_lines: int) -> str:
    def row(cells: list[str], tag: str) -> str:
        # Dollars are set apart, since a notebook would take the text between two for a formula.
        texts = (escape(cell).replace("$", "<span>$</span>") for cell in cells)
        return "".join(f'<{tag} style="text-align: left">{text}</{tag}>' for text in texts)

    header, *rows = _cells(lines, n_lines)
    body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in rows)
    return f"<table><thead><tr>{row(header, 'th')}</tr></thead><tbody>{body}</tbody></table>"


def _cells(lines: Iterable[Line], n_lines: int) -> list[list[str]]:
    rows = [list(map(str, line)) for line in (HEADER, *islice(lines, _MAX_LINES))]
    if n_lines > _MAX_LINES:
        rows.append(["...", "", "", f"{n_lines - _MAX_LINES:,} more columns: see to_frame()"])
    return rows
