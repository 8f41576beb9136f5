"""An ensemble of several kinds of network, weighted by their validation errors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sktop.modules.ensemble import Ensemble

# A kind's share is in proportion to error ** (-1 / temperature). A small one is not worth its time.
_TEMPERATURE = 0.3
_ERROR_FLOOR = 1e-4
_MIN_SHARE = 0.08


class Mixture(Ensemble):
    """Kinds of network that train side by side on the same batches, each by its own loss.

    This is what the training loop runs. The user's module is a mixture of one kind.

    Parameters
    ----------
    kinds : sequence of Module
        Each maps a loaded batch to scores of shape (members, rows, outputs).
    shares : sequence of float
        Their weights in the mean score.
    asinh_scale : float
        That of `weighted_mean`.

    Attributes
    ----------
    running : list of int
        The kinds that early stopping has not ended.
    """

    shares: Tensor

    def __init__(
        self, kinds: Sequence[nn.Module], shares: Sequence[float] = (1.0,), asinh_scale: float = 0.0
    ) -> None:
        super().__init__(kinds)
        self.register_buffer("shares", torch.tensor(shares, dtype=torch.float32))
        self.asinh_scale, self.running = asinh_scale, list(range(len(kinds)))

    def forward(self, inputs: Any) -> Tensor:  # type: ignore[override]
        """Return the mean scores; in training, the running kinds' scores one after the other."""
        if not self.training:
            return self.mean_and_kinds(inputs)[0]
        scores = [self.members[kind](inputs) for kind in self.running]
        if len(scores) == 1:
            return scores[0]
        joined, n_running = torch.cat(scores), len(scores)
        if joined.requires_grad:
            # The loss is a mean over the kinds, but no gradient may depend on how many are running.
            joined.register_hook(lambda gradient: gradient * n_running)
        return joined

    def mean_and_kinds(self, inputs: Any) -> Tensor:
        """Return the mean scores stacked on each kind's. A single kind is given only once."""
        scores = [kind(inputs).float() for kind in self.members]
        if len(scores) == 1:
            return scores[0][None]
        mean = weighted_mean([x[None] for x in scores], self.shares.tolist(), self.asinh_scale)
        return torch.stack([mean, *scores])


def weighted_mean(scores: Sequence[Tensor], shares: Sequence[float], asinh_scale: float) -> Tensor:
    """Average each tensor over its first dimension, and then the tensors by their shares.

    With a scale above zero, the mean is that of ``asinh(scores / scale)``, mapped back. One
    overconfident network would otherwise outvote all others, most of all on hard positives.
    """
    scores = [torch.asinh(x / asinh_scale) for x in scores] if asinh_scale else scores
    first, *others = (x.mean(dim=0) * share for x, share in zip(scores, shares, strict=True))
    mean = sum(others, first)
    # ONNX has no sinh in float64.
    return (mean.exp() - (-mean).exp()) * (asinh_scale / 2) if asinh_scale else mean


def shares_by_error(errors: Sequence[float]) -> list[float]:
    """Return the kinds' shares, which sum to 1, from their validation errors."""
    logs = np.log(np.add(errors, _ERROR_FLOOR))
    shares = np.exp((logs.min() - logs) / _TEMPERATURE)
    shares[shares < _MIN_SHARE * shares.sum()] = 0
    return (shares / shares.sum()).tolist()
