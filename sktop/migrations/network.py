"""Earlier formats of the built-in network."""

from typing import Any

import numpy as np

from sktop.typing import State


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


# Format 4 keeps the features' arrays by family. It numbers the columns that the features read from
# zero, with the dates' cycles after them, where older formats put the cycles before all columns.

_FAMILIES_IN_4 = {
    "cycle": "cycles",
    "split": "supervised_bins",
    "bin": "quantile_bins",
    "onehot": "one_hot",
    "target": "target_encoding",
    "smooth": "smooth",
    "sparse": "sparse",
}


def _features_to_4(arrays: State) -> State:
    n_bins = len(arrays["bin_columns"])
    centres = {
        "bin_centres": arrays["centres"][:n_bins],
        "onehot_centres": arrays["centres"][n_bins:],
    }
    parts: State = {}
    for name, array in (arrays | centres).items():
        prefix, _, field = name.partition("_")
        if len(arrays.get(f"{prefix}_columns", ())):
            parts.setdefault(_FAMILIES_IN_4[prefix], {})[field] = np.asarray(array)

    dates = parts["cycles"]["columns"] if "cycles" in parts else np.empty(0, np.int64)
    families = [part for key, part in parts.items() if key not in ("cycles", "sparse")]
    read = np.concatenate([dates, *(part["columns"].ravel() - len(dates) for part in families)])
    columns = np.unique(read[read >= 0])
    for part in families:
        old = part["columns"]
        new = np.searchsorted(columns, old - len(dates))
        part["columns"] = np.where(old < len(dates), len(columns) + old, new)
    if "cycles" in parts:
        parts["cycles"]["columns"] = np.searchsorted(columns, dates)
    return {"sparse": None, **parts, "columns": columns}


def _estimator_to_4(state: State) -> State:
    if (network := (state.get("fitted") or {}).get("network")) is None:
        return state
    network = {**network, "encoding": _features_to_4(network["encoding"])}
    return {**state, "fitted": {**state["fitted"], "network": network}}


def _feature_layer_to_4(state: State) -> State:
    tensors = {**state["_buffers"], "target_keys": state.get("target_keys")}
    arrays = {name: x.numpy(force=True) for name, x in tensors.items() if x is not None}
    like = tensors["centres"]
    return {"layer": _features_to_4(arrays), "dtype": like.dtype, "device": like.device}


MIGRATIONS = {
    "estimator": {3: _estimator_to_3, 4: _estimator_to_4},
    "feature_layer": {3: _network_to_3, 4: _feature_layer_to_4},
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
