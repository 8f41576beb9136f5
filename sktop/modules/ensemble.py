"""Averaging the scores of several networks: an ensemble's equally, and a mixture's by shares."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sktop.modules.user_module import logits_of

# A network's share is in proportion to error ** (-1 / temperature). A small one is not worth its
# time.
_TEMPERATURE = 0.3
_ERROR_FLOOR = 1e-4
_MIN_SHARE = 0.08


class Ensemble(nn.Module):
    """The mean of several modules' scores."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, *args: Tensor, **kwargs: Tensor) -> Tensor:
        return torch.stack([logits_of(m(*args, **kwargs)) for m in self.members]).mean(dim=0)


def members_of(module: nn.Module) -> list[nn.Module]:
    """Return an ensemble's members. Any other module is its own only member."""
    return list(module.members) if isinstance(module, Ensemble) else [module]


def joined(members: Sequence[nn.Module]) -> nn.Module:
    """Return the ensemble of these members, or the member if there is only one."""
    return members[0] if len(members) == 1 else Ensemble(members)


class Mixture(nn.Module):
    """Different networks that train side by side on the same batches, each by its own loss.

    This is what a fit trains. The user's module is a mixture of one network.

    Parameters
    ----------
    networks : sequence of Module
        Each maps a loaded batch to scores of shape (members, rows, outputs).
    shares : sequence of float
        Their weights in the mean score.
    asinh_scale : float
        That of `weighted_mean`.

    Attributes
    ----------
    running : list of int
        The networks that early stopping has not ended.
    """

    shares: Tensor

    def __init__(
        self,
        networks: Sequence[nn.Module],
        shares: Sequence[float] = (1.0,),
        asinh_scale: float = 0.0,
    ) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.register_buffer("shares", torch.tensor(shares, dtype=torch.float32))
        self.asinh_scale, self.running = asinh_scale, list(range(len(networks)))

    def forward(self, inputs: object) -> Tensor:
        """Return the mean scores; in training, the running networks' scores one after the other."""
        if not self.training:
            return self.mean_and_each(inputs)[0]
        scores = [network(inputs) for i, network in enumerate(self.networks) if i in self.running]
        if len(scores) == 1:
            return scores[0]
        joined, n_running = torch.cat(scores), len(scores)
        if joined.requires_grad:
            # The loss is a mean over the networks, but no gradient may depend on how many run.
            joined.register_hook(lambda gradient: gradient * n_running)
        return joined

    def mean_and_each(self, inputs: object) -> Tensor:
        """Return the mean scores stacked on each network's. A single one's are given only once."""
        scores = [network(inputs).float() for network in self.networks]
        if len(scores) == 1:
            return scores[0][None]
        mean = weighted_mean([x[None] for x in scores], self.shares.tolist(), self.asinh_scale)
        return torch.stack([mean, *scores])

    def weigh(self, errors: Sequence[float]) -> None:
        """Set the shares from the networks' validation errors."""
        self.shares.copy_(torch.tensor(shares_by_error(errors)))

    def seed_dropout(self, seed: int, *position: int) -> None:
        """Seed the networks' own generators, if they have any, at the start of an epoch."""

    def after_step(self, lr: float) -> None:
        """Take the proximal step of a penalty, if the networks have one."""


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
    """Return the networks' shares, which sum to 1, from their validation errors."""
    logs = np.log(np.add(errors, _ERROR_FLOOR))
    shares = np.exp((logs.min() - logs) / _TEMPERATURE)
    shares[shares < _MIN_SHARE * shares.sum()] = 0
    return (shares / shares.sum()).tolist()
