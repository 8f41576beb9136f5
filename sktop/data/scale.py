"""The check for an X_val that a Pipeline left unscaled."""

import numpy as np

from sktop.data.rows import Rows, sample_of
from sktop.typing import Floats, Indices

# Between the first and last rows of real tables, under a third of the columns change by so much.
_FACTOR = 3


def check_same_scale(rows: Rows, validation: Rows, columns: Indices) -> None:
    """Raise if most of some columns are several times as large or as wide in X or in X_val."""
    columns = columns[sample_of(len(columns), 200)]
    sizes = np.array([_size_and_spread(x, columns) for x in (rows, validation)])
    is_known = (sizes > 0).all(axis=0)
    differs = is_known & (sizes.max(axis=0) > _FACTOR * sizes.min(axis=0))
    if 2 * differs.any(axis=0).sum() > max(is_known.any(axis=0).sum(), 2):
        raise ValueError(
            "Most columns of X_val are on another scale than those of X. A Pipeline transforms "
            "X_val only if its transform_input names it, which needs metadata routing; or "
            "transform it yourself."
        )


def _size_and_spread(rows: Rows, columns: Indices) -> Floats:
    """Return each column's median absolute value and the width of its middle 80%.

    Both are zero for a column of under 20 values.
    """
    sample = rows.take(sample_of(len(rows), 500))[:, columns].astype(np.float64)
    sample[:, np.isfinite(sample).sum(axis=0) < 20] = 0
    low, high = np.nanquantile(sample, [0.1, 0.9], axis=0).reshape(2, -1)
    return np.array([np.nanmedian(np.abs(sample), axis=0), high - low])
