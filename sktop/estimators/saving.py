"""A neural estimator's fitted state to and from format 1, which ``docs/saving.md`` describes.

The keys are written out here, not taken from the classes, so that renaming a field or a buffer
cannot change the format.
"""

import copy
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn

from sktop.data.columns import TableEncoder
from sktop.estimators.fitted import Fitted
from sktop.estimators.inputs import Layout
from sktop.metrics import OperatingPointReport
from sktop.modules.encoding import Encoding
from sktop.modules.ensemble import joined, members_of
from sktop.modules.table import TableModel, TableNetwork
from sktop.persistence import StoredTensor

_PLAIN = (
    "n_outputs",
    "positive",
    "batch_size",
    "seed",
    "split",
    "blueprint",
    "history",
    "objective",
    "objective_params",
    "k",
    "temperature",
    "macro",
)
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


def pack(value: Any) -> Any:
    """Return a value with the tensors of any module in it as arrays, and all else as it is."""
    if type(value) is dict:
        return {key: pack(part) for key, part in value.items()}
    if not isinstance(value, nn.Module):
        return value
    attributes = (x for part in value.modules() for x in vars(part).values())
    tensors = [x for x in chain(value.parameters(), value.buffers(), attributes) if _is_plain(x)]
    try:
        return copy.deepcopy(value, {id(tensor): StoredTensor(tensor) for tensor in tensors})
    except (AttributeError, TypeError):  # the module computes with its tensors when it is copied
        return copy.deepcopy(value).cpu()


def _is_plain(value: Any) -> bool:
    if type(value) not in (torch.Tensor, nn.Parameter):
        return False
    return value.layout == torch.strided and not (value.is_quantized or value.is_meta)


def unpack(value: Any) -> Any:
    """Undo `pack`. Modules come back on the CPU."""
    if type(value) is dict:
        return {key: unpack(part) for key, part in value.items()}
    return copy.deepcopy(value) if isinstance(value, nn.Module) else value


def dump_fitted(fitted: Fitted, attributes: dict[str, Any]) -> dict[str, Any]:
    """Return plain state. A module or threshold that the user replaced is saved as it is now."""
    layout, module, report = fitted.layout, attributes["module_"], fitted.operating_point
    is_built_in = isinstance(module, TableModel)
    return {
        **{key: getattr(fitted, key) for key in _PLAIN},
        "classes": fitted.classes.tolist(),
        "classes_dtype": fitted.classes.dtype.str,
        "n_features": layout.n_features,
        "feature_names": layout.names,
        "categories": None if layout.encoder is None else layout.encoder.categories,
        "threshold": attributes.get("threshold_"),
        "operating_point": None if report is None else report.to_dict(),
        "network": _dump_network(module) if is_built_in else None,
        "members": None if is_built_in else [pack(member) for member in members_of(module)],
    }


def load_fitted(state: dict[str, Any]) -> Fitted:
    """Rebuild what `dump_fitted` described."""
    is_built_in = state["network"] is not None
    names, categories, report = (
        state["feature_names"],
        state["categories"],
        state["operating_point"],
    )
    encoder = None if categories is None else TableEncoder(names, categories, is_built_in)
    if is_built_in:
        module: nn.Module = _load_network(state["network"])
    else:
        module = joined([unpack(member) for member in state["members"]]).eval()
    return Fitted(
        **{key: state[key] for key in _PLAIN},
        classes=np.array(state["classes"], dtype=state["classes_dtype"]),
        layout=Layout(state["n_features"], names, encoder),
        module=module,
        threshold=state["threshold"],
        operating_point=None if report is None else OperatingPointReport.from_dict(report),
    )


def _dump_network(model: Any) -> dict[str, Any]:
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


def _load_network(state: dict[str, Any]) -> TableModel:
    encoding = Encoding({key: state["encoding"][key] for key in _ENCODING})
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
    return TableModel(encoding, network)
