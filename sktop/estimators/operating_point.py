"""A threshold that holds on new data, for any classifier."""

from copy import deepcopy
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import get_config
from sklearn.base import MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, check_random_state, get_tags, indexable
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sktop.data.dataset import Data, read_data, recode, require_two_classes
from sktop.data.labels import check_weights, name_labels, positive_index
from sktop.data.warn import warn
from sktop.estimators.shipping import ShippedClassifier
from sktop.estimators.thresholded import ThresholdedClassifier
from sktop.goals import goal_for
from sktop.learners.base import Learner
from sktop.learners.wrapped.forwarding import weight_parameter
from sktop.learners.wrapped.learner import FrozenLearner, WrappedLearner
from sktop.learners.wrapped.model import WrappedModel
from sktop.metrics.responses import (
    check_known_labels,
    final_estimator,
    fitted_classes,
    fitted_pos_label,
)
from sktop.saving.formats import stamp, upgrade
from sktop.saving.rules import load_rule


class OperatingPointClassifier(MetaEstimatorMixin, ThresholdedClassifier, ShippedClassifier):
    """Give any binary classifier a threshold that meets a target rate on new data.

    The classifier is fitted on some rows and the threshold is set on others. It is never refitted,
    since the promise holds only for the very model whose scores set the threshold.

    Parameters
    ----------
    estimator : classifier
        Any classifier or Pipeline with ``decision_function`` or ``predict_proba``. A
        ``FrozenEstimator`` is not fitted, and all rows set the threshold: they must be new to it.
    fpr : float in [0, 1), optional
        The largest false positive rate. With none of `fpr`, `tpr` and `top_fraction`, it is 0.01.
        0 puts the threshold above every held-out negative.
    tpr : float in (0, 1], optional
        The smallest true positive rate.
    top_fraction : float in (0, 1), optional
        The largest share of all rows that is flagged.
    confidence : float in (0, 1), optional
        The probability with which the target holds for future rows like the held-out ones. With
        None it holds on average.
    pos_label : label, optional
        The positive class. By default that of the wrapped estimator if it names one; else 1 or
        True for {0, 1}, {-1, 1} or boolean labels; else the rarer class.
    cv : int, splitter or iterable of splits, optional
        Only the last split is used: its training rows fit the classifier and its test rows set
        the threshold. Pass one for grouped or time-ordered rows. By default, random rows of the
        class that sets the threshold are held out, as many as the target and the data call for.
    random_state : int, RandomState or None, default=None
        Seeds the choice of held-out rows when `cv` is None.

    Attributes
    ----------
    estimator_ : classifier
        The fitted classifier.
    threshold_ : float
        A row is flagged if its `score_samples` is above this.
    operating_point_ : OperatingPointReport
        The rates on the held-out rows.
    pos_label_ : label
        The positive class.
    classes_ : ndarray of shape (2,)
        The labels.
    n_features_in_ : int
        That of `estimator_`, if it has one.
    feature_names_in_ : ndarray of str
        Those of `estimator_`, if it has them.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = make_classification(2000, random_state=0)
    >>> model = OperatingPointClassifier(LogisticRegression(), fpr=0.05, random_state=0).fit(X, y)
    >>> model.operating_point_.fpr < 0.05
    True
    """

    # Saved models name the public path, which outlives any move of this file.
    __module__ = "sktop"
    # With metadata routing, it is the splitter that asks for groups.
    __metadata_request__fit: ClassVar[dict[str, str]] = {"groups": UNUSED}

    estimator_: Any

    def __init__(
        self,
        estimator: Any,
        *,
        fpr: float | None = None,
        tpr: float | None = None,
        top_fraction: float | None = None,
        confidence: float | None = None,
        pos_label: Any = None,
        cv: Any = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.fpr = fpr
        self.tpr = tpr
        self.top_fraction = top_fraction
        self.confidence = confidence
        self.pos_label = pos_label
        self.cv = cv
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the classifier on some rows, and set the threshold on the others.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input, as the wrapped estimator takes it.
        y : array-like of shape (n_samples,)
            Labels of two classes. Around a frozen estimator, the class that sets the threshold
            is enough.
        sample_weight : array-like of shape (n_samples,), optional
            Row weights for the threshold and for the classifier (a Pipeline's last step; with
            metadata routing, whatever requests them). Zero removes a row.
        groups : array-like of shape (n_samples,), optional
            Passed to the splitter `cv`.
        **params
            Passed to the classifier's ``fit``. Those with one entry for each row are cut to the
            training rows.

        Returns
        -------
        self
        """
        target = self._target()
        self._check_params()
        data = read_data(indexable(X)[0], y, sample_weight)
        learner: Learner
        if isinstance(self.estimator, FrozenEstimator):
            if params:
                raise TypeError(f"A frozen estimator is not fitted, so drop {sorted(params)}.")
            check_known_labels(data.classes, self.estimator)
            data = recode(data, fitted_classes(self.estimator))
            learner, inherited = FrozenLearner(self.estimator), fitted_pos_label(self.estimator)
        else:
            routed = self._route(check_weights(sample_weight, len(data.codes)), groups, params)
            learner = WrappedLearner(self.estimator, self.cv, self.random_state, *routed)
            inherited = getattr(final_estimator(self.estimator), "pos_label", None)
        goal = goal_for(target, data.classes, self._positive(data, inherited))
        return self._fit(learner, goal, data, None)

    def _check_params(self) -> None:
        # An unfitted stack or search may not know its methods yet; its scores are checked later.
        responds = any(
            hasattr(self.estimator, name) or hasattr(type(self.estimator), name)
            for name in ("decision_function", "predict_proba")
        )
        if isinstance(self.estimator, type) or not (responds and hasattr(self.estimator, "fit")):
            raise TypeError(
                "estimator must be a classifier instance with decision_function or predict_proba, "
                f"got {self.estimator!r}."
            )
        if self.random_state is not None:
            check_random_state(self.random_state)
        if isinstance(self.estimator, FrozenEstimator):
            if self.cv is not None:
                raise ValueError(
                    "Around a FrozenEstimator all rows set the threshold, so cv must be None."
                )
        elif get_tags(self).input_tags.pairwise:
            raise ValueError(
                "A precomputed kernel or distance matrix cannot be split here. Fit the estimator "
                "yourself, wrap it in FrozenEstimator, and pass new rows."
            )

    def _positive(self, data: Data, inherited: Any) -> int:
        require_two_classes(data)
        if len(data.classes) > 2:
            raise ValueError(
                f"Only binary classification is supported. There are {len(data.classes)} classes, "
                f"{name_labels(data.classes)}; for one against the rest, fit on y == label."
            )
        counts = data.counts(data.active)
        pos_label = inherited if self.pos_label is None else self.pos_label
        # A class that is absent from a frozen estimator's rows need not be the rarer one.
        return positive_index(data.classes, pos_label, counts if counts.all() else None)

    def _route(
        self, weights: NDArray[np.float64] | None, groups: Any, params: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the arguments of the classifier's fit, and those of the splitter's split."""
        if groups is not None and (self.cv is None or isinstance(self.cv, Integral)):
            raise ValueError(
                f"groups were passed, but cv={self.cv!r} would ignore them. Set cv to a splitter "
                "that keeps groups apart, such as GroupShuffleSplit(1, test_size=0.25)."
            )
        split_params = {} if groups is None else {"groups": groups}
        if get_config()["enable_metadata_routing"]:
            weighting = {} if weights is None else {"sample_weight": weights}
            routed = process_routing(self, "fit", **weighting, **split_params, **params)
            return dict(routed.estimator.fit), dict(routed.splitter.split)
        if weights is None:
            return params, split_params
        name = weight_parameter(self.estimator)
        if name is None:
            warn(
                f"{type(final_estimator(self.estimator)).__name__} takes no sample_weight, so the "
                "weights act only on the threshold, and zeros drop their rows. To weight the "
                "training too, use a classifier that takes weights."
            )
            return params, split_params
        return {name: weights, **params}, split_params

    @available_if(
        lambda self: hasattr(getattr(self, "estimator_", self.estimator), "predict_proba")
    )
    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Return the classifier's probabilities. `predict` follows the threshold, not these.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input, as the wrapped estimator takes it.

        Returns
        -------
        ndarray of shape (n_samples, 2)
        """
        check_is_fitted(self)
        return self.estimator_.predict_proba(X)

    @property
    def n_features_in_(self) -> int:
        """The number of features that the classifier saw."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        """The names of the features that the classifier saw."""
        return self.estimator_.feature_names_in_

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how metadata reaches the threshold, the classifier and the splitter."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if not isinstance(self.estimator, FrozenEstimator):
            to_fit = MethodMapping().add(caller="fit", callee="fit")
            router.add(estimator=self.estimator, method_mapping=to_fit)
        to_split = MethodMapping().add(caller="fit", callee="split")
        return router.add(splitter=self.cv, method_mapping=to_split)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = deepcopy(get_tags(self.estimator).input_tags)
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = self._unfitted_state()
        if self.__sklearn_is_fitted__():
            model, rule = self._fitted()
            state |= {"classes_": rule.goal.classes, "pos_label_": rule.goal.pos_label}
            state |= model.state() | {f"{key}_": value for key, value in rule.state().items()}
        return stamp(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgrade(state)
        self._load_params(state)
        if "estimator_" in state:
            classes, pos_label = state["classes_"], state["pos_label_"]
            saved = {key[:-1]: value for key, value in state.items() if key.endswith("_")}
            rule = load_rule(saved, classes, positive_index(classes, pos_label))
            self._adopt(WrappedModel(state["estimator_"], pos_label), rule)
