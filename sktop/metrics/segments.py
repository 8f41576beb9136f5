"""Reading the segments by which a report is broken down."""

import re

import numpy as np

from sktop.data.arrays import to_numpy
from sktop.data.segments import Segments, rows_by_segment
from sktop.typing import Array, Floats, Label, Matrix, Vector


def read_segments(segment: Vector, n_rows: int, X: Matrix = None) -> Segments | None:
    """Read each row's segment from an array, or from the column of X that `segment` names."""
    if segment is None:
        return None
    if np.isscalar(segment) and X is not None:
        if not (hasattr(X, "loc") and str(X.dtypes.get(segment)).startswith("period")):
            return Segments.read(X, segment)
        segment = X[segment]
    values = np.array(segment, dtype=object) if isinstance(segment, list | tuple) else segment
    if np.shape(values) != (n_rows,):
        raise ValueError(
            f"segment must hold one value for each of the {n_rows:,} rows, but its shape is "
            f"{np.shape(values)}. Pass the column itself, as in segment=table['country']."
        )
    # Only the distinct values are converted, since a Python object for each row is slow.
    if hasattr(values, "factorize"):
        codes, distinct = values.factorize(use_na_sentinel=False)
    elif (values := to_numpy(values)).dtype.kind != "O":
        distinct, codes = np.unique(values, return_inverse=True)
    else:
        index: dict[Label, int] = {}
        codes = np.array([index.setdefault(value, len(index)) for value in values])
        distinct = np.fromiter(index, dtype=object)
    names = np.fromiter(map(_segment_name, distinct), dtype=object)
    found = Segments.read(names[:, None], 0)
    return Segments(found.column, found.codes[codes])


def _segment_name(value: Label) -> Label:
    """Return a period or a date as ISO text, which sorts in time order, and others as they are."""
    if isinstance(value, np.datetime64) or hasattr(value, "year"):
        return None if value != value else re.sub(r"[ T]00:00:00(\.0+)?$", "", str(value))
    return value.item() if isinstance(value, np.generic) else value


def segment_rows(segments: Segments | None, weights: Floats) -> dict[Label, Array]:
    """Return the rows of positive weight in each segment, with the segments in their own order."""
    if segments is None:
        return {}
    rows = np.flatnonzero(weights)
    parts = rows_by_segment(segments.codes[rows])
    by_value = {segments.column.value(code): rows[part] for code, part in parts.items()}
    order = sorted(by_value, key=lambda x: (x is None, isinstance(x, str), x))
    return {value: by_value[value] for value in order}
