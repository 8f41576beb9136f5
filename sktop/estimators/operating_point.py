"""A threshold that holds on new data, for any classifier."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, check_random_state, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.metaestimators import available_if

from sktop.data.dataset import Data, read_data, read_unlabelled, recode, require_two_classes
from sktop.data.labels import check_weights, name_labels, positive_index
from sktop.estimators.base import ThresholdedClassifier
from sktop.estimators.export import ExportMixin
from sktop.goals.splitting import check_cross_fit
from sktop.learners.base import Learner
from sktop.learners.wrapped.forwarding import given_pos_label, route
from sktop.learners.wrapped.learner import FrozenLearner, WrappedLearner
from sktop.learners.wrapped.model import WrappedModel
from sktop.metrics.responses import (
    check_known_labels,
    fitted_classes,
    fitted_pos_label,
    walk_estimators,
)
from sktop.migrations import stamp, upgrade
from sktop.saving.rules import load_rule
from sktop.thresholds import Target
from sktop.typing import Array, Estimator, Label, Matrix

# Saved keys that are not attributes.
_SAVED_FIT = ("rule_", "columns_", "probabilities_", "segment_")


class OperatingPointClassifier(MetaEstimatorMixin, ThresholdedClassifier, ExportMixin):
    """Give any binary classifier a threshold that meets a target rate on new data.

    The classifier is fitted on some rows and the threshold is set on others. It is never refitted,
    since the guarantee holds only for the very model whose scores set the threshold.

    Parameters
    ----------
    estimator : classifier
        Any classifier or Pipeline with ``decision_function`` or ``predict_proba``. A
        ``FrozenEstimator`` is not fitted, and all rows set the threshold: they must be new to it.
    fpr : float in [0, 1), optional
        The largest false positive rate; 0 puts the threshold above every held-out negative. With
        no target, a wrapped estimator of sktop's gives its own, and otherwise it is ``fpr=0.01``.
    tpr : float in (0, 1], optional
        The smallest true positive rate.
    top_fraction : float in (0, 1), optional
        The largest share of all rows that is flagged.
    precision : float in (0, 1), optional
        The smallest share of flagged rows that are positive.
    confidence : float in (0, 1), optional
        The probability with which the target holds for future rows like the held-out ones. With
        None it holds on average.
    pos_label : label, optional
        The positive class, or "minority". By default that of the wrapped estimator if it names one;
        else 1 or True for {0, 1}, {-1, 1} or boolean labels; else the rarer class.
    segment : str or int, optional
        A column of X, by name or position, whose values each get a threshold of their own.
    time_ordered : bool or str, default=False
        The name of a column of dates or numbers, or True if the rows are oldest first. The latest
        rows then set the threshold, training uses only earlier ones, and there is no cross-fit.
    cross_fit : bool or "auto", default=False
        Whether to fit a classifier on each of six folds, or of `cv`'s, and predict by their median
        score. Out-of-fold scores then set the threshold, and no rows are held out. "auto" does so
        when those rows are scarce, and never with `confidence`.
    cv : int, splitter or iterable of splits, optional
        Without `cross_fit`, only the last split is used: its training rows fit the classifier and
        its test rows set the threshold. By default, as many rows or groups are held out as the
        target and the data call for.
    random_state : int, RandomState or None, default=None
        Seeds the choice of held-out rows when `cv` is None.

    Attributes
    ----------
    estimator_ : classifier
        The fitted classifier; with `cross_fit`, the median of those in its ``estimators_``.
    threshold_ : float
        A row is flagged if its `score_samples` is above this.
    thresholds_ : dict
        With `segment`, the thresholds of its values. Those that it lacks share `threshold_`.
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

    See Also
    --------
    choose_threshold : The same rules, from scores and labels alone.
    sklearn.model_selection.TunedThresholdClassifierCV : A threshold for the best score or cost,
        without a guarantee.

    References
    ----------
    Tong, Feng and Li (2018), for the Neyman-Pearson umbrella algorithm behind `confidence`;
    Angelopoulos et al. (2021), for Learn then Test, behind a precision with a confidence; Korn and
    Graubard (1998), for the design effect of groups.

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

    estimator_: Any

    def __init__(
        self,
        estimator: Estimator,
        *,
        fpr: float | None = None,
        tpr: float | None = None,
        top_fraction: float | None = None,
        precision: float | None = None,
        confidence: float | None = None,
        pos_label: Label = None,
        segment: str | int | None = None,
        time_ordered: bool | str = False,
        cross_fit: bool | str = False,
        cv: Any = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.fpr = fpr
        self.tpr = tpr
        self.top_fraction = top_fraction
        self.precision = precision
        self.confidence = confidence
        self.pos_label = pos_label
        self.segment = segment
        self.time_ordered = time_ordered
        self.cross_fit = cross_fit
        self.cv = cv
        self.random_state = random_state

    def fit(
        self,
        X: Matrix,
        y: ArrayLike | None = None,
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
            is enough, and `top_fraction` needs no labels.
        sample_weight : array-like of shape (n_samples,), optional
            Row weights for the threshold and for the classifier (a Pipeline's last step; with
            metadata routing, whatever requests them). Zero removes a row.
        groups : array-like of shape (n_samples,), optional
            Ids of rows that belong together. No group lies on both sides of the split, and the
            threshold allows for their correlation. `cv` and a classifier that takes them get them.
        **params
            Passed to the classifier's ``fit``. Those with one entry for each row are cut to the
            training rows.

        Returns
        -------
        self
        """
        self._target()  # a wrong parameter fails before any data is read
        self._check_params()
        X = indexable(X)[0]
        learner: Learner
        if isinstance(self.estimator, FrozenEstimator):
            if params:
                raise TypeError(f"A frozen estimator is not fitted, so drop {sorted(params)}.")
            data = self._read_for_frozen(X, y, sample_weight, groups)
            learner, inherited = FrozenLearner(self.estimator), fitted_pos_label(self.estimator)
        else:
            data = read_data(X, y, sample_weight, groups)
            weights = check_weights(sample_weight, len(data.codes))
            routed = route(self, weights, groups, params)
            cross_fit = check_cross_fit(self.cross_fit)
            learner = WrappedLearner(self.estimator, self.cv, cross_fit, self.random_state, *routed)
            inherited = given_pos_label(self.estimator)
        require_two_classes(data)
        if len(data.classes) > 2:
            raise ValueError(
                f"Only binary classification is supported. There are {len(data.classes)} classes, "
                f"{name_labels(data.classes)}; for one against the rest, fit on y == label."
            )
        goal = self._threshold_goal(data, inherited if self.pos_label is None else self.pos_label)
        return self._fit(learner, goal, data, None)

    def _read_for_frozen(self, X: Matrix, y: Any, sample_weight: Any, groups: Any) -> Data:
        classes = fitted_classes(self.estimator)
        if y is None:
            return read_unlabelled(X, classes, sample_weight, groups)
        data = read_data(X, y, sample_weight, groups)
        check_known_labels(data.classes, self.estimator)
        return recode(data, classes)

    def _target(self) -> Target:
        """Return the target: the given one, or else that of a wrapped estimator of sktop's."""
        rates = self.fpr, self.tpr, self.top_fraction, self.precision
        if all(rate is None for rate in rates):
            for inner in walk_estimators(self.estimator, same_labels=True):
                if isinstance(inner, ThresholdedClassifier):
                    target = inner._target()
                    if self.confidence is None:
                        return target
                    return replace(target, confidence=self.confidence)
        return super()._target()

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
            if check_cross_fit(self.cross_fit) is True:
                raise ValueError("A FrozenEstimator is not fitted, so set cross_fit=False.")
        elif get_tags(self).input_tags.pairwise:
            raise ValueError(
                "A precomputed kernel or distance matrix cannot be split here. Fit the estimator "
                "yourself, wrap it in FrozenEstimator, and pass new rows."
            )

    @available_if(
        lambda self: hasattr(getattr(self, "estimator_", self.estimator), "predict_proba")
    )
    def predict_proba(self, X: Matrix) -> Array:
        """Return the classifier's probabilities. `predict` follows the threshold, not these.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input, as the wrapped estimator takes it.

        Returns
        -------
        ndarray of shape (n_samples, 2)
        """
        model = self._fitted()[0]
        model.check_order(X)
        return model.estimator.predict_proba(X)

    @property
    def n_features_in_(self) -> int:
        """The number of features that the classifier saw."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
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
        self._load_params({key: x for key, x in state.items() if key not in _SAVED_FIT})
        if "estimator_" in state:
            classes, pos_label = state["classes_"], state["pos_label_"]
            saved = {key[:-1]: value for key, value in state.items() if key.endswith("_")}
            rule = load_rule(saved, classes, positive_index(classes, pos_label))
            self._adopt(WrappedModel(state["estimator_"], pos_label, state["columns_"]), rule)
