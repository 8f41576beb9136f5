"""The classifiers of a cross-fit, as one. Saved models name these classes and their attributes."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if

from sktop.metrics.responses import positive_scores
from sktop.typing import Array, Label, Matrix


class FoldAverage(ClassifierMixin, BaseEstimator):
    """The mean score of fitted classifiers, as models of format 2 hold it."""

    _combine: Any = staticmethod(np.mean)

    def __init__(self, estimators: list[Any], pos_label: Label) -> None:
        self.estimators, self.pos_label = estimators, pos_label

    @property
    def estimators_(self) -> list[Any]:
        return self.estimators

    @property
    def classes_(self) -> Array:
        return self.estimators[0].classes_

    @property
    def n_features_in_(self) -> int:
        return self.estimators[0].n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        return self.estimators[0].feature_names_in_

    def decision_function(self, X: Matrix) -> Array:
        """Return the combined score of the positive class, signed for ``classes_[1]``."""
        by_fold = [positive_scores(estimator, X, self.pos_label) for estimator in self.estimators]
        scores = self._combine(by_fold, axis=0)
        return scores if self.classes_[1] == self.pos_label else -scores

    @available_if(lambda self: hasattr(self.estimators[0], "predict_proba"))
    def predict_proba(self, X: Matrix) -> Array:
        """Return the combined probabilities."""
        return self._combine([estimator.predict_proba(X) for estimator in self.estimators], axis=0)


class FoldMedian(FoldAverage):
    """The median score of fitted classifiers.

    The threshold is set on single classifiers' scores. Where these are mostly 0 or 1, as a tree's
    are, a mean passes it as soon as one classifier does, and so far more often than any of them.
    """

    _combine: Any = staticmethod(np.median)
