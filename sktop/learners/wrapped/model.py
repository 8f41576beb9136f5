"""A fitted classifier, as a model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sktop.learners.base import Finish, Model
from sktop.metrics.responses import positive_scores


@dataclass(frozen=True)
class WrappedModel(Model):
    """Scores by the classifier's decision values for the positive class, or its probabilities."""

    estimator: Any
    pos_label: Any

    def scores(self, X: Any, finish: Finish) -> NDArray[Any]:
        scores = positive_scores(self.estimator, X, self.pos_label)
        return finish(scores.astype(np.float64).reshape(-1, 1))

    def attributes(self) -> dict[str, Any]:
        return {"estimator_": self.estimator}

    def edited(self, attributes: Mapping[str, Any]) -> Self:
        return replace(self, estimator=attributes["estimator_"])

    def state(self) -> dict[str, Any]:
        return self.attributes()
