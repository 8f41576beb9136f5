"""What only the training of the built-in network needs: dropout, gates and the L1 step."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sktop.learners.table.defaults import Kind
from sktop.learners.table.features import Features
from sktop.learners.table.network import TableNetwork

# A gate moves this many times as far as a weight in one step of Adam.
_GATE_SPEED = 3.0


def _dropout_mask(shape: Sequence[int], rate: float, rng: np.random.Generator) -> Tensor:
    """Random bytes cost a tenth of torch's own draws."""
    size, level = math.prod(shape), min(round(256 * rate), 255)
    noise = rng.bit_generator.random_raw(size // 8 + 1).view(np.uint8)[:size]
    return torch.from_numpy((noise >= level).reshape(shape) * np.float32(256 / (256 - level)))


class TrainableNetwork(TableNetwork):
    """A :class:`TableNetwork` in training.

    It draws from a generator of its own, so that other threads do not disturb it.

    Parameters
    ----------
    plain : TableNetwork
        The architecture, and the weights to start from.
    groups : ndarray of int
        The group of each of the layer's dense features, which is mostly its column.
    kind : Kind
        Its regularisers.
    """

    groups: Tensor

    def __init__(self, plain: TableNetwork, groups: np.ndarray, kind: Kind) -> None:
        super().__init__(**{"kind": plain.kind, "start": plain.start, **plain.architecture})
        self.load_state_dict(plain.state_dict())
        self.dropout, self.column_dropout, self.l1 = kind.dropout, kind.column_dropout, kind.l1
        own = groups[self.start : self.start + self.architecture["n_dense"]]
        names, own = np.unique(own, return_inverse=True)
        self.register_buffer("groups", torch.from_numpy(own), persistent=False)
        shape = (self.n_members, len(names), 1)
        self.gates = nn.Parameter(torch.zeros(shape, dtype=torch.float32), requires_grad=kind.gates)
        self.rng = np.random.default_rng(0)

    @torch.no_grad()
    def start_gates(self, n_features: int, scale: float) -> None:
        """Set the gates of the leading features."""
        self.gates[:, self.groups[:n_features]] = (scale - 1) / _GATE_SPEED

    def _between_layers(self, hidden: Tensor) -> Tensor:
        if not (self.training and self.dropout):
            return hidden
        return hidden * _dropout_mask(hidden.shape, self.dropout, self.rng).to(hidden)

    def _first_layer(self, features: Features, weight: Tensor, bias: Tensor) -> Tensor:
        dense, wide = features
        if self.training and self.column_dropout and len(self.groups):
            # The members share a mask, since each has rows of its own.
            shape = (dense.shape[1], self.gates.shape[1])
            mask = _dropout_mask(shape, self.column_dropout, self.rng).to(dense)
            mask = mask.gather(1, self.groups.expand(len(mask), -1))
            stop = self.start + len(self.groups)
            dense = dense[..., :stop] * nn.functional.pad(mask, (self.start, 0))
        return super()._first_layer(Features(dense, wide), self._gated(weight), bias)

    def _gated(self, weight: Tensor) -> Tensor:
        return weight * (1 + _GATE_SPEED * self.gates).index_select(1, self.groups)

    @torch.no_grad()
    def shrink(self, lr: float) -> None:
        """Take the proximal step of the L1 penalty."""
        weight = self.weights[0]
        if self.l1 and weight.grad is not None:
            weight.sub_(weight.clamp(-self.l1 * lr, self.l1 * lr))

    @torch.no_grad()
    def plain(self) -> TableNetwork:
        """Return a copy on the CPU that gives the same scores, with the gates folded in."""
        state = {**self.state_dict(), "weights.0": self._gated(self.weights[0])}
        del state["gates"]
        network = TableNetwork(**self.architecture)
        network.load_state_dict(state)
        return network


@torch.no_grad()
def initialize(network: TableNetwork, rngs: Sequence[np.random.Generator]) -> None:
    """Draw each member's weights from its own generator, uniform within 1/sqrt(inputs)."""
    n_inputs = [weight.shape[1] for weight in network.weights]
    n_inputs[0] += network.wide_weight.shape[1]
    tensors = [*network.weights, *network.biases, network.wide_weight]
    for member, rng in enumerate(rngs):
        for tensor, size in zip(tensors, [*n_inputs, *n_inputs, n_inputs[0]], strict=True):
            uniform = 2 * rng.random(tensor.shape[1:], dtype=np.float32) - 1
            tensor[member] = torch.from_numpy(uniform) / math.sqrt(max(size, 1))
