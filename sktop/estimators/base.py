"""The estimators' base classes: the steps of a fit, and prediction. Free of torch."""

import inspect
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from sktop.data.checks import check_flag
from sktop.data.dataset import Data
from sktop.data.digest import table_digest
from sktop.data.duplicates import check_disjoint, group_duplicates
from sktop.data.labels import positive_index
from sktop.data.oversampling import check_not_oversampled
from sktop.data.segments import Segments
from sktop.data.times import check_order, check_time_ordered, with_times
from sktop.estimators.optional import offered_if
from sktop.goals.base import Goal, Output, Rule
from sktop.goals.rules import ThresholdRule
from sktop.goals.threshold import ThresholdGoal
from sktop.learners.base import Learner, Model
from sktop.metrics import OperatingPointReport
from sktop.thresholds import Target
from sktop.typing import Array, Floats, Label, Matrix, State


class Classifier(ClassifierMixin, BaseEstimator):
    """A model and a rule. A subclass reads the data, and names the goal and the learner.

    The subclasses are dataclasses, so that each parameter is declared once.
    """

    # With metadata routing, groups that a search or a splitter is given must not pass this by.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    time_ordered: bool | str
    classes_: Array
    _model: Model
    _rule: Rule
    _table_digest: str | None = None  # of the X that the model was trained on

    def _fit(self, learner: Learner, goal: Goal, data: Data, validation: Data | None) -> Self:
        """Split, learn and calibrate. Until all has succeeded, an earlier fit stays whole."""
        data, validation = self._prepare(goal, data, validation)
        try:
            split = learner.split(data, validation, goal)
            digest = table_digest(data.X) if len(split.training) else None
            model = learner.fit(data, split, goal)
            rule = goal.calibrate(data, split, learner.score_split(data, split, goal))
        except ValueError as error:
            if data.groups is not None and not data.groups_given and "groups" in str(error):
                error.add_note("X repeats rows, and each set of equal rows counts as one group.")
            raise
        self._adopt(model, rule, digest)
        return self

    def _prepare(self, goal: Goal, data: Data, validation: Data | None) -> tuple[Data, Data | None]:
        """Refuse rows that would leak into calibration, and add what the splitter must know."""
        if goal.target is not None and data.labelled:
            is_positive = np.arange(len(data.classes)) == goal.positive
            check_not_oversampled(data, calibrates=goal.target.counts(is_positive))
        if validation is not None:
            check_disjoint(data, validation)
        time_ordered = check_time_ordered(self.time_ordered)
        if time_ordered:
            check_order(data, validation, time_ordered)

        def prepared(part: Data) -> Data:
            part = group_duplicates(part, goal.flagged)
            return with_times(part, time_ordered) if time_ordered else part

        return prepared(data), validation and prepared(validation)

    def _adopt(self, model: Model, rule: Rule, digest: str | None) -> None:
        """Replace all fitted attributes in one assignment."""
        self.__dict__ = {**self._unfitted_state(), **_attributes(model, rule, digest)}

    def _unfitted_state(self) -> State:
        state = vars(self)
        fitted = _attributes(state["_model"], state["_rule"], None) if "_model" in state else {}
        return {name: value for name, value in state.items() if name not in fitted}

    def _fitted(self) -> tuple[Any, Any]:
        """Return the model and the rule of one fit, even while another thread makes the next."""
        check_is_fitted(self)
        state = vars(self)
        return state["_model"].with_attributes(state), state["_rule"].with_attributes(state)

    def _apply(self, X: Matrix, output: Output) -> Array:
        """Return ``output(rule, scores)`` for the rows of X."""
        model, rule = self._fitted()
        return rule.apply(X, model.scores, output)

    def decision_function(self, X: Matrix) -> Floats:
        """Return the values by which ``predict`` decides.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            As in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes one value, which is above zero where ``classes_[1]`` is predicted;
            with a threshold, its size is the score's distance from it. For more classes one
            value for each, of which the largest is predicted.
        """
        return self._apply(X, lambda rule, scores: rule.decide(scores))

    def predict(self, X: Matrix) -> Array:
        """Return each row's class, at the operating point if the estimator has one.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            As in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        model, rule = self._fitted()
        scores = model.exact_near(rule.all_thresholds()).scores
        return rule.apply(X, scores, lambda rule, scores: rule.goal.classes[rule.choose(scores)])

    def score(self, X: Matrix, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return how well the scores rank for the goal; higher is better.

        That is the TPR at `fpr`, minus the FPR at `tpr` (with more than two classes, minus the
        other classes' mean error), or the recall within `top_fraction` or at `precision`, each at
        the one best threshold for these rows; or the top-k accuracy, averaged as `average` says.
        For the rates at ``threshold_``, use `operating_point_report`.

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
        return self._fitted()[1].goal.scorer()(self, X, y, sample_weight=sample_weight)

    def _load_params(self, params: State) -> None:
        """Take saved parameters. One that is newer than the saved model takes its default."""
        parameters = inspect.signature(type(self)).parameters
        self.__dict__ = {name: x.default for name, x in parameters.items()} | params

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")


def _attributes(model: Model, rule: Rule, digest: str | None) -> State:
    private = {"_model": model, "_rule": rule, "_table_digest": digest}
    return {**private, "classes_": rule.goal.classes, **model.attributes(), **rule.attributes()}


@dataclass(kw_only=True, eq=False, repr=False)
class ThresholdedClassifier(Classifier):
    """An estimator that flags the rows whose score is above ``threshold_``."""

    _default_target: ClassVar[Target] = Target("fpr", 0.01)
    fpr: float | None = None
    tpr: float | None = None
    top_fraction: float | None = None
    precision: float | None = None
    confidence: float | None = None
    pos_label: Label = None
    segment: str | int | None = None
    pos_label_: Label = field(init=False)
    threshold_: float = field(init=False)
    operating_point_: OperatingPointReport = field(init=False)

    def _target(self) -> Target:
        return Target.from_params(
            fpr=self.fpr,
            tpr=self.tpr,
            top_fraction=self.top_fraction,
            precision=self.precision,
            confidence=self.confidence,
            default=self._default_target,
        )

    def _threshold_goal(self, data: Data, pos_label: Label) -> Goal:
        counts = data.counts(data.active)
        # A class that is absent from a frozen estimator's rows need not be the rarer one.
        positive = positive_index(data.classes, pos_label, counts if counts.all() else None)
        n_positives, n_rows = counts[positive], counts.sum()
        margin = 2 * (n_rows - n_positives) + 5 * np.sqrt(n_rows)
        if pos_label is None and margin < n_positives < n_rows:
            label = data.classes.tolist()[positive]
            raise ValueError(
                f"The positive class would be {label!r}, though it has {n_positives / n_rows:.0%} "
                f"of the rows. If that is meant, set pos_label={label!r}. Otherwise set "
                "pos_label='minority', which also holds where cross_val_predict or an ensemble "
                "recodes the labels as 0 and 1."
            )
        probability = check_flag("probability", getattr(self, "probability", False))
        return ThresholdGoal(data.classes, positive, self._target(), probability=probability)

    def _prepare(self, goal: Goal, data: Data, validation: Data | None) -> tuple[Data, Data | None]:
        if self.segment is not None:
            # A rarer value could identify a person, and is never stored.
            segments = Segments.read(data.X, self.segment, fewest_rows=3)
            data = replace(data, segments=segments)
            if validation is not None:
                given = replace(segments, codes=segments.column.codes(validation.X))
                validation = replace(validation, segments=given)
        return super()._prepare(goal, data, validation)

    def _row_thresholds(self, X: Matrix) -> Floats:
        """Return the threshold of each row's segment."""
        return self._fitted()[1].row_thresholds(X)

    def _require_probability(self) -> None:
        if not getattr(self, "probability", False):
            raise AttributeError(
                f"{type(self).__name__} has predict_proba only with probability=True. To rank "
                "rows, use score_samples or decision_function."
            )

    @offered_if(_require_probability)
    def predict_proba(self, X: Matrix) -> Floats:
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

        return self._apply(X, probabilities)

    def score_samples(self, X: Matrix) -> Floats:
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
        return self._apply(X, lambda rule, scores: rule.goal.ranking(scores))
