"""The neural estimator for top-k accuracy, and for prediction sets."""

from dataclasses import dataclass

from torch import from_numpy

from sktop.data.dataset import Data
from sktop.estimators.guessing import GuessingClassifier
from sktop.estimators.neural import (
    COLUMNS_PARAMETER,
    NETWORK_ATTRIBUTES,
    TRAINING_PARAMETERS,
    NeuralClassifier,
)
from sktop.goals.base import Goal
from sktop.goals.rules import TopKRule
from sktop.losses import topk_marginals
from sktop.typing import Floats, Matrix


@dataclass(kw_only=True, eq=False, repr=False)
class TopKClassifier(NeuralClassifier, GuessingClassifier):
    __doc__ = f"""Have the true class among the k best, or in a prediction set.

    With a module of your own, output j is the score of ``classes_[j]``.

    Parameters
    ----------
    k : int, default=5
        The number of guesses.
    average : {{"micro", "macro"}}, default="micro"
        Whether every row counts the same, or every class.
    coverage : float, optional
        How often ``predict_set`` must hold the true class, averaged as `average` says. The sets
        are those of split conformal prediction.
    classwise : bool, default=False
        Whether `coverage` must hold for each class, by a threshold of its own.
    precision : float, optional
        How often an answer must be right. ``predict_set`` then gives the k best classes where
        they are likely enough, and elsewhere an empty set, which means "ask a person". This is
        selective classification. It counts rows whatever `average` says, and excludes `coverage`.
    confidence : float, optional
        The probability with which the coverage or the precision holds on new rows; with
        `classwise`, for each class on its own. With None it holds on average.
    time_ordered : bool or str, default=False
        The name of a column of dates or numbers, or True if the rows are oldest first. The latest
        rows then set the threshold, training uses only earlier ones, and there is no cross-fit.
    cross_fit : bool or "auto", default="auto"
        Whether out-of-fold scores set that threshold, so that no rows are held out. "auto" does so
        for the built-in network when rows are scarce, and never with `confidence`.
    {COLUMNS_PARAMETER}
    objective : str or loss, default="auto"
        "auto", "cross_entropy", a loss object, or a method of :doc:`/methods/top_k`: "smooth",
        "noised_balanced", "noised_imbalanced", "hinge", "convex_hinge", "calibrated_hinge",
        "focal", "ldam" or "logit_adjusted".
    {TRAINING_PARAMETERS}

    Attributes
    ----------
    k_ : int
        The k that it was trained for: `k`, or 1 if there are no more classes than guesses.
    temperature_ : float
        What ``predict_proba`` divides the scores by; 1 without validation rows.
    threshold_ : float
        With `coverage`, the probability above which a class is in a row's set. With `precision`,
        the summed probability of the k best above which a row is answered.
    thresholds_ : dict
        With `classwise`, the classes' thresholds. Those that it lacks share `threshold_`.
    {NETWORK_ATTRIBUTES}

    See Also
    --------
    PredictionSetClassifier : The same decisions, for any classifier.
    predict_topk, predict_set : The k best labels and prediction sets, through a Pipeline.
    sktop.metrics.topk_scorer : The same measure, for any classifier.

    References
    ----------
    Berrada, Zisserman and Kumar. Smooth Loss Functions for Deep Top-k Classification.

    Garcin, Servajean, Joly and Salmon. Stochastic Smoothing of the Top-K Calibrated Hinge Loss for
    Deep Imbalanced Classification.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sktop import TopKClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> TopKClassifier(k=3, random_state=0).fit(X[:300], y[:300]).predict_topk(X[:2]).shape
    (2, 3)
    """

    __module__ = "sktop"  # the name in saved models, wherever this file moves

    k: int = 5

    def _goal(self, data: Data) -> tuple[Goal, str]:
        return self._top_k_goal(data), "top_k"

    def topk_marginals(self, X: Matrix) -> Floats:
        """Return each class's probability of being among the ``k_`` guesses.

        A set of guesses is as likely as the product of its ``predict_proba`` values. To combine
        several crops of an image, average their marginals.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            As in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Each row sums to ``k_``.
        """

        def marginals(rule: TopKRule, scores: Floats) -> Floats:
            return topk_marginals(from_numpy(scores / rule.temperature), rule.goal.k).numpy()

        return self._apply(X, marginals)
