"""Ranks, and their gradient by blackbox differentiation."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sktop.data.checks import check_number
from sktop.losses._arrays import Array, to_array, to_tensor
from sktop.losses._autograd import refuse_second_derivatives
from sktop.losses._inputs import full_precision, like_scores


@functools.lru_cache(maxsize=4)
def _falling_ranks(n: int) -> np.ndarray:
    return np.arange(n, 0, -1) / n


def relative_ranks(values: Array) -> Array:
    """Compute, along the last axis, the share of the values that are at least as large as each."""
    n = values.shape[-1]
    if not isinstance(values, np.ndarray):
        values = values.contiguous()
        return (n - torch.searchsorted(values.sort().values, values)).to(values.dtype) / n
    order = values.argsort()
    if values.ndim > 1:
        order += np.arange(0, values.size, n).reshape(*values.shape[:-1], 1)
    ordered = values.take(order)
    by_position = _falling_ranks(n)
    tied = ordered[..., 1:] == ordered[..., :-1]
    if np.count_nonzero(tied):
        # Each run of equal values takes the rank of its first, which is the worst.
        starts = np.ones(values.shape)
        starts[..., 1:] = np.maximum(by_position[1:], tied)
        by_position = np.minimum.accumulate(starts, -1)
    ranks = np.empty(values.size)
    ranks[order] = by_position
    return ranks.reshape(values.shape)


def blackbox_gradient(values: Array, ranks: Array, upstream: Array, gamma: float) -> Array:
    """Turn a gradient with respect to the relative ranks into one with respect to the values."""
    return (relative_ranks(values + gamma * upstream) - ranks) / gamma


class _BlackboxRank(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, gamma: float) -> Tensor:
        ctx.save_for_backward(scores)
        ctx.gamma = gamma
        ranks = to_tensor(relative_ranks(to_array(scores)), scores)
        return ranks.masked_fill(scores.isnan(), torch.nan)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        refuse_second_derivatives()
        (scores,) = ctx.saved_tensors
        values = to_array(scores)
        gradient = blackbox_gradient(values, relative_ranks(values), to_array(upstream), ctx.gamma)
        return to_tensor(gradient, scores), None


def blackbox_rank(scores: Tensor, gamma: float = 1.0) -> Tensor:
    """Rank scores along the last dimension, with a gradient by blackbox differentiation.

    Given the gradient g with respect to the ranks r, the backward pass returns
    ``(r(scores + gamma * g) - r(scores)) / gamma``. That is not linear in g: scaling the loss, as
    a gradient scaler does, also scales the step. :class:`RankRegLoss` is free of this.

    Parameters
    ----------
    scores : Tensor of shape (..., rows)
        The values to rank.
    gamma : float, default=1.0
        The length of the step that the backward pass takes.

    Returns
    -------
    Tensor of shape (..., rows)
        Ranks divided by the number of rows: ``1 / rows`` for the largest score and 1 for the
        smallest. Tied scores all take the worst of their ranks.

    Examples
    --------
    >>> import torch
    >>> blackbox_rank(torch.tensor([0.9, 0.1, 0.5, 0.5]))
    tensor([0.2500, 1.0000, 0.7500, 0.7500])
    """
    gamma = check_number("gamma", gamma, above=0)
    values = full_precision(scores)
    if values.ndim == 0 or values.numel() == 0:
        raise ValueError(
            f"scores must have shape (..., rows) with at least one row; got {tuple(values.shape)}."
        )
    return like_scores(_BlackboxRank.apply(values, gamma), scores)
