"""Earlier formats of the built-in network."""

from typing import Any

import numpy as np

from sktop.typing import State


def _feature_layer_to_2(state: State) -> State:
    if "n_dense" in state:
        return state
    buffers = state["_buffers"]
    integers, floats = buffers["ramp_columns"].new_empty, buffers["centres"].new_empty
    empty = {
        **{f"{name}_columns": integers(0) for name in ("cycle", "step", "smooth")},
        **{f"cycle_{name}": floats(0) for name in ("units", "lengths")},
        **{f"step_{name}": floats(0, 0, 0) for name in ("lows", "widths", "centres")},
        **{f"smooth_{name}": floats(0) for name in ("centres", "scales")},
        "rate_columns": integers(0, 0),
        "rate_bounds": integers(0),
        "rate_tables": floats(0, 0, 0),
    }
    # Only sparse batches use this index of the columns, and a module's forward takes none.
    sparse_index = {"_narrow": np.empty(0, np.int64), "_place": np.empty(0, np.int32)}
    return {
        **state,
        **sparse_index,
        "_buffers": {**buffers, **empty},
        "rate_keys": floats(0).double(),
        "n_tables": 1,
        "n_rates": 0,
        "n_dense": len(buffers["centres"]),
        "n_wide": len(buffers["wide_columns"]),
        "_most_keys": 0,
    }


def _table_network_to_2(state: State) -> State:
    return {"kind": "ramps", "start": 0, **state}


def _mean_score_to_2(state: State) -> State:
    if "network" not in state["_modules"]:
        return state
    modules = dict(state["_modules"])
    networks = [modules.pop("network")]
    return {**state, "_modules": modules, "networks": networks, "shares": [1.0], "knee": 0.0}


_NETWORK_NAMES_IN_3 = {
    **{f"step_{x}": f"split_{x}" for x in ("columns", "lows", "widths", "centres")},
    **{f"ramp_{x}": f"bin_{x}" for x in ("columns", "lows", "widths")},
    **{f"flag_{x}": f"onehot_{x}" for x in ("columns", "codes")},
    **{f"rate_{x}": f"target_{x}" for x in ("columns", "bounds", "keys", "tables")},
    **{f"wide_{x}": f"sparse_{x}" for x in ("columns", "scales", "gain", "weight")},
    "n_wide": "n_sparse",
    "n_rates": "n_target_features",
    "_narrow": "_dense_columns",
    "knee": "asinh_scale",
}


def _network_to_3(state: Any) -> Any:
    """Rename the keys in a state of the built-in network, or of one of its modules."""
    if isinstance(state, list):
        return [_network_to_3(part) for part in state]
    if not isinstance(state, dict):
        return state
    return type(state)((_NETWORK_NAMES_IN_3.get(k, k), _network_to_3(x)) for k, x in state.items())


def _estimator_to_3(state: State) -> State:
    if (fitted := state.get("fitted")) is None:
        return state
    return {**state, "fitted": {**fitted, "network": _network_to_3(fitted.get("network"))}}


MIGRATIONS = {
    "estimator": {3: _estimator_to_3},
    "feature_layer": {2: _feature_layer_to_2, 3: _network_to_3},
    "table_network": {2: _table_network_to_2, 3: _network_to_3},
    "mean_score": {2: _mean_score_to_2, 3: _network_to_3},
}
OLD_PATHS = {
    "sktop.modules.encoding": {"Encoding": "sktop.learners.table.features:FeatureLayer"},
    "sktop.modules.table": {
        "TableModel": "sktop.learners.table.network:MeanScore",
        "TableNetwork": "sktop.learners.table.network:TableNetwork",
    },
}
