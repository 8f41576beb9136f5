"""What numbers and dates share when they are written as text.

A *reading* is one way to parse such text, such as day first, or with a decimal comma. Text is
parsed only where every reading that fits all cells gives the same values.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar, cast

from sktop.data.column import Column
from sktop.data.missing import MISSING_MARKERS
from sktop.typing import Label

Value = TypeVar("Value")

# No number or date is longer. Cutting a cell here bounds the time that a pattern can take.
_MAX_LENGTH = 64
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # East Asian forms of ASCII
_SAMPLE_SIZE = 20
# So few different strings are categories, such as "1", "2" and "3+".
HANDFUL = 20


def clean_cell(value: Label) -> Label:
    """Return text without outer spaces, None for a marker of a missing value, and others as is."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, str):
        return value
    text = (value if value.isascii() else value.translate(_FULL_WIDTH)).strip()
    if len(text) > _MAX_LENGTH:
        return text[:_MAX_LENGTH] + "…"
    return None if text.lower() in MISSING_MARKERS else text


def mostly(column: Column, test: Callable[[Label], object]) -> bool:
    """Return whether over two thirds of a sample of the values that are not missing pass a test."""
    sample = map(clean_cell, column.values[:: len(column.values) // _SAMPLE_SIZE + 1])
    passed = [bool(test(cell)) for cell in sample if cell is not None]
    return 3 * sum(passed) > 2 * len(passed)


def choose_reading(
    cells: Mapping[str, str],
    parse: Callable[[str, str], Value | None],
    readings: Sequence[str],
) -> tuple[str | None, dict[str, Value]]:
    """Parse texts by the one reading that fits them all, or raise a ValueError that quotes a cell.

    Parameters
    ----------
    cells : dict
        Each text to parse, and a cell that it is part of.
    parse : callable
        Takes a text and a reading, and returns the value, or None if the reading does not fit.
    readings : sequence of str

    Returns
    -------
    reading : str or None
        None if several readings give the same values.
    values : dict
        The value of each text.
    """
    parsed = {reading: {text: parse(text, reading) for text in cells} for reading in readings}
    n_misfits = {reading: list(values.values()).count(None) for reading, values in parsed.items()}
    best = min(readings, key=n_misfits.__getitem__)
    if n_misfits[best]:
        cell = next(cells[text] for text, value in parsed[best].items() if value is None)
        raise ValueError(f"{cell!r} cannot be read as one of them")
    rivals = [reading for reading in readings if reading != best and not n_misfits[reading]]
    for rival in rivals:
        for text, cell in cells.items():
            if parsed[best][text] != parsed[rival][text]:
                raise ValueError(f"no cell shows whether {cell!r} is written {best} or {rival}")
    return None if rivals else best, cast(dict[str, Value], parsed[best])
