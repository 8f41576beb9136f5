"""An output layer whose scores are cosines."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sktop.data.checks import check_integer


def unit_length(x: Tensor) -> Tensor:
    """Scale vectors to length 1. A zero vector stays 0, with a gradient of ordinary size."""
    # The norm of a half-precision vector overflows easily.
    wide = x if x.dtype == torch.float64 else x.float()
    norm = torch.linalg.vector_norm(wide, dim=-1, keepdim=True)
    return (wide / norm.masked_fill(norm == 0, 1.0)).to(x.dtype)


class CosineHead(nn.Module):
    """A last layer that scores each output by the cosine between its weights and the input.

    It has no bias and no scale. The losses whose ``expects_cosine`` is true need it, and apply
    their own scale.

    Parameters
    ----------
    n_features : int
        The size of the input's last dimension.
    n_outputs : int
        The number of scores: one for each class, or one in all for a binary loss.

    Attributes
    ----------
    weight : Parameter of shape (n_outputs, n_features)
        One direction for each output. Lengths do not affect the scores.
    """

    def __init__(self, n_features: int, n_outputs: int) -> None:
        super().__init__()
        self.n_features = check_integer("n_features", n_features)
        self.n_outputs = check_integer("n_outputs", n_outputs)
        self.weight = nn.Parameter(torch.empty(self.n_outputs, self.n_features))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw uniformly random directions, of about unit length."""
        nn.init.normal_(self.weight, std=1 / math.sqrt(self.n_features))

    def forward(self, x: Tensor) -> Tensor:
        """Map features (..., n_features) to cosines (..., n_outputs). A zero vector scores 0."""
        return F.linear(unit_length(x), unit_length(self.weight))

    def extra_repr(self) -> str:
        return f"n_features={self.n_features}, n_outputs={self.n_outputs}"
