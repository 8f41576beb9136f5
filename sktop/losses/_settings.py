"""Checks of the class counts, generators and other settings that losses are built with."""

from numbers import Integral

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn


def check_class_counts(class_counts: ArrayLike | Tensor) -> NDArray[np.float64]:
    """Return the counts as a float64 vector, or raise unless they can be counts."""
    if isinstance(class_counts, Tensor):
        class_counts = class_counts.tolist()
    try:
        counts = np.array(class_counts, dtype=np.float64)
    except (TypeError, ValueError):
        counts = np.empty(0)
    if counts.ndim != 1 or counts.size < 2:
        raise ValueError(
            "class_counts must be a sequence of one number for each of two or more classes, such "
            f"as numpy.bincount(labels); got {class_counts!r}."
        )
    if not (np.isfinite(counts).all() and counts.min() >= 0 and counts.max() > 0):
        raise ValueError(
            f"class_counts must be finite, not negative and not all zero; got {counts}."
        )
    return counts


def check_generator(generator: object) -> torch.Generator | None:
    """Return ``generator``, or raise unless it is a torch generator or None."""
    if generator is not None and not isinstance(generator, torch.Generator):
        raise TypeError(
            "generator must be None or a torch.Generator, such as "
            f"torch.Generator().manual_seed(0); got {generator!r}."
        )
    return generator


def check_base(base: object) -> nn.Module:
    """Return ``base``, or raise unless it is a module that can give a scalar loss."""
    if not isinstance(base, nn.Module):
        raise TypeError(
            "base must be None or an instance of a loss module, such as BinaryLoss(kind='s_fl') "
            f"or FocalLoss(); got {base!r}."
        )
    if getattr(base, "reduction", None) == "none":
        raise ValueError("base must give a scalar; build it with reduction='mean'.")
    return base


def check_ignore_index(label: object) -> int:
    """Return ``label``, or raise unless it is an integer."""
    if isinstance(label, bool) or not isinstance(label, Integral):
        raise ValueError(f"ignore_index must be an integer, such as -100; got {label!r}.")
    return int(label)
