"""The classifiers of a cross-fit, as one. Saved models name this class and its attributes."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if

from sktop.learners.wrapped.model import logits
from sktop.metrics.responses import positive_scores
from sktop.typing import Array, Estimator, Label, Matrix


class FoldMedian(ClassifierMixin, BaseEstimator):
    """The median score of fitted classifiers: for `pos_label`, or if that is None for each class.

    The threshold is set on single classifiers' scores. Where these are mostly 0 or 1, as a tree's
    are, a mean passes it as soon as one classifier does, and so far more often than any of them.
    """

    __module__ = "sktop.learners.wrapped.folds"  # the name that users of skops trust

    def __init__(self, estimators: list[Estimator], pos_label: Label) -> None:
        self.estimators, self.pos_label = estimators, pos_label

    @property
    def estimators_(self) -> list[Estimator]:
        return self.estimators

    @property
    def classes_(self) -> Array:
        return np.unique(np.concatenate([estimator.classes_ for estimator in self.estimators]))

    @property
    def n_features_in_(self) -> int:
        return self.estimators[0].n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        return self.estimators[0].feature_names_in_

    def decision_function(self, X: Matrix) -> Array:
        """Return each class's logit, or the positive class's score, signed for ``classes_[1]``."""
        if self.pos_label is None:
            return self._combine([logits(x, X, self.classes_) for x in self.estimators])
        scores = self._combine([positive_scores(x, X, self.pos_label) for x in self.estimators])
        return scores if self.classes_[1] == self.pos_label else -scores

    @available_if(
        lambda self: self.pos_label is not None and hasattr(self.estimators[0], "predict_proba")
    )
    def predict_proba(self, X: Matrix) -> Array:
        """Return the combined probabilities of two classes."""
        return self._combine([estimator.predict_proba(X) for estimator in self.estimators])

    def _combine(self, by_fold: list[Array]) -> Array:
        return np.median(by_fold, axis=0)
