"""The classifier for few misses."""

from collections.abc import Callable
from os import PathLike
from typing import Any

from numpy.random import RandomState
from sklearn.utils import Tags

from sktop.data.dataset import Data
from sktop.data.labels import name_labels
from sktop.estimators.neural import NeuralClassifier
from sktop.estimators.thresholded import ThresholdedClassifier
from sktop.goals.base import Goal
from sktop.thresholds import Target


class RankRegClassifier(ThresholdedClassifier, NeuralClassifier):
    """Raise as few false alarms as possible while catching nearly all positives.

    A neural network is trained to lift its lowest-ranked positives, and its threshold is set on
    scores of rows that it was not trained on. With more than two classes, a row above it gets
    the critical class `pos_label`, and any other row the best of the rest.

    Parameters
    ----------
    fpr, tpr, top_fraction, precision : float, optional
        The operating point: the highest false positive rate, the lowest true positive rate, the
        highest share of rows flagged, or the lowest share of true alerts. Give at most one; with
        none, ``tpr=0.95``.
    confidence : float, optional
        The probability with which the rate holds on new rows. With None it holds on average.
    pos_label : label, optional
        The class to catch, or "minority"; more than two classes require it. By default 1 or True
        among the usual labels, else the rarer class.
    segment : str or int, optional
        A column of X, by name or position, whose values each get a threshold of their own.
    cross_fit : bool or "auto", default="auto"
        Whether out-of-fold scores set the threshold, so that no rows are held out. "auto" does so
        for the built-in network when those rows are scarce, and never with `confidence`.
    probability : bool, default=False
        Whether to calibrate ``predict_proba``.
    objective : str or loss, default="auto"
        "auto", "cross_entropy", a loss object, or a method of :doc:`/methods/rank_reg`:
        "rank_reg", "alm", "s_ml", "a_ml", "s_fl", "a_fl", "w_bce", "cb_bce" or "ldam".
    objective_params : dict, optional
        The objective's settings, also reached as ``objective__x``.
    module : class, factory or torch.nn.Module, optional
        Your own network, in place of the built-in one for tables. It gives one score a row,
        or one for each of more than two classes.
    module_params : dict, optional
        Arguments of `module`, or settings of the built-in network, also reached as ``module__x``.
    optimizer, optimizer_params, lr, weight_decay, batch_size, max_epochs, n_members : optional
        How to train. None suits the data and the module: see :doc:`/parameters`.
    early_stopping : bool or int, default=True
        Whether to stop when validation stalls, and keep the best weights. An integer is the
        patience in epochs.
    validation_fraction : float, default=0.125
        The share of the rows that each member is validated on.
    callbacks, warm_start, device, random_state, verbose : optional
        skorch callbacks; continuing a fit; where to train; the seed; a progress bar.
    train_transform, eval_transform, num_workers : optional
        How rows become your module's input: see :doc:`/own_module`.
    mixed_precision, checkpoint, distributed : optional
        For long fits: see :doc:`/scale`.
    n_jobs : int, optional
        Cores for the built-in network, in ``fit`` and prediction: None is one, and -1 all. The
        model does not depend on it.

    Attributes
    ----------
    threshold_ : float
        Rows whose ``score_samples`` is above it are flagged.
    thresholds_ : dict
        With `segment`, the thresholds of its values. Small and unseen ones share `threshold_`.
    operating_point_ : OperatingPointReport
        The rates on the rows that set the threshold, and on the other class's validation rows.
    pos_label_ : label
        The positive class.
    classes_ : ndarray of shape (n_classes,)
        The labels.
    objective_, objective_params_ : str, dict
        The objective that gave the weights, and its settings.
    module_ : torch.nn.Module
        The trained module, which alone serves prediction.
    feature_importances_ : ndarray of shape (n_features,)
        For the built-in network, each column's share of the contributions that `explain` gives.
    encoder_ : TableEncoder or None
        The map from a raw table to the numeric batch that `module_` reads.
    history_ : list of dict
        One entry for each epoch.
    net_ : skorch.NeuralNet or None
        The net that trained it, for inspection. It is not saved.
    n_features_in_, feature_names_in_ : int, ndarray
        The columns seen in ``fit``, where X has any.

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

    def __init__(
        self,
        *,
        fpr: float | None = None,
        tpr: float | None = None,
        top_fraction: float | None = None,
        precision: float | None = None,
        confidence: float | None = None,
        pos_label: Any = None,
        segment: str | int | None = None,
        cross_fit: bool | str = "auto",
        probability: bool = False,
        objective: Any = "auto",
        objective_params: dict[str, Any] | None = None,
        module: Any = None,
        module_params: dict[str, Any] | None = None,
        optimizer: Any = None,
        optimizer_params: dict[str, Any] | None = None,
        lr: float | None = None,
        weight_decay: float | None = None,
        batch_size: int | None = None,
        max_epochs: int | None = None,
        early_stopping: bool | int = True,
        validation_fraction: float = 0.125,
        n_members: int | None = None,
        callbacks: list[Any] | None = None,
        warm_start: bool = False,
        device: str = "cpu",
        random_state: int | RandomState | None = None,
        verbose: int = 0,
        train_transform: Callable[[Any], Any] | None = None,
        eval_transform: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        mixed_precision: bool = False,
        checkpoint: str | PathLike[str] | None = None,
        distributed: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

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
