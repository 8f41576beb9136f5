"""The fitted built-in network, and its part of the saved format."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sktop.data.rows import Indices, Rows
from sktop.learners.schema import Schema
from sktop.learners.table.features import FeatureLayer
from sktop.learners.table.network import MeanScore, TableNetwork
from sktop.learners.torch_model import SAVED_FIELDS, TorchModel

_ROWS_AT_ONCE = 512
# The keys are written out, so that renaming a buffer cannot change the format.
_ENCODING = (
    "ramp_columns",
    "ramp_lows",
    "ramp_widths",
    "flag_columns",
    "flag_codes",
    "centres",
    "wide_columns",
    "wide_scales",
    "wide_gain",
)


class TableModel(TorchModel):
    """Scores on the CPU, in float64."""

    module: MeanScore

    @property
    def n_members(self) -> int:
        return self.module.network.n_members

    def batches(self, rows: Rows, indices: Indices) -> Iterator[Tensor]:
        for start in range(0, len(indices), _ROWS_AT_ONCE):
            batch = rows.take(indices[start : start + _ROWS_AT_ONCE])
            yield self.module.network(self.module.encoding.encode(batch)).mean(dim=0)

    def state(self) -> dict[str, Any]:
        return {**super().state(), "network": _dump_network(self.module)}

    @classmethod
    def from_state(cls, owner: str, state: dict[str, Any]) -> Self:
        schema, module = Schema.from_state(state, allow_nan=True), _load_network(state["network"])
        return cls(owner, schema, module, **{key: state[key] for key in SAVED_FIELDS})


def _dump_network(model: MeanScore) -> dict[str, Any]:
    def array(tensor: torch.Tensor) -> np.ndarray:
        return tensor.float().numpy(force=True)  # exact: they were trained in float32

    network = model.network
    return {
        "encoding": {key: getattr(model.encoding, key).numpy(force=True) for key in _ENCODING},
        "activation": network.activation,
        "cosine": network.cosine,
        "weights": [array(weight) for weight in network.weights],
        "biases": [array(bias) for bias in network.biases],
        "wide_weight": array(network.wide_weight),
    }


def _load_network(state: dict[str, Any]) -> MeanScore:
    encoding = FeatureLayer({key: state["encoding"][key] for key in _ENCODING})
    *hidden_sizes, n_outputs = (weight.shape[2] for weight in state["weights"])
    network = TableNetwork(
        encoding.n_dense,
        encoding.n_wide,
        hidden_sizes,
        n_outputs,
        len(state["wide_weight"]),
        state["activation"],
        state["cosine"],
    )
    tensors = [*network.weights, *network.biases, network.wide_weight]
    arrays = [*state["weights"], *state["biases"], state["wide_weight"]]
    for tensor, array in zip(tensors, arrays, strict=True):
        tensor.detach().copy_(torch.tensor(np.asarray(array)))
    return MeanScore(encoding, network)
