"""What the three estimators with a threshold share. Free of torch."""

from typing import Any, ClassVar

from sktop.data.dataset import Floats
from sktop.estimators.base import Classifier
from sktop.metrics import OperatingPointReport
from sktop.thresholds import Target


class ThresholdedClassifier(Classifier):
    """An estimator that flags the rows whose score is above ``threshold_``."""

    _default_target: ClassVar[Target] = Target("fpr", 0.01)
    fpr: float | None
    tpr: float | None
    top_fraction: float | None
    confidence: float | None
    pos_label: Any
    pos_label_: Any
    threshold_: float
    operating_point_: OperatingPointReport

    def _target(self) -> Target:
        return Target.from_params(
            fpr=self.fpr,
            tpr=self.tpr,
            top_fraction=self.top_fraction,
            confidence=self.confidence,
            default=self._default_target,
        )

    def score_samples(self, X: Any) -> Floats:
        """Return scores that are higher for rows that are more like ``pos_label_``.

        A row is flagged if its score is above ``threshold_``. A network's scores rank rows, and
        are not calibrated log-odds. A wrapped classifier's are its decision values, signed for the
        positive class, or else its probabilities.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            As in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._answer(X, lambda rule, scores: rule.goal.ranking(scores))
