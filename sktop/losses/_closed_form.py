"""Computing a loss and its gradient outside autograd, and handing both back to it."""

from typing import Any

import torch
from torch import Tensor

_HUGE = 1e15  # sums of its square still fit float32


def may_read(tensor: Tensor) -> bool:
    """Tell whether code may branch on values, without waiting for a device or breaking a graph."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def widest_dtype(tensor: Tensor) -> torch.dtype:
    """Return the most precise dtype on the device of ``tensor``."""
    return torch.float32 if tensor.is_mps else torch.float64


def widened(tensor: Tensor) -> Tensor:
    """Return the values of ``tensor`` in its device's widest dtype. They may share its memory."""
    return tensor.detach().to(widest_dtype(tensor))


def by_member(tensor: Tensor) -> Tensor:
    """Return the widened values of (..., rows) as a matrix (members, rows)."""
    return widened(tensor).reshape(-1, tensor.shape[-1])


def finite(scores: Tensor) -> Tensor:
    """Replace infinite scores by huge ones, which a weight of 0 removes without leaving NaN."""
    return scores.clamp(-_HUGE, _HUGE)


def total(x: Tensor) -> Tensor:
    """Sum over the last dimension, and keep it."""
    return x.sum(-1, keepdim=True)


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
    result = value.to(scores.dtype), gradient.to(scores.dtype).reshape(scores.shape)
    return _KnownGradient.apply(scores, result)
