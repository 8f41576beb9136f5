"""What the two neural estimators with a threshold share."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from sktop.data.labels import positive_index
from sktop.estimators.binary import scorer_for
from sktop.estimators.inputs import Labels
from sktop.estimators.neural import NeuralClassifier
from sktop.metrics import OperatingPointReport, neg_error_at_tpr_scorer
from sktop.modules.decision import positive_score
from sktop.thresholds import Target


class ThresholdedClassifier(NeuralClassifier):
    """A neural estimator that flags the rows whose score is above ``threshold_``."""

    _default_target: ClassVar[Target]
    fpr: float | None
    tpr: float | None
    top_fraction: float | None
    confidence: float | None
    pos_label: Any
    pos_label_: Any
    operating_point_: OperatingPointReport

    def _check_goal(self) -> Target:
        return Target.from_params(
            fpr=self.fpr,
            tpr=self.tpr,
            top_fraction=self.top_fraction,
            confidence=self.confidence,
            default=self._default_target,
        )

    def _positive(self, labels: Labels) -> int:
        counts = np.bincount(labels.codes[labels.active])
        return positive_index(labels.classes, self.pos_label, counts)

    def score_samples(self, X: Any) -> NDArray[np.float64]:
        """Return scores that are higher for rows that are more like ``pos_label_``.

        They rank rows, and are not calibrated log-odds. A row is flagged if its score is above
        ``threshold_``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            As in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._apply(X, lambda scores: positive_score(scores, self._fitted.positive))

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the quality of the ranking at the operating point; higher is better.

        That is the TPR at `fpr`, minus the FPR at `tpr`, or the recall within `top_fraction`.
        With more than two classes and `tpr`, it is minus the other classes' mean error.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            As in ``fit``.
        y : array-like of shape (n_samples,)
            True labels.
        sample_weight : array-like of shape (n_samples,), optional
            Row weights.

        Returns
        -------
        float
        """
        check_is_fitted(self)
        target = self.operating_point_.target
        assert target is not None
        if len(self.classes_) > 2 and target.kind == "tpr":
            scorer = neg_error_at_tpr_scorer(target.rate, self.pos_label_)
        else:
            scorer = scorer_for(target, self.pos_label_)
        return scorer(self, X, y, sample_weight=sample_weight)
