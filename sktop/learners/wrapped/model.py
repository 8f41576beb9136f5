"""The model of a wrapper: a fitted scikit-learn classifier."""

from dataclasses import dataclass, replace
from typing import Self

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_pyarrow_table

from sktop.data.labels import name_labels
from sktop.goals.base import Goal
from sktop.learners.base import Finish, Model
from sktop.metrics.inputs import check_scores
from sktop.metrics.responses import class_scores, positive_scores
from sktop.metrics.wrappers import final_estimator, fitted_classes
from sktop.typing import Array, Estimator, Floats, Matrix, State

# Stands for a probability of zero, so that every logit is finite.
_LEAST_PROBABILITY = 1e-300


@dataclass(frozen=True)
class WrappedModel(Model):
    """Scores the class that the goal flags, or else every class."""

    estimator: Estimator
    goal: Goal
    columns: list[str] | None = None  # the names of a frame's columns in fit, in their order

    def scores(self, X: Matrix, finish: Finish) -> Array:
        self.check_order(X)
        return finish(self._scores(X))

    def _scores(self, X: Matrix) -> Floats:
        if self.goal.flagged is None:
            return logits(self.estimator, X, self.goal.classes)
        return positive_scores(self.estimator, X, self.goal.pos_label).astype(np.float64)[:, None]

    def check_order(self, X: Matrix) -> None:
        """Raise if a frame's columns have moved, and the classifier reads them by position."""
        names = frame_columns(X)
        if names is None or self.columns is None or names == self.columns:
            return
        place = {name: j for j, name in enumerate(self.columns)}
        order = sorted(range(len(names)), key=lambda j: place.get(names[j], j))
        if order == sorted(order):
            return
        restored = nw.from_native(X, eager_only=True)[:, order].to_native()
        if not np.allclose(self._scores(restored), self._scores(X)):
            raise ValueError(
                "The feature names should match those that were passed during fit. Feature names "
                f"must be in the same order as they were in fit, {name_labels(self.columns)}, as "
                f"{type(self.estimator).__name__} reads columns by position. Reorder them."
            )

    def attributes(self) -> State:
        return {"estimator_": self.estimator}

    def with_attributes(self, attributes: State) -> Self:
        return replace(self, estimator=attributes["estimator_"])

    def state(self) -> State:
        return {"estimator": self.estimator, "columns": self.columns}


def uses_probabilities(estimator: Estimator) -> bool:
    """Return whether `logits` takes the logarithm of probabilities, and not decision values."""
    # An sktop network is exported by its decision values.
    is_network = hasattr(final_estimator(estimator), "to_module")
    return hasattr(estimator, "predict_proba") and not is_network


def logits(estimator: Estimator, X: Matrix, classes: Array) -> Floats:
    """Return a score for each of the classes. One that the classifier lacks ties with its worst."""
    if uses_probabilities(estimator):
        probabilities = check_scores(estimator.predict_proba(X)).astype(np.float64)
        scores = np.log(np.maximum(probabilities, _LEAST_PROBABILITY))
    else:
        scores = class_scores(estimator, X).astype(np.float64)
    if not np.isfinite(scores).all():
        raise ValueError(
            f"{type(final_estimator(estimator)).__name__} gave an infinite score. Check the "
            "input, or use a classifier that has predict_proba."
        )
    known = fitted_classes(estimator).tolist()
    if known == classes.tolist():
        return scores
    column_of = {label: j for j, label in enumerate(known)}
    padded = np.column_stack([scores, scores.min(axis=1)])
    return padded[:, [column_of.get(label, -1) for label in classes.tolist()]]


def frame_columns(X: Matrix) -> list[str] | None:
    """Return the names of a data frame's columns."""
    if not is_into_dataframe(X):
        return None
    return list(map(str, X.column_names if is_pyarrow_table(X) else X.columns))
