"""The model of OperatingPointClassifier: a fitted scikit-learn classifier."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_pyarrow_table

from sktop.data.labels import name_labels
from sktop.learners.base import Finish, Model
from sktop.metrics.responses import positive_scores
from sktop.typing import Array, Estimator, Label, Matrix


@dataclass(frozen=True)
class WrappedModel(Model):
    """Scores by the classifier's decision values for the positive class, or its probabilities."""

    estimator: Estimator
    pos_label: Label
    columns: list[str] | None = None  # the names of a frame's columns in fit, in their order

    def scores(self, X: Matrix, finish: Finish) -> Array:
        self.check_order(X)
        scores = positive_scores(self.estimator, X, self.pos_label)
        return finish(scores.astype(np.float64).reshape(-1, 1))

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
        before = positive_scores(self.estimator, restored, self.pos_label)
        if not np.allclose(before, positive_scores(self.estimator, X, self.pos_label)):
            raise ValueError(
                "The feature names should match those that were passed during fit. Feature names "
                f"must be in the same order as they were in fit, {name_labels(self.columns)}, as "
                f"{type(self.estimator).__name__} reads columns by position. Reorder them."
            )

    def attributes(self) -> dict[str, Any]:
        return {"estimator_": self.estimator}

    def edited(self, attributes: Mapping[str, Any]) -> Self:
        return replace(self, estimator=attributes["estimator_"])

    def state(self) -> dict[str, Any]:
        return {**self.attributes(), "columns_": self.columns}


def frame_columns(X: Matrix) -> list[str] | None:
    """Return the names of a data frame's columns."""
    if not is_into_dataframe(X):
        return None
    return list(map(str, X.column_names if is_pyarrow_table(X) else X.columns))
