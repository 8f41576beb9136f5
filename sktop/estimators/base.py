"""The one fit, and what all four estimators do with its result. Free of torch."""

import inspect
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from sktop.data.dataset import Data, Floats
from sktop.data.duplicates import warn_if_oversampled, warn_if_repeated
from sktop.goals.base import Evidence, Goal, Question, Rule
from sktop.learners.base import Learner, Model


class Classifier(ClassifierMixin, BaseEstimator):
    """A model and a rule. A subclass reads the data, and names the goal and the learner."""

    # With metadata routing, groups that a search or a splitter is given must not pass this by.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    classes_: NDArray[Any]
    _model: Model
    _rule: Rule

    def _fit(self, learner: Learner, goal: Goal, data: Data, validation: Data | None) -> Self:
        """Split, learn and calibrate. Until all has succeeded, an earlier fit stays whole."""
        if goal.promise is not None and data.labelled:
            warn_if_oversampled(data)
        if validation is not None:
            warn_if_repeated(data, validation)
        split = learner.split(data, validation, goal)
        model = learner.fit(data, split, goal)
        rule = goal.calibrate(Evidence(data, split, learner.score, learner.out_of_fold))
        self._adopt(model, rule)
        return self

    def _adopt(self, model: Model, rule: Rule) -> None:
        """Replace all fitted attributes in one assignment."""
        self.__dict__ = {**self._unfitted_state(), **_attributes(model, rule)}

    def _unfitted_state(self) -> dict[str, Any]:
        state = vars(self)
        fitted = _attributes(state["_model"], state["_rule"]) if "_model" in state else {}
        return {name: value for name, value in state.items() if name not in fitted}

    def _fitted(self) -> tuple[Any, Any]:
        """Return the model and the rule of one fit, even while another thread makes the next."""
        check_is_fitted(self)
        state = vars(self)
        return state["_model"].edited(state), state["_rule"].edited(state)

    def _answer(self, X: Any, question: Question) -> NDArray[Any]:
        """Return ``question(rule, scores)`` for the rows of X."""
        model, rule = self._fitted()
        return rule.answer(X, model.scores, question)

    def decision_function(self, X: Any) -> Floats:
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
        return self._answer(X, lambda rule, scores: rule.decide(scores))

    def predict(self, X: Any) -> NDArray[Any]:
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
        scores = model.exact_near(rule.cuts()).scores
        return rule.answer(X, scores, lambda rule, scores: rule.goal.classes[rule.choose(scores)])

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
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

    def _load_params(self, params: dict[str, Any]) -> None:
        """Take saved parameters. One that is newer than the saved model takes its default."""
        for name, parameter in inspect.signature(type(self)).parameters.items():
            setattr(self, name, parameter.default)
        self.__dict__.update(params)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")


def _attributes(model: Model, rule: Rule) -> dict[str, Any]:
    own = {"_model": model, "_rule": rule, "classes_": rule.goal.classes}
    return {**own, **model.attributes(), **rule.attributes()}
