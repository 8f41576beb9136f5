"""Computing a loss and its gradient outside autograd, and handing both back to it.

On a few hundred numbers, an operation costs what it costs to call, and numpy's calls are much
cheaper than torch's. So arrays are numpy's on the CPU, and torch's on an accelerator or under
``torch.compile``. Code that uses only their common operators, ``namespace(x)`` and the functions
here runs on both, and never waits for an accelerator.

Reductions broadcast against their input: they keep the last axis or, for a single numpy row, give
a numpy scalar, whose arithmetic is cheaper again.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

Array: TypeAlias = Any
"""A numpy array or scalar, or a tensor that needs no gradient."""

_HUGE = 1e15  # sums of its square still fit float32
_NUMPY_TYPES = (np.ndarray, np.generic)
_NUMPY_DTYPES: dict[torch.dtype, type] = {torch.float32: np.float32, torch.float64: np.float64}


def uses_numpy(tensor: Tensor) -> bool:
    """Tell whether work on ``tensor`` may go through numpy and branch on values."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def quietly() -> AbstractContextManager[Any]:
    """Keep numpy as silent as torch about overflow and NaN."""
    return nullcontext() if torch.compiler.is_compiling() else np.errstate(all="ignore")


def widest_dtype(tensor: Tensor) -> torch.dtype:
    """Return the most precise dtype on the device of ``tensor``."""
    return torch.float32 if tensor.is_mps else torch.float64


def to_array(tensor: Tensor) -> Array:
    """Return the values of ``tensor`` in its device's widest dtype. They may share its memory."""
    if not uses_numpy(tensor):
        return tensor.detach().to(widest_dtype(tensor))
    if tensor.dtype is torch.bfloat16:
        tensor = tensor.float()
    return np.asarray((tensor.detach() if tensor.requires_grad else tensor).numpy(), np.float64)


def by_member(tensor: Tensor) -> Array:
    """Return the values of (..., rows) as an array (members, rows), or (rows,) for one member."""
    array = to_array(tensor)
    if array.ndim == 1:
        return array
    rows = array.shape[-1]
    return array.reshape(rows) if tensor.numel() == rows else array.reshape(-1, rows)


def finite(scores: Array) -> Array:
    """Replace infinite scores by huge ones, which a weight of 0 removes without leaving NaN."""
    return scores.clip(-_HUGE, _HUGE)


def to_tensor(array: Array, like: Tensor) -> Tensor:
    """Return ``array`` as a tensor with the dtype of ``like``, which is float32 or float64."""
    if namespace(array) is torch:
        return array.to(like.dtype)
    return torch.from_numpy(np.asarray(array, _NUMPY_DTYPES[like.dtype]))


def namespace(array: Array) -> Any:
    """Return the module whose functions take ``array``."""
    return np if isinstance(array, _NUMPY_TYPES) else torch


def total(x: Array) -> Array:
    """Sum over the last axis."""
    if isinstance(x, np.ndarray):
        return np.add.reduce(x) if x.ndim == 1 else np.add.reduce(x, -1, keepdims=True)
    return x.sum(-1, True)


def inner(x: Array, y: Array) -> Array:
    """Sum the products of all entries of two arrays of one shape."""
    # Not a dot product, for which a BLAS may start threads.
    return np.add.reduce(x * y, None) if isinstance(x, np.ndarray) else (x * y).sum()


def highest(x: Array) -> Array:
    """Take the maximum over the last axis."""
    if isinstance(x, np.ndarray):
        return x[x.argmax()] if x.ndim == 1 else np.maximum.reduce(x, -1, keepdims=True)
    return x.amax(-1, True)


def lowest(x: Array) -> Array:
    """Take the minimum over the last axis."""
    if isinstance(x, np.ndarray):
        return x[x.argmin()] if x.ndim == 1 else np.minimum.reduce(x, -1, keepdims=True)
    return x.amin(-1, True)


def at_least(x: Array, floor: float) -> Array:
    """Raise the entries below ``floor`` to it."""
    if isinstance(x, np.generic):
        return np.float64(floor) if x.item() < floor else x
    return np.maximum(x, floor) if isinstance(x, np.ndarray) else x.clamp(min=floor)


def descending(x: Array) -> Array:
    """Sort along the last axis, largest first."""
    return np.sort(x)[..., ::-1] if isinstance(x, np.ndarray) else x.sort(descending=True).values


def take(x: Array, columns: Array) -> Array:
    """Pick from a vector, or each row of a matrix, its entries at ``columns``, even as floats."""
    if isinstance(x, np.ndarray):
        columns = np.intp(columns)
        return x[columns] if x.ndim == 1 else x[np.arange(len(x))[:, None], columns]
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


def refuse_second_derivatives() -> None:
    """Raise in a backward pass that records a graph, which would miss the second derivatives."""
    if torch.is_grad_enabled():
        raise RuntimeError(
            "This loss computes its gradient in closed form and has no second derivatives. "
            "Differentiate it without create_graph=True."
        )


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, result: tuple[Tensor, Tensor]) -> Tensor:
        # Within a tuple, the value does not count as an input, so the output is no view of one.
        value, gradient = result
        ctx.save_for_backward(gradient)
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        refuse_second_derivatives()
        (gradient,) = ctx.saved_tensors
        return gradient * (upstream.unsqueeze(-1) if upstream.ndim else upstream), None


def with_gradient(scores: Tensor, value: Tensor, gradient: Tensor) -> Tensor:
    """Return ``value`` as a function of ``scores`` whose derivative is ``gradient``.

    The value is a scalar, or has one entry for each vector along the last dimension of the scores.
    """
    return _KnownGradient.apply(scores, (value, gradient))
