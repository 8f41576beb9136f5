"""Small arrays outside autograd: numpy's on the CPU, torch's on any other device.

On a few hundred numbers, the cost of an operation is the cost of calling it, and numpy's is a
fraction of torch's. Code that is written with the operators and methods the two share, with
``namespace(x)`` and with the functions here runs on both, and never waits for an accelerator.
"""

from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

Array: TypeAlias = Any
"""A numpy array or a tensor that needs no gradient."""


def uses_numpy(tensor: Tensor) -> bool:
    """Tell whether work on ``tensor`` may go through numpy and branch on values."""
    return tensor.is_cpu


def widest_dtype(tensor: Tensor) -> torch.dtype:
    """Return the most precise dtype on the device of ``tensor``."""
    return torch.float32 if tensor.is_mps else torch.float64


def to_array(tensor: Tensor) -> Array:
    """Return the values of ``tensor`` in its device's widest dtype. They may share its memory."""
    if not uses_numpy(tensor):
        return tensor.detach().to(widest_dtype(tensor))
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.float()
    return tensor.numpy(force=True).astype(np.float64, copy=False)


def to_tensor(array: Array, like: Tensor) -> Tensor:
    """Return ``array`` as a tensor with the dtype of ``like``, which is float32 or float64."""
    if isinstance(array, Tensor):
        return array.to(like.dtype)
    return torch.from_numpy(
        np.asarray(array, np.float32 if like.dtype == torch.float32 else np.float64)
    )


def namespace(array: Array) -> Any:
    """Return the module whose functions take ``array``."""
    return np if isinstance(array, np.ndarray) else torch


def total(x: Array) -> Array:
    """Sum over the last axis, which is kept."""
    return np.add.reduce(x, -1, keepdims=True) if isinstance(x, np.ndarray) else x.sum(-1, True)


def highest(x: Array) -> Array:
    """Take the maximum over the last axis, which is kept."""
    if isinstance(x, np.ndarray):
        return np.maximum.reduce(x, -1, keepdims=True)
    return x.amax(-1, True)


def at_least(x: Array, floor: float) -> Array:
    """Raise the entries below ``floor`` to it."""
    return np.maximum(x, floor) if isinstance(x, np.ndarray) else x.clamp(min=floor)


def descending(x: Array) -> Array:
    """Sort along the last axis, largest first."""
    return np.sort(x)[..., ::-1] if isinstance(x, np.ndarray) else x.sort(descending=True).values


def take(x: Array, columns: Array) -> Array:
    """Pick from each row of a matrix the entries at that row's ``columns``, which may be floats."""
    if isinstance(x, np.ndarray):
        return x[np.arange(len(x))[:, None], columns.astype(np.intp, copy=False)]
    return x.gather(-1, columns.long())


def positions(x: Array) -> Array:
    """Count 1, 2, ... along the last axis of ``x``."""
    if isinstance(x, np.ndarray):
        return np.arange(1.0, x.shape[-1] + 1)
    return torch.arange(1, x.shape[-1] + 1, dtype=x.dtype, device=x.device)


def zeros(shape: tuple[int, ...], like: Array) -> Array:
    """Make zeros of the kind and dtype of ``like``."""
    return np.zeros(shape, like.dtype) if isinstance(like, np.ndarray) else like.new_zeros(shape)


def sigmoid(x: Array) -> Array:
    """Compute ``1 / (1 + exp(-x))``."""
    return 1.0 / (1.0 + np.exp(-x)) if isinstance(x, np.ndarray) else x.sigmoid()


def softplus(x: Array) -> Array:
    """Compute ``log(1 + exp(x))`` without overflow."""
    xp = namespace(x)
    return at_least(x, 0.0) + xp.log1p(xp.exp(-abs(x)))
