"""Calling and copying a module of the user's, of which nothing is known."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

Inputs = Tensor | Mapping[str, Tensor]


def call(module: nn.Module, inputs: Inputs) -> Tensor:
    """Return a module's output, or its ``logits``. A dict's entries are its keyword arguments."""
    return logits_of(module(inputs) if isinstance(inputs, Tensor) else module(**inputs))


def logits_of(output: Any) -> Tensor:
    return output if isinstance(output, Tensor) else getattr(output, "logits", output)


def as_scores(output: object, n_rows: int, n_outputs: int, positive: int) -> Tensor:
    """Return a module's output with shape (rows, outputs), or raise if it cannot have it."""
    if isinstance(output, Tensor) and output.is_floating_point():
        if output.shape == (n_rows, n_outputs):
            return output
        if n_outputs == 1 and output.shape == (n_rows, 2):
            return (output[:, positive] - output[:, 1 - positive])[:, None]
        if n_outputs == 1 and (output.shape == (n_rows,) or (output.ndim == 0 and n_rows == 1)):
            return output.reshape(n_rows, 1)
    found = type(output).__name__
    if isinstance(output, Tensor):
        found = f"shape {tuple(output.shape)} and dtype {output.dtype}"
    wanted = (
        f"({n_rows}, 1) or ({n_rows},): one score for each row, for the positive class; or "
        f"({n_rows}, 2): one for each class"
        if n_outputs == 1
        else f"({n_rows}, {n_outputs}): for each row, one score for each class"
    )
    raise ValueError(
        f"The module returned {found}, but a float tensor is expected, of shape {wanted}. Change "
        "its last layer; a module class that takes n_outputs is told the width."
    )


def copy_module(module: nn.Module) -> nn.Module:
    """Return a deep copy, even of a module that keeps a computed weight, as weight_norm does."""
    attributes = (x for layer in module.modules() for x in vars(layer).values())
    computed = [x for x in attributes if isinstance(x, Tensor) and not x.is_leaf]
    return copy.deepcopy(module, {id(x): x.detach().clone() for x in computed})


def input_dtype(module: nn.Module, *, integers: bool) -> torch.dtype:
    """Return the dtype in which a module takes numbers. Integers stay so for an embedding."""
    if integers and any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in module.modules()):
        return torch.int64
    # A loop, since a strict torch.export cannot trace next() with a default in torch 2.6.
    for parameter in module.parameters():
        if parameter.is_floating_point():
            return parameter.dtype
    return torch.float32
