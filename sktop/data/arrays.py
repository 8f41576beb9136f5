"""From the containers that users pass to numpy arrays."""

from itertools import chain
from numbers import Number

import numpy as np

from sktop.typing import Array, Matrix


def to_numpy(values: Matrix) -> Array:
    """Convert an array-like, or a torch tensor on any device, without a needless copy."""
    if hasattr(values, "detach") and hasattr(values, "cpu"):
        values = values.detach().cpu()
        if str(values.dtype) == "torch.bfloat16":  # numpy has no such type
            values = values.float()
        return values.numpy()
    return np.asarray(values)


def holds_text(values: object) -> bool:
    """Return whether a list, or a list of rows, has a string, to which numpy would convert all."""
    if not isinstance(values, list | tuple):
        return False
    kinds = set(map(type, values))
    if kinds <= {list, tuple}:
        kinds = set(map(type, chain.from_iterable(values)))
    return any(issubclass(kind, str) for kind in kinds)


def is_missing(value: object) -> bool:
    """Return whether a value is None, NaN, NaT or pandas' NA."""
    if isinstance(value, Number | np.datetime64):
        return bool(value != value)
    return type(value).__name__ in ("NoneType", "NAType", "NaTType")
