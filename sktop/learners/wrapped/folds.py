"""The classifiers of a cross-fit, as one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if

from sktop.metrics.responses import positive_scores


class FoldAverage(ClassifierMixin, BaseEstimator):
    """The mean score of fitted classifiers. Its path and its attributes are part of the format."""

    def __init__(self, estimators: list[Any], pos_label: Any) -> None:
        self.estimators, self.pos_label = estimators, pos_label

    @property
    def estimators_(self) -> list[Any]:
        return self.estimators

    @property
    def classes_(self) -> NDArray[Any]:
        return self.estimators[0].classes_

    @property
    def n_features_in_(self) -> int:
        return self.estimators[0].n_features_in_

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        return self.estimators[0].feature_names_in_

    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return the mean score of the positive class, signed for ``classes_[1]``."""
        mean = np.mean([positive_scores(x, X, self.pos_label) for x in self.estimators], axis=0)
        return mean if self.classes_[1] == self.pos_label else -mean

    @available_if(lambda self: hasattr(self.estimators[0], "predict_proba"))
    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Return the mean probabilities."""
        return np.mean([estimator.predict_proba(X) for estimator in self.estimators], axis=0)
