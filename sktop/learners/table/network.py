"""The built-in network: several small MLPs in one batched module."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sktop.learners.table.features import Bag, FeatureLayer, Features
from sktop.modules.cosine import unit_length

ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh}
# A gate moves this many times as far as a weight in one step of Adam.
_GATE_SPEED = 3.0


class TableNetwork(nn.Module):
    """Members that map encoded features to scores. Every tensor's first dimension is the member.

    Parameters
    ----------
    n_dense, n_wide : int
        The numbers of dense and of sparse features.
    hidden_sizes : sequence of int
        The widths of the hidden layers.
    n_outputs, n_members : int
    activation : {"relu", "tanh"}
    cosine : bool
        Whether the last layer gives cosines, as :class:`CosineHead` does.
    """

    def __init__(
        self,
        n_dense: int,
        n_wide: int,
        hidden_sizes: Sequence[int],
        n_outputs: int,
        n_members: int,
        activation: str,
        cosine: bool,
    ) -> None:
        super().__init__()
        self.architecture = {
            "n_dense": n_dense,
            "n_wide": n_wide,
            "hidden_sizes": list(hidden_sizes),
            "n_outputs": n_outputs,
            "n_members": n_members,
            "activation": activation,
            "cosine": cosine,
        }
        self.n_members, self.activation, self.cosine = n_members, activation, cosine

        def zeros(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.zeros(n_members, *shape, dtype=torch.float32))

        sizes = [n_dense, *hidden_sizes, n_outputs]
        self.weights = nn.ParameterList(zeros(a, b) for a, b in pairwise(sizes))
        self.biases = nn.ParameterList(zeros(1, b) for b in sizes[1:])
        self.wide_weight = zeros(n_wide, sizes[1])

    def forward(self, features: Features) -> Tensor:
        """Score features of shape (members, rows, ...), or (rows, ...) for all members alike."""
        weights, biases = list(self.weights), list(self.biases)
        hidden = self._first_layer(features, weights[0]) + biases[0]
        for layer in range(1, len(weights)):
            hidden = self._between_layers(ACTIVATIONS[self.activation](hidden))
            if self.cosine and layer == len(weights) - 1:
                return unit_length(hidden) @ unit_length(weights[layer].mT).mT
            hidden = torch.baddbmm(biases[layer], hidden, weights[layer])
        return hidden

    def _between_layers(self, hidden: Tensor) -> Tensor:
        return hidden

    def _first_layer(self, features: Features, weight: Tensor) -> Tensor:
        dense, wide = features
        hidden = dense @ weight
        if wide is None:
            return hidden
        if not isinstance(wide, Bag):
            return hidden + wide @ self.wide_weight
        if dense.ndim == 2:
            return hidden + torch.stack([_sum_rows(table, wide) for table in self.wide_weight])
        # Each member has rows of its own, and the bag's columns point into its part of the table.
        return hidden + _sum_rows(self.wide_weight.flatten(0, 1), wide).view(hidden.shape)


def _sum_rows(table: Tensor, bag: Bag) -> Tensor:
    return F.embedding_bag(
        bag.columns,
        table,
        bag.starts,
        mode="sum",
        per_sample_weights=bag.values,
        include_last_offset=True,
    )


class TrainableTableNetwork(TableNetwork):
    """A :class:`TableNetwork` with what only training needs.

    It draws from generators of its own, so that fits in parallel threads do not disturb each other.

    Parameters
    ----------
    plain : TableNetwork
        The architecture, and the weights to start from.
    group_sizes : ndarray of int
        The lengths of the runs of dense features that come from one column.
    dropout, column_dropout : float
        The shares of hidden units and of whole columns that are hidden from a training row.
    gates : bool
        Whether each column has a learned scale, by which noise columns fade out together.
    l1 : float
        After each step, the dense first-layer weights move this share of the learning rate
        towards zero.
    """

    groups: Tensor

    def __init__(
        self,
        plain: TableNetwork,
        group_sizes: np.ndarray,
        *,
        dropout: float,
        column_dropout: float,
        gates: bool,
        l1: float,
    ) -> None:
        super().__init__(**plain.architecture)  # type: ignore[arg-type]
        self.load_state_dict(plain.state_dict())
        self.dropout, self.column_dropout, self.l1 = dropout, column_dropout, l1
        self._group_sizes = group_sizes
        groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
        self.register_buffer("groups", torch.from_numpy(groups), persistent=False)
        shape = (self.n_members, len(group_sizes), 1)
        self.gates = nn.Parameter(torch.zeros(shape, dtype=torch.float32), requires_grad=gates)
        self.rng = np.random.default_rng(0)

    def _kept(self, shape: Sequence[int], rate: float) -> tuple[np.ndarray, np.float32]:
        """Return a dropout mask and its scale. Random bytes cost a tenth of torch's own draws."""
        size, level = math.prod(shape), min(round(256 * rate), 255)
        noise = self.rng.bit_generator.random_raw(size // 8 + 1).view(np.uint8)[:size]
        return (noise >= level).reshape(shape), np.float32(256 / (256 - level))

    def _between_layers(self, hidden: Tensor) -> Tensor:
        if not (self.training and self.dropout):
            return hidden
        kept, scale = self._kept(hidden.shape, self.dropout)
        return hidden * torch.from_numpy(kept * scale).to(hidden, non_blocking=hidden.is_cuda)

    def _first_layer(self, features: Features, weight: Tensor) -> Tensor:
        dense, wide = features
        if self.training and self.column_dropout and dense.shape[-1]:
            kept, scale = self._kept(
                (*dense.shape[:-1], len(self._group_sizes)), self.column_dropout
            )
            mask = np.repeat(kept * scale, self._group_sizes, axis=-1)
            dense = dense * torch.from_numpy(mask).to(dense, non_blocking=dense.is_cuda)
        return super()._first_layer(Features(dense, wide), self._gated(weight))

    def _gated(self, weight: Tensor) -> Tensor:
        return weight * (1 + _GATE_SPEED * self.gates).index_select(1, self.groups)

    @torch.no_grad()
    def shrink(self, lr: float) -> None:
        """Take the proximal step of the L1 penalty."""
        if self.l1 and self.weights[0].requires_grad:
            self.weights[0].sub_(self.weights[0].clamp(-self.l1 * lr, self.l1 * lr))

    @torch.no_grad()
    def plain(self) -> TableNetwork:
        """Return a copy on the CPU that gives the same scores, with the gates folded in."""
        state = {**self.state_dict(), "weights.0": self._gated(self.weights[0])}
        del state["gates"]
        network = TableNetwork(**self.architecture)  # type: ignore[arg-type]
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


class MeanScore(nn.Module):
    """The fitted built-in network: from a numeric batch to the members' mean score, in float64."""

    def __init__(self, encoding: FeatureLayer, network: TableNetwork) -> None:
        super().__init__()
        self.encoding = encoding
        self.network = network.double()
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        """Map (rows, columns) to (rows, outputs)."""
        return self.network(self.encoding(x)).mean(dim=0)
