"""What the estimators of many classes share: top-k guesses and prediction sets. Free of torch."""

from dataclasses import dataclass, field

from sktop.data.checks import check_choice, check_flag, check_integer, warn
from sktop.data.dataset import Data
from sktop.estimators.base import Classifier
from sktop.goals.top_k import TopK
from sktop.metrics.responses import best_columns
from sktop.thresholds import Target
from sktop.typing import Array, Floats, Mask, Matrix


@dataclass(kw_only=True, eq=False, repr=False)
class GuessingClassifier(Classifier):
    """An estimator that gives each row its k best classes, or a set of them."""

    k: int = 1
    average: str = "micro"
    coverage: float | None = None
    classwise: bool = False
    precision: float | None = None
    confidence: float | None = None
    k_: int = field(init=False)
    temperature_: float = field(init=False)

    def _top_k_goal(self, data: Data, default_coverage: float | None = None) -> TopK:
        macro = check_choice("average", self.average, ("micro", "macro")) == "macro"
        k, target = check_integer("k", self.k), self._target(default_coverage)
        if k >= len(data.classes):
            warn(
                f"k={k} guesses among {len(data.classes)} classes are always right, so the "
                "model is fitted and scored with k=1. Pass a smaller k."
            )
            k = 1
        classwise = check_flag("classwise", self.classwise)
        if classwise and (target is None or target.traits.is_precision):
            raise ValueError("classwise=True asks for a coverage in each class. Set coverage too.")
        return TopK(data.classes, 0, k, macro, target=target, classwise=classwise)

    def _target(self, default_coverage: float | None) -> Target | None:
        if self.coverage is not None and self.precision is not None:
            raise ValueError(
                "Set coverage or precision, not both: a set for a coverage is never empty, and "
                "one for a precision is empty wherever the model is unsure."
            )
        if self.precision is not None:
            return Target("precision", self.precision, self.confidence)
        coverage = default_coverage if self.coverage is None else self.coverage
        if coverage is None and self.confidence is not None:
            raise ValueError(
                f"confidence={self.confidence!r} needs a target. Set coverage or precision too."
            )
        return None if coverage is None else Target("coverage", coverage, self.confidence)

    @property
    def target_(self) -> Target | None:
        """The share of rows for which the sets were calibrated, if any.

        It is None for a coverage that is a mean over the classes, and once a fitted attribute
        such as ``threshold_`` has been edited.
        """
        rule = self._fitted()[1]
        return None if rule.is_edited or rule.goal.is_mean_over_classes else rule.goal.target

    def predict_set(self, X: Matrix) -> Mask:
        """Return each row's set of classes. It needs `coverage` or `precision`.

        With `coverage`, easy rows get small sets and hard rows large ones; the best class is
        always there. With `precision`, a set is the k best classes, or empty where a person should
        decide. For a Pipeline, use the function :func:`sktop.predict_set`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            As in ``fit``.

        Returns
        -------
        ndarray of bool, of shape (n_samples, n_classes)
        """
        return self._apply(X, lambda rule, scores: rule.sets(scores))

    def predict_topk(self, X: Matrix, k: int | None = None) -> Array:
        """Return each row's best labels, best first.

        For a Pipeline, use the function :func:`sktop.predict_topk`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            As in ``fit``.
        k : int, optional
            The number of guesses; the estimator's `k` by default.

        Returns
        -------
        ndarray of shape (n_samples, min(k, n_classes))
        """
        k = check_integer("k", self.k if k is None else k)
        return self._apply(X, lambda rule, scores: rule.goal.classes[best_columns(scores, k)])

    def predict_proba(self, X: Matrix) -> Floats:
        """Return the probabilities by which the sets are chosen: a softmax at ``temperature_``.

        A network that was trained with ``average="macro"`` gives those of equally common classes.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            As in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return self._apply(X, lambda rule, scores: rule.probabilities(scores))
