"""Recognising the data and settings of an earlier fit, for checkpoints and warm starts."""

from typing import Any

import numpy as np

from sktop.data.fingerprint import fingerprint
from sktop.data.rows import Indices, Rows
from sktop.estimators.inputs import Labels

# These may change between a fit and its continuation.
_FREE = (
    "max_epochs",
    "verbose",
    "num_workers",
    "device",
    "distributed",
    "checkpoint",
    "warm_start",
)
_SAMPLED_ROWS = 200


def settings_identity(params: dict[str, Any]) -> dict[str, str]:
    """Return a digest of each parameter that decides what a fit learns."""
    return {name: fingerprint(value) for name, value in params.items() if name not in _FREE}


def split_identity(rows: Rows, labels: Labels, held_out: Indices) -> str:
    """Return a quick digest of the labels, some rows, and which rows set the threshold."""
    sample = rows.take(np.arange(0, len(rows), len(rows) // _SAMPLED_ROWS + 1))
    return fingerprint(sample, labels.codes, labels.weights, held_out)
