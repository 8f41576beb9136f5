"""The two neural estimators with a threshold: for few false alarms, and for few misses."""

from dataclasses import dataclass

from sklearn.utils import Tags

from sktop.data.dataset import Data
from sktop.data.labels import name_labels
from sktop.estimators.base import ThresholdedClassifier
from sktop.estimators.neural import (
    COLUMNS_PARAMETER,
    NETWORK_ATTRIBUTES,
    TRAINING_PARAMETERS,
    NeuralClassifier,
)
from sktop.goals.base import Goal
from sktop.thresholds import Target

_TARGET_PARAMETERS = """fpr : float in [0, 1), optional
        The highest false positive rate, or one minus the specificity. Give at most one of `fpr`,
        `tpr`, `top_fraction` and `precision`.
    tpr : float in (0, 1], optional
        The lowest true positive rate, also called recall or sensitivity.
    top_fraction : float in (0, 1), optional
        The highest share of all rows that is flagged.
    precision : float in (0, 1), optional
        The lowest share of the flagged rows that are positive.
    confidence : float in (0, 1), optional
        The probability with which the rate holds on new rows. With None it holds on average.
    pos_label : label, optional
        The class to catch, or "minority". By default 1 or True among the usual labels, else the
        rarer class.
    segment : str or int, optional
        A column of X, by name or position, whose values each get a threshold of their own.
    time_ordered : bool or str, default=False
        The name of a column of dates or numbers, or True if the rows are oldest first. The latest
        rows then set the threshold, training uses only earlier ones, and there is no cross-fit.
    cross_fit : bool or "auto", default="auto"
        Whether out-of-fold scores set the threshold, so that no rows are held out. "auto" does so
        for the built-in network when calibration rows are scarce, and never with `confidence`.
    probability : bool, default=False
        Whether to offer ``predict_proba``, by Platt scaling on the validation rows."""
_THRESHOLD_ATTRIBUTES = """threshold_ : float
        Rows whose ``score_samples`` is above it are flagged.
    thresholds_ : dict
        With `segment`, the thresholds of its values. Those that it lacks share `threshold_`.
    operating_point_ : OperatingPointReport
        The rates on the calibration rows, and on the other class's validation rows.
    pos_label_ : label
        The positive class."""


@dataclass(kw_only=True, eq=False, repr=False)
class ThresholdedNetwork(NeuralClassifier, ThresholdedClassifier):
    """The parameters that both estimators take."""

    probability: bool = False


class DeepTopPushClassifier(ThresholdedNetwork):
    __doc__ = f"""Catch as many positives as possible while false alarms stay under a limit.

    A neural network is trained for the top of the ranking, and its threshold is set on scores of
    rows that it was not trained on. With no target given, it is ``fpr=0.01``. A module of your
    own gives one score a row.

    Parameters
    ----------
    {_TARGET_PARAMETERS}
    {COLUMNS_PARAMETER}
    objective : str or loss, default="auto"
        "auto", "cross_entropy", a loss object, or a method of :doc:`/methods/accuracy_at_top`:
        "deep_top_push", "pat_mat_np", "rec_at_k", "prec_at_rec", "top_push_k" or "tau_fpl".
    {TRAINING_PARAMETERS}

    Attributes
    ----------
    {_THRESHOLD_ATTRIBUTES}
    {NETWORK_ATTRIBUTES}

    See Also
    --------
    RankRegClassifier : For few misses, in place of few false alarms.
    OperatingPointClassifier : The same threshold, for any classifier.

    References
    ----------
    Mácha, Adam and Šmídl. DeepTopPush: Simple and Scalable Method for Accuracy at the Top.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sktop import DeepTopPushClassifier
    >>> X, y = make_classification(2000, weights=[0.9], random_state=0)
    >>> model = DeepTopPushClassifier(fpr=0.01, random_state=0).fit(X, y)
    >>> model.operating_point_.fpr <= 0.01
    True
    """

    __module__ = "sktop"  # the name in saved models, wherever this file moves
    _default_target = Target("fpr", 0.01)

    def _goal(self, data: Data) -> tuple[Goal, str]:
        if len(data.classes) > 2:
            raise ValueError(
                f"Only binary classification is supported. y has {len(data.classes)} classes, "
                f"{name_labels(data.classes)}. Pass y == the class to catch, or use "
                "OneVsRestClassifier or TopKClassifier."
            )
        return self._threshold_goal(data, self.pos_label), "accuracy_at_top"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class RankRegClassifier(ThresholdedNetwork):
    __doc__ = f"""Raise as few false alarms as possible while catching nearly all positives.

    A neural network is trained to lift its lowest-ranked positives, and its threshold is set on
    scores of rows that it was not trained on. With more than two classes, a row above it gets
    the critical class `pos_label`, and any other row the best of the rest. With no target given,
    it is ``tpr=0.95``. A module of your own gives one score a row, or one for each of more than
    two classes.

    Parameters
    ----------
    {_TARGET_PARAMETERS}
    {COLUMNS_PARAMETER}
    objective : str or loss, default="auto"
        "auto", "cross_entropy", a loss object, or a method of :doc:`/methods/rank_reg`:
        "rank_reg", "alm", "s_ml", "a_ml", "s_fl", "a_fl", "w_bce", "cb_bce" or "ldam".
    {TRAINING_PARAMETERS}

    Attributes
    ----------
    {_THRESHOLD_ATTRIBUTES}
    {NETWORK_ATTRIBUTES}

    See Also
    --------
    DeepTopPushClassifier : For few false alarms, in place of few misses.
    OperatingPointClassifier : The same threshold, for any classifier.

    References
    ----------
    Mohammadi, Zhao, Zhai and Tung. Ranking Regularization for Critical Rare Classes: Minimizing
    False Positives at a High True Positive Rate.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sktop import RankRegClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = RankRegClassifier(tpr=0.95, pos_label=0, random_state=0).fit(X, y)
    >>> model.operating_point_.tpr >= 0.95
    True
    """

    __module__ = "sktop"  # the name in saved models, wherever this file moves
    _default_target = Target("tpr", 0.95)

    def _goal(self, data: Data) -> tuple[Goal, str]:
        is_binary = len(data.classes) == 2
        if not is_binary and self.pos_label is None:
            raise ValueError(
                f"Only binary classification is supported without pos_label. y has "
                f"{len(data.classes)} classes, {name_labels(data.classes)}. Name the critical "
                "one with pos_label."
            )
        family = "rank_reg" if is_binary else "multi-class rank_reg"
        return self._threshold_goal(data, self.pos_label), family

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.pos_label is not None
        return tags
