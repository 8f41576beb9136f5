"""What the two estimators share that wrap a classifier: their fit, and their saved state."""

from copy import deepcopy
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Self

from numpy.random import RandomState
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, check_random_state, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from sktop.data.dataset import Data, read_data, read_unlabelled, recode, require_two_classes
from sktop.data.digest import table_digest
from sktop.data.weights import check_weights
from sktop.estimators.base import Classifier
from sktop.estimators.export import ExportMixin, transformers_of
from sktop.goals.base import Goal
from sktop.goals.loading import load_rule
from sktop.goals.splitting import check_cross_fit
from sktop.learners.wrapped.forwarding import route
from sktop.learners.wrapped.learner import FrozenLearner, WrappedLearner
from sktop.learners.wrapped.model import WrappedModel
from sktop.metrics.wrappers import check_known_labels, delegates, fitted_classes, walk_estimators
from sktop.migrations import stamp, upgrade
from sktop.typing import Array, Estimator, Matrix, State, Vector


@dataclass(kw_only=True, eq=False, repr=False)
class Wrapper(MetaEstimatorMixin, ExportMixin):
    """The base of the estimators around a classifier. A subclass adds its goal."""

    estimator: Estimator = field(kw_only=False)
    time_ordered: bool | str = False
    cross_fit: bool | str = False
    random_state: int | RandomState | None = None
    estimator_: Estimator = field(init=False)
    cv = None  # a parameter of OperatingPointClassifier alone

    def _goal(self, data: Data) -> Goal:
        """Return what the subclass's parameters ask for."""
        raise NotImplementedError

    def fit(
        self,
        X: Matrix,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        """Fit the classifier on some rows, and set the threshold on the others.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input, as the wrapped estimator takes it.
        y : array-like of shape (n_samples,)
            Labels. Around a frozen estimator they may lack some of its classes, and `top_fraction`
            needs none.
        sample_weight : array-like of shape (n_samples,), optional
            Row weights for the threshold and for the classifier (a Pipeline's last step; with
            metadata routing, whatever requests them). Zero removes a row.
        groups : array-like of shape (n_samples,), optional
            Ids of rows that belong together. No group lies on both sides of the split, and the
            threshold allows for their correlation. A splitter or a classifier that takes them
            gets them.
        **params
            Passed to the classifier's ``fit``. Those with one entry for each row are cut to the
            training rows.

        Returns
        -------
        self
        """
        self._check_params()
        X = indexable(X)[0]
        if isinstance(self.estimator, FrozenEstimator):
            if params:
                raise TypeError(f"A frozen estimator is not fitted, so drop {sorted(params)}.")
            data = self._read_for_frozen(X, y, sample_weight, groups)
            learner = FrozenLearner(self.estimator)
        else:
            data = read_data(X, y, sample_weight, groups)
            require_two_classes(data)
            routed = route(self, check_weights(sample_weight, len(data.codes)), groups, params)
            cross_fit = check_cross_fit(self.cross_fit)
            learner = WrappedLearner(self.estimator, self.cv, cross_fit, self.random_state, *routed)
        return self._fit(learner, self._goal(data), data, None)

    def _read_for_frozen(self, X: Matrix, y: Vector, weights: Vector, groups: Vector) -> Data:
        classes = fitted_classes(self.estimator)
        if y is None:
            data = read_unlabelled(X, classes, weights, groups)
        else:
            data = read_data(X, y, weights, groups)
            check_known_labels(data.classes, self.estimator)
            data = recode(data, classes, "y")
        _check_rows_are_new(self.estimator, X)
        return data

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
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = deepcopy(get_tags(self.estimator).input_tags)
        return tags

    def __getstate__(self) -> State:
        fitted = None
        if self.__sklearn_is_fitted__():
            model, rule = self._fitted()
            labels = {"classes": rule.goal.classes, "positive": rule.goal.positive}
            fitted = {**labels, "table": self._table_digest, **model.state(), **rule.state()}
        return stamp({"params": self._unfitted_state(), "wrapped": fitted})

    def __setstate__(self, state: State) -> None:
        state = upgrade(state)
        self._load_params(state["params"])
        if (fitted := state["wrapped"]) is not None:
            rule = load_rule(fitted, fitted["classes"], fitted["positive"])
            model = WrappedModel(fitted["estimator"], rule.goal, fitted["columns"])
            self._adopt(model, rule, fitted["table"])


def _check_rows_are_new(frozen: FrozenEstimator, X: Matrix) -> None:
    """Raise if X is the table on which an sktop model inside a frozen estimator was trained."""
    transformers: list[Estimator] = []
    chain = takewhile(lambda x: delegates(x) or isinstance(x, Classifier), walk_estimators(frozen))
    for inner in chain:
        transformers += transformers_of(inner).values()
        if isinstance(inner, Classifier) and inner._table_digest is not None:
            while transformers:
                X = transformers.pop(0).transform(X)
            if table_digest(X) == inner._table_digest:
                raise ValueError(
                    f"X is the table that the frozen {type(inner).__name__} was fitted on. Its "
                    "scores flatter these rows, so the target would be missed on new ones. Pass "
                    "rows that it has not seen, or fit it again with the new target."
                )
