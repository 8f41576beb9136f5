"""The two neural estimators with a threshold: for few false alarms, and for few misses."""

from collections.abc import Callable, Mapping
from os import PathLike

from numpy.random import RandomState
from sklearn.utils import Tags
from torch.optim import Optimizer

from sktop.data.dataset import Data
from sktop.data.labels import name_labels
from sktop.data.splits import VALIDATION_FRACTION
from sktop.estimators.base import ThresholdedClassifier
from sktop.estimators.neural import (
    COLUMNS_PARAMETER,
    NETWORK_ATTRIBUTES,
    TRAINING_PARAMETERS,
    Callbacks,
    ModuleChoice,
    NeuralClassifier,
    Objective,
    Transform,
)
from sktop.goals.base import Goal
from sktop.thresholds import Target
from sktop.typing import Label, Params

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


class ThresholdedNetwork(ThresholdedClassifier, NeuralClassifier):
    """The parameters that both estimators take."""

    def __init__(
        self,
        *,
        fpr: float | None = None,
        tpr: float | None = None,
        top_fraction: float | None = None,
        precision: float | None = None,
        confidence: float | None = None,
        pos_label: Label = None,
        segment: str | int | None = None,
        time_ordered: bool | str = False,
        cross_fit: bool | str = "auto",
        probability: bool = False,
        columns: Mapping[str | int, str] | None = None,
        objective: Objective = "auto",
        objective_params: Params | None = None,
        module: ModuleChoice = None,
        module_params: Params | None = None,
        optimizer: Callable[..., Optimizer] | None = None,
        optimizer_params: Params | None = None,
        lr: float | None = None,
        weight_decay: float | None = None,
        batch_size: int | None = None,
        max_epochs: int | None = None,
        early_stopping: bool | int = True,
        validation_fraction: float = VALIDATION_FRACTION,
        n_members: int | None = None,
        callbacks: Callbacks | None = None,
        warm_start: bool = False,
        device: str = "cpu",
        random_state: int | RandomState | None = None,
        verbose: int = 0,
        train_transform: Transform | None = None,
        eval_transform: Transform | None = None,
        num_workers: int = 0,
        mixed_precision: bool = False,
        checkpoint: str | PathLike[str] | None = None,
        distributed: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.fpr = fpr
        self.tpr = tpr
        self.top_fraction = top_fraction
        self.precision = precision
        self.confidence = confidence
        self.pos_label = pos_label
        self.segment = segment
        self.time_ordered = time_ordered
        self.cross_fit = cross_fit
        self.probability = probability
        self.columns = columns
        self.objective = objective
        self.objective_params = objective_params
        self.module = module
        self.module_params = module_params
        self.optimizer = optimizer
        self.optimizer_params = optimizer_params
        self.lr = lr
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_members = n_members
        self.callbacks = callbacks
        self.warm_start = warm_start
        self.device = device
        self.random_state = random_state
        self.verbose = verbose
        self.train_transform = train_transform
        self.eval_transform = eval_transform
        self.num_workers = num_workers
        self.mixed_precision = mixed_precision
        self.checkpoint = checkpoint
        self.distributed = distributed
        self.n_jobs = n_jobs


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
