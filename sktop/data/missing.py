"""What counts as a missing value."""

from numbers import Number

import numpy as np

# What people, databases and spreadsheets write in place of a number or a date, in lower case.
# Among other strings, these are values like any other.
MISSING_MARKERS = frozenset(
    {"", "?", "-", "--", "–", "—", ".", "n/a", "n.a.", "na", "<na>", "nan", "nat", "none", "null"}
    | {"\\n", "missing", "unknown", "0000-00-00", "0000-00-00 00:00:00"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
# What a missing value becomes in onnxruntime, which calls str() on each cell of a string input.
MISSING_IN_ONNX = ("", "nan", "None", "<NA>")


def is_missing(value: object) -> bool:
    """Return whether a value is None, NaN, NaT or pandas' NA."""
    if isinstance(value, Number | np.datetime64):
        return bool(value != value)
    return type(value).__name__ in ("NoneType", "NAType", "NaTType")


def is_blank(value: object) -> bool:
    """Return whether a value is text without a visible character. In X, that is missing too."""
    return isinstance(value, str | bytes) and not value.strip()
