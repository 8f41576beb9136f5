"""Handing some rows, with their weights, groups and other arguments, on to a wrapped classifier."""

from operator import length_hint

from sklearn import get_config
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object, process_routing
from sklearn.utils.validation import has_fit_parameter

from sktop.data.checks import warn
from sktop.data.dataset import take
from sktop.metrics.wrappers import final_estimator, walk_estimators
from sktop.typing import Estimator, Floats, Indices, Label, Params, Vector


def given_pos_label(estimator: Estimator) -> Label:
    """Return the outermost `pos_label` that is set on an estimator or within it."""
    labels = (
        getattr(inner, "pos_label", None) for inner in walk_estimators(estimator, same_labels=True)
    )
    return next((label for label in labels if label is not None), None)


def route(
    wrapper: Estimator, weights: Floats | None, groups: Vector, params: Params
) -> tuple[Params, Params]:
    """Return the arguments of the wrapped classifier's fit, and those of the splitter's split."""
    estimator, grouping = wrapper.estimator, {} if groups is None else {"groups": groups}
    pipelines = (x for x in walk_estimators(estimator) if isinstance(x, Pipeline))
    steps = (step for pipeline in pipelines for _, step in pipeline.steps)
    sampler = next((step for step in steps if hasattr(step, "fit_resample")), None)
    if sampler is not None and weights is not None:
        raise ValueError(
            f"{type(sampler).__name__} changes the rows, so sample_weight no longer fits them. "
            "Drop one of the two; or fit the pipeline yourself, and pass it in a FrozenEstimator "
            "with new rows and their weights."
        )
    if get_config()["enable_metadata_routing"]:
        weighting = {} if weights is None else {"sample_weight": weights}
        routed = process_routing(wrapper, "fit", **weighting, **grouping, **params)
        fit_params = dict(routed.estimator.fit)
        if sampler is not None:
            fit_params.pop("groups", None)  # the rows change on the way
        return fit_params, dict(routed.splitter.split)
    extra = dict.fromkeys(_group_parameters(estimator), groups) if grouping else {}
    if weights is None:
        return extra | params, grouping
    if (name := _weight_parameter(estimator)) is None:
        warn(
            f"{type(final_estimator(estimator)).__name__} takes no sample_weight, so the "
            "weights act only on the threshold, and zeros drop their rows. To weight the "
            "training too, use a classifier that takes weights."
        )
        return extra | params, grouping
    return {name: weights, **extra, **params}, grouping


def _group_parameters(estimator: Estimator) -> list[str]:
    """Return the arguments of fit that take groups to where they are wanted, without routing."""
    if has_fit_parameter(estimator, "groups"):
        return ["groups"]
    if isinstance(estimator, Pipeline):
        if any(hasattr(step, "fit_resample") for _, step in estimator.steps):
            return []  # the rows change on the way
        name, last = estimator.steps[-1]
        return [f"{name}__{inner}" for inner in _group_parameters(last)]
    if not hasattr(estimator, "param_grid") and not hasattr(estimator, "param_distributions"):
        return []
    # A search keeps "groups" for its splitter, and hands any other name on.
    splits_by_group = get_routing_for_object(estimator.cv).consumes("split", ["groups"])
    inner = [name for name in _group_parameters(estimator.estimator) if name != "groups"]
    return [*splits_by_group, *inner]


def params_of_rows(params: Params, rows: Indices, n_rows: int) -> Params:
    """Return the arguments of fit, of which those with an entry for each row keep only `rows`."""
    return {
        name: take(value, rows) if _is_per_row(name, value, n_rows) else value
        for name, value in params.items()
    }


def _is_per_row(name: str, value: object, n_rows: int) -> bool:
    if name.endswith(("X_val", "y_val", "sample_weight_val")):
        return False
    if isinstance(value, list | tuple) or type(value).__module__.startswith("pyarrow"):
        return length_hint(value) == n_rows
    return tuple(getattr(value, "shape", ()))[:1] == (n_rows,)


def _weight_parameter(estimator: Estimator) -> str | None:
    """Return the argument of fit that takes row weights to the classifier, without routing."""
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    if isinstance(estimator, OneVsOneClassifier | OneVsRestClassifier | OutputCodeClassifier):
        raise ValueError(
            f"{type(estimator).__name__} passes sample_weight on only with metadata routing. "
            "Wrap its estimator directly; or call "
            "sklearn.set_config(enable_metadata_routing=True) and set_fit_request."
        )
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        name = _weight_parameter(last)
        return name and f"{step}__{name}"
    if has_fit_parameter(estimator, "params") or has_fit_parameter(estimator, "fit_params"):
        # Searches and other wrappers hand their extra arguments to what they wrap.
        inner = getattr(estimator, "estimator", None)
        return "sample_weight" if inner is None else _weight_parameter(inner)
    return None
