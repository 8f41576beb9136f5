"""Members that each mix several kinds of network."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sktop.modules.ensemble import Ensemble

# A kind's share is in proportion to error ** (-1 / temperature). A small one is not worth its time.
_TEMPERATURE = 0.3
_ERROR_FLOOR = 1e-4
_LEAST_SHARE = 0.08


class Mixture(Ensemble):
    """Kinds that train side by side, on the same batches, but each by its own loss.

    Each kind gives scores of shape (members, rows, outputs). So does the mixture, as their sum by
    `shares`; but in training it gives those of the `running` kinds, one after the other.

    Attributes
    ----------
    running : list of int
        The kinds that have not stopped.
    itemized : bool
        Whether, outside training, every kind's scores follow the mixture's.
    """

    shares: Tensor

    def __init__(self, kinds: Sequence[nn.Module], shares: Sequence[float]) -> None:
        super().__init__(kinds)
        self.register_buffer("shares", torch.tensor(shares, dtype=torch.float32))
        self.running, self.itemized = list(range(len(kinds))), False

    def forward(self, inputs: Any) -> Tensor:  # type: ignore[override]
        if self.training:
            scores = torch.cat([self.members[kind](inputs) for kind in self.running])
            if scores.requires_grad and len(self.running) > 1:
                # The loss is a mean over the kinds, but none's gradient may depend on their number.
                n_running = len(self.running)
                scores.register_hook(lambda gradient: gradient * n_running)
            return scores
        scores = torch.stack([kind(inputs) for kind in self.members]).float()
        mixed = (scores * self.shares.view(-1, 1, 1, 1)).sum(dim=0)
        return torch.cat([mixed, *scores]) if self.itemized else mixed


@contextmanager
def itemized(module: nn.Module) -> Iterator[None]:
    """Have a mixture of several kinds give their scores after its own."""
    if not isinstance(module, Mixture):
        yield
        return
    module.itemized = len(module.members) > 1
    try:
        yield
    finally:
        module.itemized = False


def kinds_of(module: nn.Module) -> list[nn.Module]:
    """Return a mixture's kinds. Any other module is its own only kind."""
    return list(module.members) if isinstance(module, Mixture) else [module]


def shares_by_error(errors: Sequence[float]) -> list[float]:
    """Return the kinds' shares, which sum to 1, from their validation errors."""
    logs = np.log(np.add(errors, _ERROR_FLOOR))
    shares = np.exp((logs.min() - logs) / _TEMPERATURE)
    shares[shares < _LEAST_SHARE * shares.sum()] = 0
    return (shares / shares.sum()).tolist()
