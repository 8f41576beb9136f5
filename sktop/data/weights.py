"""Checking the weights of rows."""

import numpy as np

from sktop.data.arrays import to_numpy
from sktop.typing import Floats, Vector


def check_weights(sample_weight: Vector, n_rows: int) -> Floats | None:
    """Return weights as a new float64 array. They must be finite, not negative, and not all 0."""
    if sample_weight is None:
        return None
    try:
        weights = to_numpy(sample_weight).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold one number for each row: {error}") from error
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but one weight for each row is expected: "
            f"shape ({n_rows},)."
        )
    bad = ~np.isfinite(weights) | (weights < 0)
    if bad.any():
        raise ValueError(
            f"sample_weight must be finite and not negative, but row {bad.argmax()} has "
            f"{weights[bad.argmax()]}. To leave a row out, give it a weight of 0."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one row needs a positive weight.")
    return weights
