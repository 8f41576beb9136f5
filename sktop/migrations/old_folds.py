"""The cross-fitted classifiers of format 2."""

import numpy as np

from sktop.learners.wrapped.cross_fit import FoldMedian
from sktop.typing import Array


class FoldAverage(FoldMedian):
    """The mean score of fitted classifiers."""

    __module__ = "sktop.learners.wrapped.folds"

    def _combine(self, by_fold: list[Array]) -> Array:
        return np.mean(by_fold, axis=0)
