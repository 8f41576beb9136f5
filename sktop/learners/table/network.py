"""The built-in network: small MLPs of a few kinds, each kind in one batched module."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sktop.learners.table.families.sparse import Bag
from sktop.learners.table.features import FeatureLayer, Features
from sktop.migrations import upgrade
from sktop.modules.cosine import unit_length
from sktop.modules.ensemble import weighted_mean
from sktop.typing import Params, State

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "silu": F.silu,
}


class TableNetwork(nn.Module):
    """The MLPs of one kind, from features to scores. Every tensor's first dimension is the member.

    Parameters
    ----------
    n_dense, n_sparse : int
        The numbers of dense and of sparse features that it reads.
    hidden_sizes : sequence of int
        The widths of the hidden layers.
    n_outputs, n_members : int
    activation : {"relu", "tanh", "silu"}
    cosine : bool
        Whether the last layer gives cosines, as :class:`CosineHead` does.
    kind : str
    start : int
        The first of the dense features that it reads.
    """

    def __init__(
        self,
        n_dense: int,
        n_sparse: int,
        hidden_sizes: Sequence[int],
        n_outputs: int,
        n_members: int,
        activation: str,
        cosine: bool,
        kind: str,
        start: int,
    ) -> None:
        super().__init__()
        self.architecture: Params = {
            "n_dense": n_dense,
            "n_sparse": n_sparse,
            "hidden_sizes": list(hidden_sizes),
            "n_outputs": n_outputs,
            "n_members": n_members,
            "activation": activation,
            "cosine": cosine,
            "kind": kind,
            "start": start,
        }
        self.n_members, self.activation, self.cosine = n_members, activation, cosine
        self.kind, self.start = kind, start

        def zeros(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.zeros(n_members, *shape, dtype=torch.float32))

        sizes = [n_dense, *hidden_sizes, n_outputs]
        self.weights = nn.ParameterList(zeros(a, b) for a, b in pairwise(sizes))
        self.biases = nn.ParameterList(zeros(1, b) for b in sizes[1:])
        self.sparse_weight = zeros(n_sparse, sizes[1])

    def __setstate__(self, state: State) -> None:
        super().__setstate__(upgrade(state, "table_network"))

    def forward(self, features: Features) -> Tensor:
        """Return scores (members, rows, outputs), of one batch or of one for each member."""
        weights, biases = list(self.weights.parameters()), list(self.biases.parameters())
        dense = features.dense[..., self.start : self.start + weights[0].shape[1]]
        hidden = self._first_layer(dense, features.sparse, weights[0], biases[0])
        for layer in range(1, len(weights)):
            hidden = self._between_layers(ACTIVATIONS[self.activation](hidden))
            if self.cosine and layer == len(weights) - 1:
                return unit_length(hidden) @ unit_length(weights[layer].mT).mT
            if weights[layer].shape[2] == 1:  # twice as fast as a product with a single column
                return (hidden * weights[layer].mT).sum(dim=2, keepdim=True) + biases[layer]
            hidden = torch.baddbmm(biases[layer], hidden, weights[layer])
        return hidden

    def _between_layers(self, hidden: Tensor) -> Tensor:
        return hidden

    def _first_layer(
        self, dense: Tensor, sparse: Bag | Tensor | None, weight: Tensor, bias: Tensor
    ) -> Tensor:
        hidden = torch.baddbmm(bias, dense.expand(self.n_members, -1, -1), weight)
        if sparse is None or not self.sparse_weight.shape[1]:
            return hidden
        if not isinstance(sparse, Bag):
            return hidden + sparse @ self.sparse_weight
        if len(sparse.starts) - 1 == dense.shape[1]:
            return hidden + torch.stack([_sum_rows(table, sparse) for table in self.sparse_weight])
        # Each member has different rows, and the bag's columns point into its part of the table.
        return hidden + _sum_rows(self.sparse_weight.flatten(0, 1), sparse).view(hidden.shape)


def _sum_rows(table: Tensor, bag: Bag) -> Tensor:
    return F.embedding_bag(
        bag.columns,
        table,
        bag.starts,
        mode="sum",
        per_sample_weights=bag.values,
        include_last_offset=True,
    )


class MeanScore(nn.Module):
    """The fitted built-in network: from a numeric batch to the members' mean score, in float64.

    Each kind of network counts by its share, in the mean of `weighted_mean`.
    """

    casts_its_input = True  # but only after it has read dates and exact values

    def __init__(
        self,
        encoding: FeatureLayer,
        networks: Sequence[TableNetwork],
        shares: Sequence[float],
        asinh_scale: float = 0.0,
    ) -> None:
        super().__init__()
        self.encoding = encoding
        self.networks: Any = nn.ModuleList(networks).double()
        self.shares, self.asinh_scale = list(shares), asinh_scale
        self.eval()

    def __setstate__(self, state: State) -> None:
        super().__setstate__(upgrade(state, "mean_score"))
        self.networks = nn.ModuleList(self.networks)  # a migration gives a plain list

    def forward(self, x: Tensor) -> Tensor:
        """Map (rows, columns) to (rows, outputs)."""
        return self.score(self.encoding(x))

    def score(self, features: Features) -> Tensor:
        """Map encoded rows to (rows, outputs)."""
        used = [kind for kind, share in enumerate(self.shares) if share]
        scores = [self.networks[kind](features) for kind in used]
        return weighted_mean(scores, [self.shares[kind] for kind in used], self.asinh_scale)
