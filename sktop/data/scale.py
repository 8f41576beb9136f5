"""The check for an X_val that a Pipeline left unscaled."""

import numpy as np

from sktop.data.rows import Rows, sample_of
from sktop.typing import Floats, Indices

_SAMPLE_SIZE = 500


def check_same_scale(rows: Rows, validation: Rows, columns: Indices) -> None:
    """Raise if most of some columns are on another scale in X_val than in X.

    The middle of one sample is compared with the ends of the other, so that an X_val with other
    shares of the classes passes.
    """
    columns = columns[sample_of(len(columns), 200)]
    least, q25, q75, most = _quantiles(rows, columns, [0, 0.25, 0.75, 1])
    v_least, v10, v50, v90, v_most = _quantiles(validation, columns, [0, 0.1, 0.5, 0.9, 1])
    is_shifted = (v50 < least) | (v50 > most)
    is_rescaled = (v90 - v10 > most - least) | (v_most - v_least < q75 - q25)
    comparable = (least < most) & (v_least < v_most)
    if 2 * np.count_nonzero((is_shifted | is_rescaled) & comparable) > max(comparable.sum(), 2):
        raise ValueError(
            "Most columns of X_val are on another scale than those of X. A Pipeline transforms "
            "X_val only if its transform_input names it, which needs metadata routing; or "
            "transform it yourself."
        )


def _quantiles(rows: Rows, columns: Indices, levels: list[float]) -> Floats:
    """Return quantiles of a sample without its NaNs, or NaN for a column of under 20 values."""
    sample = rows.take(sample_of(len(rows), _SAMPLE_SIZE))[:, columns].astype(np.float64)
    counts = np.count_nonzero(~np.isnan(sample), axis=0)
    positions = np.outer(levels, np.maximum(counts - 1, 0)).astype(np.intp)
    return np.where(counts < 20, np.nan, np.take_along_axis(np.sort(sample, axis=0), positions, 0))
