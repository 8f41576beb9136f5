"""From the containers that users pass to numpy arrays."""

from itertools import chain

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
