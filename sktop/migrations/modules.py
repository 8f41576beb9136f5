"""Earlier formats of losses, samplers, and fitted or exported modules."""

import numpy as np

from sktop.typing import State


def _multiclass_loss_to_2(state: State) -> State:
    return {"reduction": "mean", "ignore_index": -100, **state}


def _decision_module_to_2(state: State) -> State:
    if "segment" in state:
        return state
    buffers = {"keys": np.empty(0), "cuts": np.array([state["threshold"] or 0.0])}
    return {**state, "segment": None, "_buffers": buffers}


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


def _estimator_to_4(state: State) -> State:
    if "blueprint" not in (state.get("fitted") or {}):
        return state
    fitted = dict(state["fitted"])
    fitted["module_digest"] = fitted.pop("blueprint")
    return {**state, "fitted": fitted}


MIGRATIONS = {
    "estimator": {4: _estimator_to_4},
    "multiclass_loss": {2: _multiclass_loss_to_2},
    "decision_module": {2: _decision_module_to_2, 3: _decision_module_to_3},
}
OLD_PATHS = {
    "sktop.losses.noised_top_k": {
        "ImbalancedNoisedTopKLoss": "sktop.losses:ImbalancedNoisedTopKLoss",
        "NoisedTopKLoss": "sktop.losses:NoisedTopKLoss",
        "noised_kth_largest": "sktop.losses:noised_kth_largest",
    },
    "sktop.losses.ranking": {"blackbox_rank": "sktop.losses:blackbox_rank"},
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
