"""Members that each mix several kinds of network."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sktop.modules.ensemble import Ensemble
from sktop.modules.threads import has_threads, in_parallel

# A kind's share is in proportion to error ** (-1 / temperature). A small one is not worth its time.
_TEMPERATURE = 0.3
_ERROR_FLOOR = 1e-4
_LEAST_SHARE = 0.08


class Mixture(Ensemble):
    """Kinds that train side by side, on the same batches, but each by its own loss.

    Each kind gives scores of shape (members, rows, outputs). So does the mixture, as their tamed
    mean by `shares`; but in training it gives those of the `running` kinds in turn.

    Attributes
    ----------
    running : list of int
        The kinds that have not stopped.
    itemized : bool
        Whether, outside training, every kind's scores follow the mixture's.
    """

    shares: Tensor

    def __init__(self, kinds: Sequence[nn.Module], shares: Sequence[float], knee: float) -> None:
        super().__init__(kinds)
        self.register_buffer("shares", torch.tensor(shares, dtype=torch.float32))
        self.knee, self.running, self.itemized = knee, list(range(len(kinds))), False

    def forward(self, inputs: Any) -> Tensor:  # type: ignore[override]
        if not self.training:
            scores = torch.stack(in_parallel(lambda kind: kind(inputs), self.members)).float()
            shares = self.shares.view(-1, 1, 1, 1)
            mixed = widen((tame(scores, self.knee) * shares).sum(dim=0), self.knee)
            return torch.cat([mixed, *scores]) if self.itemized else mixed
        kinds = [self.members[kind] for kind in self.running]
        if len(kinds) > 1 and has_threads():
            scores = _SideBySide.apply(kinds, inputs, *(x for own in kinds for x in _trained(own)))
        else:
            scores = torch.cat([kind(inputs) for kind in kinds])
        if scores.requires_grad and len(kinds) > 1:
            # The loss is a mean over the kinds, but none's gradient may depend on their number.
            scores.register_hook(lambda gradient: gradient * len(kinds))
        return scores


def _trained(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


class _SideBySide(torch.autograd.Function):
    """The kinds' scores, with each one's forward and backward pass on a thread of its own."""

    @staticmethod
    def forward(ctx: Any, kinds: list[nn.Module], inputs: Any, *parameters: Tensor) -> Tensor:
        with torch.enable_grad():
            ctx.kinds, ctx.scores = kinds, in_parallel(lambda kind: kind(inputs), kinds)
        return torch.cat(ctx.scores)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        def of_kind(job: tuple[nn.Module, Tensor, Tensor]) -> tuple[Tensor, ...]:
            kind, scores, slope = job
            if not scores.requires_grad:
                return ()
            return torch.autograd.grad(scores, _trained(kind), slope, materialize_grads=True)

        jobs = zip(ctx.kinds, ctx.scores, gradient.chunk(len(ctx.kinds)), strict=True)
        return None, None, *(x for own in in_parallel(of_kind, jobs) for x in own)


def tame(scores: Tensor, knee: float) -> Tensor:
    """Put scores on the scale on which they are averaged: logarithmic beyond a knee, if any.

    One overconfident network would otherwise outvote all others, most of all on hard positives.
    """
    return torch.asinh(scores / knee) if knee else scores


def widen(mean: Tensor, knee: float) -> Tensor:
    """Undo `tame`. ONNX has no sinh in float64."""
    return (mean.exp() - (-mean).exp()) * (knee / 2) if knee else mean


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
