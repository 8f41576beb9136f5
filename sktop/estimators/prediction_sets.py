"""Prediction sets that hold on new data, for any classifier."""

from dataclasses import dataclass

from sktop.data.dataset import Data
from sktop.estimators.guessing import GuessingClassifier
from sktop.estimators.wrapper import Wrapper
from sktop.goals.base import Goal


@dataclass(kw_only=True, eq=False, repr=False)
class PredictionSetClassifier(Wrapper, GuessingClassifier):
    """Give any classifier prediction sets that meet a coverage, or a precision, on new data.

    The classifier is fitted on some rows and the threshold is set on others. It is never refitted,
    since the guarantee holds only for the very model whose scores set the threshold.

    Parameters
    ----------
    estimator : classifier
        Any classifier or Pipeline with ``predict_proba`` or ``decision_function``. A
        ``FrozenEstimator`` is not fitted, and all rows set the threshold: they must be new to it.
    k : int, default=1
        The number of guesses in ``predict_topk``, in ``score``, and in an answer for `precision`.
    average : {"micro", "macro"}, default="micro"
        Whether every row counts the same, or every class. With "macro", a classifier that has
        ``class_weight="balanced"`` gives smaller sets.
    coverage : float, optional
        How often ``predict_set`` must hold the true class, averaged as `average` says. With no
        target it is 0.9. The sets are those of split conformal prediction.
    classwise : bool, default=False
        Whether `coverage` must hold for each class, by a threshold of its own.
    precision : float, optional
        How often an answer must be right. ``predict_set`` then gives the k best classes where
        they are likely enough, and elsewhere an empty set, which means "ask a person". It counts
        rows whatever `average` says, and excludes `coverage`.
    confidence : float, optional
        The probability with which the coverage or the precision holds on new rows; with
        `classwise`, for each class on its own. With None it holds on average.
    time_ordered : bool or str, default=False
        The name of a column of dates or numbers, or True if the rows are oldest first. The latest
        rows then set the threshold, training uses only earlier ones, and there is no cross-fit.
    cross_fit : bool or "auto", default=False
        Whether to fit a classifier on each of six folds, and predict by their median scores.
        Out-of-fold scores then set the threshold, and no rows are held out. "auto" does so when
        those rows are scarce, and never with `confidence`.
    random_state : int, RandomState or None, default=None
        Seeds the choice of held-out rows.

    Attributes
    ----------
    estimator_ : classifier
        The fitted classifier; with `cross_fit`, the median of those in its ``estimators_``.
    threshold_ : float
        With `coverage`, the probability above which a class is in a row's set. With `precision`,
        the summed probability of the k best above which a row is answered.
    thresholds_ : dict
        With `classwise`, the classes' thresholds. Those that it lacks share `threshold_`.
    k_ : int
        `k`, or 1 if there are no more classes than guesses.
    temperature_ : float
        1 where the classifier's own probabilities are used. Otherwise, and for sktop's networks,
        what the decision values are divided by, as fitted on the held-out rows.
    classes_ : ndarray of shape (n_classes,)
        The labels.
    n_features_in_, feature_names_in_ : int, ndarray
        Those of `estimator_`, if it has them.

    See Also
    --------
    TopKClassifier : The same decisions, from a network that is trained for them.
    OperatingPointClassifier : A threshold for one of two classes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True)
    >>> model = PredictionSetClassifier(GaussianNB(), coverage=0.9, random_state=0).fit(X, y)
    >>> model.predict_set(X[:1]).tolist()
    [[True, False, False]]
    """

    __module__ = "sktop"  # the name in saved models, wherever this file moves

    def _goal(self, data: Data) -> Goal:
        if not data.labelled:
            raise ValueError("fit requires y to be passed, but the target y is None.")
        return self._top_k_goal(data, default_coverage=0.9)
