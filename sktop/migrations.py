"""What sktop knows of its earlier saved formats. All other code reads only the current one.

Pickle stores an object as the import path of its class and a dict, its state. `upgrade` brings a
state up to date, and `register_old_paths` keeps old import paths working. ``docs/saving.md``
describes the current format, and ``tests/saved`` holds files of each.
"""

import sys
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import numpy as np

State = dict[str, Any]

FORMAT_VERSION = 3
_VERSION_KEY = "sktop_format"


def stamp(state: State) -> State:
    """Return a copy of a state that carries the current format version."""
    return {**state, _VERSION_KEY: FORMAT_VERSION}


def upgrade(state: State, kind: str = "estimator") -> State:
    """Return a saved state in the current format, without its version.

    `kind` is a key of `_MIGRATIONS`. An estimator always carries its version. A part that carries
    none passes through all of its migrations, so these must leave a newer state as it is.
    """
    version = state.get(_VERSION_KEY, None if kind == "estimator" else 1)
    if not isinstance(version, int):
        raise ValueError(
            "This saved model carries no sktop format version, so it is damaged or was not "
            "written by sktop. Save it again from the fitted estimator."
        )
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, but this release of sktop reads formats "
            f"up to {FORMAT_VERSION}. Upgrade sktop to load it."
        )
    state = {key: value for key, value in state.items() if key != _VERSION_KEY}
    for new_version, migrate in _MIGRATIONS[kind].items():
        if new_version > version:
            state = migrate(state)
    return state


# Format 2 added dates, segments, probabilities, and networks of several kinds.


def _estimator_to_2(state: State) -> State:
    if "estimator_" in state:  # a fitted OperatingPointClassifier
        return {**state, "columns_": None, "probabilities_": None}
    if state.get("fitted") is None:
        return state
    fitted = {**state["fitted"], "encoder": None, "probabilities": None, "summary": None}
    if (network := fitted["network"]) is not None:
        kind = {**network, "kind": "ramps", "share": 1.0, "start": 0}
        fitted["network"] = {"encoding": kind.pop("encoding"), "kinds": [kind], "knee": 0.0}
    if (categories := fitted.pop("categories")) is not None:
        names, allow_nan = fitted["feature_names"], network is not None
        fitted["encoder"] = {"names": names, "categories": categories, "allow_nan": allow_nan}
    return {**state, "fitted": fitted}


def _encoder_to_2(state: State) -> State:
    if "columns" in state:
        return state
    return {
        "names": state["names"],
        "n_columns": len(state["categories"]),
        "allow_nan": state["allow_nan"],
        "columns": [
            {"position": position, "kind": "exact_categories", "names": names}
            for position, names in enumerate(state["categories"])
            if names is not None
        ],
        "profile": None,
    }


def _multiclass_loss_to_2(state: State) -> State:
    return {"reduction": "mean", "ignore_index": -100, **state}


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


def _decision_module_to_2(state: State) -> State:
    if "segment" in state:
        return state
    buffers = {"keys": np.empty(0), "cuts": np.array([state["threshold"] or 0.0])}
    return {**state, "segment": None, "_buffers": buffers}


# Format 3 names the kind of each decision rule, stores how a column's text is read, and renames
# parts of the built-in network.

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
    if "segment_" in state:  # the fitted OperatingPointClassifier, whose state is flat
        segment = {**state["segment_"], "profile": None}
        return {**state, "rule_": "segment_thresholds", "segment_": segment}
    if "estimator_" in state:
        return {**state, "rule_": "threshold"}
    if (fitted := state.get("fitted")) is None:
        return state
    if "segment" in fitted:
        added = {"rule": "segment_thresholds", "segment": {**fitted["segment"], "profile": None}}
    elif "coverage" in fitted:
        added = {"rule": "prediction_sets"}
    else:
        added = {"rule": "threshold" if fitted.get("operating_point") else "top_k"}
    return {**state, "fitted": {**fitted, **added, "network": _network_to_3(fitted.get("network"))}}


