"""A threshold that holds on new data, for any classifier."""

from dataclasses import dataclass, replace

from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from sktop.data.dataset import Data
from sktop.data.labels import name_labels
from sktop.estimators.base import ThresholdedClassifier
from sktop.estimators.wrapper import Wrapper
from sktop.goals.base import Goal
from sktop.learners.wrapped.cv import CV
from sktop.learners.wrapped.forwarding import given_pos_label
from sktop.metrics.wrappers import fitted_pos_label, walk_estimators
from sktop.thresholds import Target
from sktop.typing import Array, Matrix


@dataclass(kw_only=True, eq=False, repr=False)
class OperatingPointClassifier(Wrapper, ThresholdedClassifier):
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
        The folds of `cross_fit`. Without that, one split, or a ``TimeSeriesSplit``'s last: its
        training rows fit the classifier and its test rows set the threshold. By default, as many
        rows or groups are held out as the target and the data call for.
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
    PredictionSetClassifier : Decisions for a classifier of many classes.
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

    cv: CV = None

    def _goal(self, data: Data) -> Goal:
        if len(data.classes) > 2:
            raise ValueError(
                f"Only binary classification is supported. There are {len(data.classes)} classes, "
                f"{name_labels(data.classes)}. Use PredictionSetClassifier; or, for one class "
                "against the rest, fit on y == label."
            )
        is_frozen = isinstance(self.estimator, FrozenEstimator)
        inherited = (fitted_pos_label if is_frozen else given_pos_label)(self.estimator)
        return self._threshold_goal(data, inherited if self.pos_label is None else self.pos_label)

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
