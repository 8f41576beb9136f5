"""The built-in network in training: its initial weights, dropout, gates and L1 penalty."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sktop.learners.table.defaults import MLPConfig
from sktop.learners.table.families.sparse import Bag
from sktop.learners.table.network import TableNetwork
from sktop.modules.ensemble import Mixture
from sktop.training.randomness import Use, stream
from sktop.typing import Indices, Mask

# A gate moves this many times as far as a weight in one step of Adam.
_GATE_SPEED = 3.0


class TrainableNetwork(TableNetwork):
    """A :class:`TableNetwork` with its regularisers.

    Parameters
    ----------
    plain : TableNetwork
        The architecture, and the weights to start from.
    config : MLPConfig
        The regularisers' settings.
    groups : ndarray of int, of shape (features,)
        The features of a group share a gate, and drop out together.
    allowed : ndarray of bool, of shape (members, features)
        The dense features that each member may read.

    Attributes
    ----------
    rng : numpy.random.Generator
        Dropout draws from this, so that other threads do not disturb it.
    """

    groups: Tensor
    allowed: Tensor

    def __init__(
        self, plain: TableNetwork, config: MLPConfig, groups: Indices, allowed: Mask
    ) -> None:
        super().__init__(**plain.architecture)
        self.load_state_dict(plain.state_dict())
        self.config = config
        read = slice(self.start, self.start + self.architecture["n_dense"])
        names, groups = np.unique(groups[read], return_inverse=True)
        self.register_buffer("groups", torch.from_numpy(groups), persistent=False)
        self.register_buffer("allowed", torch.tensor(allowed[:, read, None]), persistent=False)
        shape = (self.n_members, len(names), 1)
        self.gates = nn.Parameter(
            torch.zeros(shape, dtype=torch.float32), requires_grad=config.gates
        )
        self.rng = np.random.default_rng(0)
        self._mask_pools: dict[tuple[float, int], Tensor] = {}

    @torch.no_grad()
    def set_gates(self, n_features: int, scale: float) -> None:
        """Set the gates of the leading features."""
        self.gates[:, self.groups[:n_features]] = (scale - 1) / _GATE_SPEED

    def _dropout_mask(self, shape: Sequence[int], rate: float) -> Tensor:
        """Return a random stretch of one long mask, which is far cheaper than drawing one."""
        size = math.prod(shape)
        if (rate, size) not in self._mask_pools:
            is_kept = np.random.default_rng(0).random(2 * size + 2**14, np.float32) >= rate
            self._mask_pools[rate, size] = torch.from_numpy(is_kept).to(self.gates) / (1 - rate)
        pool = self._mask_pools[rate, size]
        start = int(self.rng.random() * (len(pool) - size))
        return pool[start : start + size].view(*shape)

    def _between_layers(self, hidden: Tensor) -> Tensor:
        if not (self.training and self.config.dropout):
            return hidden
        return hidden * self._dropout_mask(hidden.shape, self.config.dropout)

    def _first_layer(
        self, dense: Tensor, sparse: Bag | Tensor | None, weight: Tensor, bias: Tensor
    ) -> Tensor:
        if self.training and self.config.column_dropout and len(self.groups):
            # The members share a mask, since each has different rows.
            mask = self._dropout_mask(
                (dense.shape[1], self.gates.shape[1]), self.config.column_dropout
            )
            dense = dense * mask.gather(1, self.groups.expand(len(mask), -1))
        return super()._first_layer(dense, sparse, self._gated(weight), bias)

    def _gated(self, weight: Tensor) -> Tensor:
        return weight * ((1 + _GATE_SPEED * self.gates).index_select(1, self.groups) * self.allowed)

    def shrink(self, lr: float) -> None:
        """Take the proximal step of the L1 penalty."""
        weight, step = self.weights[0], self.config.l1 * lr
        if step and weight.grad is not None:  # a frozen or stopped network has none
            weight.data.sub_(weight.data.clamp(-step, step))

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
    """Draw each member's weights from its generator, uniformly within 1/sqrt(inputs)."""
    n_inputs = [weight.shape[1] for weight in network.weights]
    n_inputs[0] += network.sparse_weight.shape[1]
    tensors = [*network.weights, *network.biases, network.sparse_weight]
    for member, rng in enumerate(rngs):
        for tensor, size in zip(tensors, [*n_inputs, *n_inputs, n_inputs[0]], strict=True):
            uniform = 2 * rng.random(tensor.shape[1:], dtype=np.float32) - 1
            tensor[member] = torch.from_numpy(uniform) / math.sqrt(max(size, 1))


class TrainableMixture(Mixture):
    """The built-in networks in training."""

    def trainable(self) -> list[TrainableNetwork]:
        return [network for network in self.networks if isinstance(network, TrainableNetwork)]

    def muon_matrices(self) -> dict[Tensor, tuple[float, float]]:
        """Return the hidden layers that Muon trains, with their factors on its rate and decay."""
        return {
            matrix: (network.config.muon, network.config.decay)
            for network in self.trainable()
            for matrix in list(network.weights)[:-1]
            if network.config.muon and matrix.numel()
        }

    def seed_dropout(self, seed: int, *position: int) -> None:
        for i, network in enumerate(self.trainable()):
            network.rng = stream(seed, Use.MODULE, *position, i)

    def after_step(self, lr: float) -> None:
        for network in self.trainable():
            network.shrink(lr)
