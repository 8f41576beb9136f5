"""Earlier formats of the estimators, and of their decision rules."""

from sktop.typing import State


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
    return {**state, "fitted": {**fitted, **added}}


def _estimator_to_4(state: State) -> State:
    added = {"table": None, "is_edited": False}
    if "params" in state:
        return {**state, "fitted": state["fitted"] and state["fitted"] | added}
    # An OperatingPointClassifier's state was flat, with "_" at the end of each fitted key.
    keys = "estimator classes pos_label columns rule operating_point threshold thresholds segment"
    names = {f"{key}_": key for key in [*keys.split(), "probabilities"]}
    params = {name: value for name, value in state.items() if name not in names}
    if not (wrapped := {key: state[name] for name, key in names.items() if name in state}):
        return {"params": params, "wrapped": None}
    positive = wrapped["classes"].tolist().index(wrapped["pos_label"])
    return {"params": params, "wrapped": {**wrapped, **added, "positive": positive}}


MIGRATIONS = {"estimator": {2: _estimator_to_2, 3: _estimator_to_3, 4: _estimator_to_4}}
OLD_PATHS = {
    "sktop.learners.wrapped.folds": {
        "FoldAverage": "sktop.migrations.old_folds:FoldAverage",
        "FoldMedian": "sktop.learners.wrapped.cross_fit:FoldMedian",
    },
    "sktop.metrics.sets": {
        "set_coverage": "sktop.metrics:set_coverage",
        "set_size": "sktop.metrics:set_size",
    },
}