def _encoder_to_3(state: State) -> State:
    if "constant" in state:
        return state
    columns = [dict(column) for column in state["columns"]]
    for column in columns:
        if column["kind"] == "dates":  # format 2 took hours and weekdays in UTC
            column["zone"] = "UTC" if column.pop("has_zone") else None
    profile = state["profile"] and _profile_to_3(state["profile"])
    return {**state, "columns": columns, "constant": [], "profile": profile}


def _profile_to_3(profile: State) -> State:
    """Keep the checks for missing, unseen and far-off values. Format 2 could make no others."""
    margin = (profile["high"] - profile["low"]) / 2
    holds_numbers, ones = np.isnan(profile["unseen"]), np.ones(len(margin))
    return {
        "columns": np.arange(len(margin)),
        "low": np.where(holds_numbers, profile["low"] - margin, 0),
        "high": profile["high"] + margin,
        "shares": np.fmax([profile["missing"], profile["unseen"], ones, ones], 0.05),
    }


def _decision_module_to_3(state: State) -> State:
    """Rename the segments' attributes, and sort their keys for a binary search."""
    state, keys, thresholds = dict(state), state["_buffers"]["keys"], state["_buffers"]["cuts"]
    order = keys.argsort().tolist()
    state["segment_column"] = state.pop("segment")
    state["_buffers"] = {
        "segment_keys": keys[order],
        "thresholds": thresholds[[0, *(position + 1 for position in order)]],
    }
    return {**state, "_non_persistent_buffers_set": set(state["_buffers"])}


# For each kind of state, the function that takes it to each format in which it changed.
_MIGRATIONS: dict[str, dict[int, Callable[[State], State]]] = {
    "estimator": {2: _estimator_to_2, 3: _estimator_to_3},
    "encoder": {2: _encoder_to_2, 3: _encoder_to_3},
    "multiclass_loss": {2: _multiclass_loss_to_2},
    "feature_layer": {2: _feature_layer_to_2, 3: _network_to_3},
    "table_network": {2: _table_network_to_2, 3: _network_to_3},
    "mean_score": {2: _mean_score_to_2, 3: _network_to_3},
    "decision_module": {2: _decision_module_to_2, 3: _decision_module_to_3},
}

# Modules that saved files name but that no longer exist, and where each of their names is now.
_OLD_PATHS = {
    "sktop.losses.noised_top_k": {
        "ImbalancedNoisedTopKLoss": "sktop.losses:ImbalancedNoisedTopKLoss",
        "NoisedTopKLoss": "sktop.losses:NoisedTopKLoss",
        "noised_kth_largest": "sktop.losses:noised_kth_largest",
    },
    "sktop.losses.ranking": {"blackbox_rank": "sktop.losses:blackbox_rank"},
    "sktop.metrics.sets": {
        "set_coverage": "sktop.metrics:set_coverage",
        "set_size": "sktop.metrics:set_size",
    },
    "sktop.modules.encoding": {"Encoding": "sktop.learners.table.features:FeatureLayer"},
    "sktop.modules.table": {
        "TableModel": "sktop.learners.table.network:MeanScore",
        "TableNetwork": "sktop.learners.table.network:TableNetwork",
    },
    "sktop.persistence": {"StoredTensor": "sktop.saving.tensors:StoredTensor"},
    "sktop.sampling.carried": {
        "CarriedThresholdRow": "sktop.sampling:CarriedThresholdRow",
        "PositiveBuffer": "sktop.sampling:PositiveBuffer",
    },
    "sktop.sampling.samplers": {
        "BalancedSampler": "sktop.sampling:BalancedSampler",
        "ShuffledSampler": "sktop.sampling:ShuffledSampler",
    },
}


def register_old_paths() -> None:
    """Make each old path a module, which imports one of its names only when it is asked for."""
    for path in _OLD_PATHS:
        module = sys.modules.setdefault(path, ModuleType(path))
        vars(module)["__getattr__"] = partial(_find_moved, path)


def _find_moved(path: str, name: str) -> Any:
    if name not in _OLD_PATHS[path]:
        raise AttributeError(f"module {path!r} has no attribute {name!r}")
    return resolve_name(_OLD_PATHS[path][name])
