"""What the three estimators with a threshold share. Free of torch."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from sktop.data.checks import check_flag, warn
from sktop.data.dataset import Data, Floats
from sktop.data.labels import positive_index
from sktop.data.segments import Segments
from sktop.estimators.base import Classifier
from sktop.goals import goal_for
from sktop.goals.base import Goal
from sktop.goals.threshold_rule import ThresholdRule
from sktop.learners.base import Learner
from sktop.metrics import OperatingPointReport
from sktop.thresholds import Target


class ThresholdedClassifier(Classifier):
    """An estimator that flags the rows whose score is above ``threshold_``."""

    _default_target: ClassVar[Target] = Target("fpr", 0.01)
    fpr: float | None
    tpr: float | None
    top_fraction: float | None
    precision: float | None
    confidence: float | None
    segment: Any
    pos_label: Any
    pos_label_: Any
    threshold_: float
    operating_point_: OperatingPointReport

    def _target(self) -> Target:
        return Target.from_params(
            fpr=self.fpr,
            tpr=self.tpr,
            top_fraction=self.top_fraction,
            precision=self.precision,
            confidence=self.confidence,
            default=self._default_target,
        )

    def _threshold_goal(self, data: Data, pos_label: Any) -> Goal:
        counts = data.counts(data.active)
        # A class that is absent from a frozen estimator's rows need not be the rarer one.
        positive = positive_index(data.classes, pos_label, counts if counts.all() else None)
        mine, others = counts[positive], counts.sum() - counts[positive]
        if pos_label is None and others and mine > 2 * others + 3 * np.sqrt(counts.sum()):
            warn(
                f"The positive class is taken to be {data.classes.tolist()[positive]!r}, though it "
                f"has {mine / counts.sum():.0%} of the rows. If that is meant, name it with "
                "pos_label. Otherwise set pos_label='minority', which also holds where "
                "cross_val_predict or an ensemble recodes the labels as 0 and 1."
            )
        probability = check_flag("probability", getattr(self, "probability", False))
        return goal_for(self._target(), data.classes, positive, probability)

    def _fit(self, learner: Learner, goal: Goal, data: Data, validation: Data | None) -> Self:
        if self.segment is not None:
            segments = Segments.read(data.X, self.segment)
            data = replace(data, segments=segments)
            if validation is not None:
                given = replace(segments, codes=segments.column.codes(validation.X))
                validation = replace(validation, segments=given)
        return super()._fit(learner, goal, data, validation)

    def _row_thresholds(self, X: Any) -> Floats:
        """Return the threshold of each row's segment."""
        rule = self._fitted()[1]
        return rule.of_codes(rule.column.codes(X))

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Any) -> Floats:
        """Return probabilities at the data's class balance. It needs ``probability=True``.

        They are calibrated on validation rows. ``predict`` follows the threshold, not these.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            As in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """

        def probabilities(rule: ThresholdRule, scores: Floats) -> Floats:
            if rule.probabilities is None:
                raise ValueError("This model was fitted without probability=True. Fit it again.")
            return rule.probabilities.of(scores, rule.goal.positive)

        return self._answer(X, probabilities)

    def score_samples(self, X: Any) -> Floats:
        """Return scores that are higher for rows that are more like ``pos_label_``.

        A row is flagged if its score is above ``threshold_``, or its segment's. A network's scores
        rank rows, and are not calibrated log-odds. A wrapped classifier's are its decision values,
        signed for the positive class, or else its probabilities.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            As in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._answer(X, lambda rule, scores: rule.goal.ranking(scores))
