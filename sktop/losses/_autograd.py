"""The bridge from a gradient in closed form to autograd."""

from typing import Any

import torch
from torch import Tensor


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
