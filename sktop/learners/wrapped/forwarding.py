"""Handing some rows, with their weights and other arguments, on to a wrapped classifier."""

from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from sktop.data.dataset import take
from sktop.data.rows import Indices


def cut_params(params: dict[str, Any], rows: Indices, n_rows: int) -> dict[str, Any]:
    """Return the arguments of fit, of which those with an entry for each row keep only `rows`."""
    return {
        name: take(value, rows) if _is_per_row(name, value, n_rows) else value
        for name, value in params.items()
    }


def _is_per_row(name: str, value: Any, n_rows: int) -> bool:
    if name.endswith(("X_val", "y_val", "sample_weight_val")):
        return False
    if isinstance(value, list | tuple) or type(value).__module__.startswith("pyarrow"):
        return len(value) == n_rows
    return tuple(getattr(value, "shape", ()))[:1] == (n_rows,)


def weight_parameter(estimator: Any) -> str | None:
    """Return the argument of fit that takes row weights to the classifier, without routing."""
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        name = weight_parameter(last)
        return name and f"{step}__{name}"
    if has_fit_parameter(estimator, "params") or has_fit_parameter(estimator, "fit_params"):
        # Searches and other wrappers hand their extra arguments to what they wrap.
        inner = getattr(estimator, "estimator", None)
        return "sample_weight" if inner is None else weight_parameter(inner)
    return None
