"""A threshold that holds on new data, for any classifier."""

from collections import deque
from copy import deepcopy
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, check_random_state, get_tags, indexable
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sktop.data.labels import (
    check_labels,
    check_weights,
    encode_labels,
    name_labels,
    positive_index,
)
from sktop.data.rows import Indices
from sktop.data.warn import warn
from sktop.estimators.binary import scorer_for, signed_decision
from sktop.estimators.forwarding import cut_params, take, weight_parameter
from sktop.metrics.report import OperatingPointReport, build_report
from sktop.metrics.responses import (
    check_known_labels,
    final_estimator,
    fitted_classes,
    fitted_pos_label,
    positive_scores,
)
from sktop.persistence import stamp, upgrade
from sktop.thresholds import Target, check_holdout, draw_holdout, find_threshold


class OperatingPointClassifier(MetaEstimatorMixin, ClassifierMixin, BaseEstimator):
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
    classes_: NDArray[Any]
    pos_label_: Any
    threshold_: float
    operating_point_: OperatingPointReport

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
        target = Target.from_params(
            fpr=self.fpr, tpr=self.tpr, top_fraction=self.top_fraction, confidence=self.confidence
        )
        self._check_params()
        X, labels = indexable(X, check_labels(y))
        weights = check_weights(sample_weight, len(labels))
        classes, pos_label = self._find_classes(labels, weights)
        is_positive = labels == pos_label

        if isinstance(self.estimator, FrozenEstimator):
            if params:
                raise TypeError(f"A frozen estimator is not fitted, so drop {sorted(params)}.")
            estimator, held = self.estimator, _with_weight(np.arange(len(labels)), weights)
        else:
            fit_params, split_params = self._route(weights, groups, params)
            train, held = self._split(target, X, labels, is_positive, weights, split_params)
            fit_params = cut_params(fit_params, train, len(labels))
            estimator = clone(self.estimator)
            estimator.fit(take(X, train), labels[train], **fit_params)

        rows = held
        if len(held) == 0:
            warn(
                f"No row could be held out, so the threshold is set on training rows and {target} "
                f"may be missed by far. It needs at least {target.min_rows:,} held-out rows."
            )
            rows = train
        X_rows = X if len(rows) == len(labels) else take(X, rows)
        scores = positive_scores(estimator, X_rows, pos_label).astype(np.float64)
        threshold = find_threshold(target, scores, is_positive[rows], take(weights, rows))
        report = build_report(
            is_positive[held],
            scores[: len(held)] > threshold,
            threshold=threshold,
            target=target,
            pos_label=pos_label,
            sample_weight=take(weights, held),
        )
        # One update, so that a failed or interrupted refit leaves the earlier model whole.
        self.__dict__.update(
            estimator_=estimator,
            classes_=classes,
            pos_label_=pos_label,
            threshold_=threshold,
            operating_point_=report,
        )
        return self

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

    def _find_classes(
        self, labels: NDArray[Any], weights: NDArray[np.float64] | None
    ) -> tuple[NDArray[Any], Any]:
        """Return the two classes and the positive one."""
        if weights is not None:
            labels = labels[weights > 0]
        frozen = isinstance(self.estimator, FrozenEstimator)
        classes = fitted_classes(self.estimator) if frozen else encode_labels(labels)[0]
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported. There are {len(classes)} classes, "
                f"{name_labels(classes)}; for one against the rest, fit on y == label."
            )
        if len(classes) < 2:
            raise ValueError(
                f"y holds only one class{'' if weights is None else ' with any weight'}, "
                f"{name_labels(classes)}. Both positive and negative rows are needed."
            )
        if frozen:
            check_known_labels(labels, self.estimator)
            inherited = fitted_pos_label(self.estimator)
        else:
            inherited = getattr(final_estimator(self.estimator), "pos_label", None)
        pos_label = inherited if self.pos_label is None else self.pos_label
        counts = [np.count_nonzero(labels == label) for label in classes]
        # A class that is absent from a frozen estimator's rows need not be the rarer one.
        positive = positive_index(classes, pos_label, counts if all(counts) else None)
        return classes, classes.tolist()[positive]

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

    def _split(
        self,
        target: Target,
        X: Any,
        labels: NDArray[Any],
        is_positive: NDArray[np.bool_],
        weights: NDArray[np.float64] | None,
        split_params: dict[str, Any],
    ) -> tuple[Indices, Indices]:
        """Return the training rows and the held-out ones."""
        rows = np.arange(len(labels))
        if self.cv is None:
            seed = self.random_state
            if seed is not None:
                seed = check_random_state(seed).randint(2**31 - 1)
            rng = np.random.default_rng(seed)
            held: Indices = draw_holdout(target, is_positive, weights, rng)
            return _with_weight(np.delete(rows, held), weights), held

        splitter = check_cv(self.cv, labels, classifier=True)
        last = deque(splitter.split(X, labels, **split_params), maxlen=1)
        if not last:
            raise ValueError("cv gave no split. A generator serves once only; pass a list.")
        train, held = (_with_weight(rows[part], weights) for part in last[0])
        if np.isin(held, train).any() or len(np.unique(held)) < len(held):
            raise ValueError(
                "The last split of cv repeats test rows, or has them among its training rows too. "
                "The threshold needs distinct rows that the classifier has not seen."
            )
        if is_positive[train].all() or not is_positive[train].any():
            raise ValueError(
                "The training rows of the last split of cv hold only one class. Use a stratified "
                "splitter, or a smaller test part."
            )
        check_holdout(target, is_positive[held], take(weights, held))
        return train, held

    def score_samples(self, X: Any) -> NDArray[np.float64]:
        """Return the classifier's scores; higher is more positive.

        They are its decision values, signed for the positive class, or else its probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input, as the wrapped estimator takes it.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        check_is_fitted(self)
        return positive_scores(self.estimator_, X, self.pos_label_).astype(np.float64)

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return the scores minus the threshold, signed for ``classes_[1]``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input, as the wrapped estimator takes it.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        scores = self.score_samples(X)
        positive = positive_index(self.classes_, self.pos_label_)
        return signed_decision(scores, self.threshold_, positive)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the positive class for rows above the threshold, and the other for the rest.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input, as the wrapped estimator takes it.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(np.intp)]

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

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return how well the scores rank at the target; higher is better.

        That is `tpr_at_fpr`, minus `fpr_at_tpr`, or `recall_at_top`, each at the best threshold
        for these rows. For the rates at `threshold_`, use `operating_point_report`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input, as the wrapped estimator takes it.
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
        return scorer_for(target, self.pos_label_)(self, X, y, sample_weight=sample_weight)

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
        state = dict(vars(self))
        if "operating_point_" in state:
            state["operating_point_"] = self.operating_point_.to_dict()
        return stamp(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgrade(state)
        if "operating_point_" in state:
            state["operating_point_"] = OperatingPointReport.from_dict(state["operating_point_"])
        self.__dict__.update(state)


def _with_weight(rows: Indices, weights: NDArray[np.float64] | None) -> Indices:
    return rows if weights is None else rows[weights[rows] > 0]
