"""What the three neural estimators share: their parameters, learners and saved state."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from torch import Tensor, nn
from torch.optim import Optimizer

from sktop.data.checks import check_dict
from sktop.data.dataset import Data, read_data, recode, require_two_classes
from sktop.data.splits import VALIDATION_FRACTION
from sktop.estimators.explain import ExplainMixin
from sktop.estimators.export import ExportMixin
from sktop.goals.base import Goal
from sktop.goals.loading import load_rule
from sktop.learners.continuation import cannot_continue
from sktop.learners.custom.learner import CustomLearner
from sktop.learners.custom.model import CustomModel
from sktop.learners.settings import Settings
from sktop.learners.table.learner import TableLearner
from sktop.learners.table.model import TableModel
from sktop.migrations import stamp, upgrade
from sktop.modules.user_module import copy_module
from sktop.saving.tensors import pack, unpack
from sktop.training.devices import isolated
from sktop.typing import Matrix, Params, State

Objective: TypeAlias = str | Callable[..., Tensor]
ModuleChoice: TypeAlias = nn.Module | Callable[..., nn.Module] | None
Callbacks: TypeAlias = list[object]  # skorch callbacks, each alone or in a pair after its name
Transform: TypeAlias = Callable[[Matrix], object]

_DICT_PREFIXES = ("module", "optimizer", "objective")
_MAX_CLASSES = 10_000  # of the built-in network

# The parts of a docstring that the three estimators share.
COLUMNS_PARAMETER = """columns : dict, optional
        For the built-in network, what some columns are. Each name or position maps to "number",
        "category", "text", "date", "drop" or a ``strptime`` format: see :doc:`/input`."""
TRAINING_PARAMETERS = """objective_params : dict, optional
        The objective's settings, also reached as ``objective__x``.
    module : class, factory or torch.nn.Module, optional
        Your own network, in place of the built-in one for tables: see :doc:`/own_module`.
    module_params : dict, optional
        Arguments of `module`, or settings of the built-in network, also reached as ``module__x``.
    optimizer : class or factory, optional
        A torch optimizer. This and the other settings that default to None are chosen to suit
        the data and the module: see :doc:`/parameters`.
    optimizer_params : dict, optional
        The optimizer's other arguments, also reached as ``optimizer__x``.
    lr : float, optional
        The learning rate.
    weight_decay : float, optional
        The optimizer's weight decay.
    batch_size : int, optional
        The rows in each member's batch.
    max_epochs : int, optional
        The most passes over the training rows.
    early_stopping : bool or int, default=True
        Whether to stop when validation stalls, and keep the best weights. An integer is the
        patience in epochs.
    validation_fraction : float, default=0.125
        The share of the rows that each member is validated on. A cross-fit has its own folds,
        so another value turns ``cross_fit="auto"`` off.
    n_members : int, optional
        The number of networks whose scores are averaged, and of folds under `cross_fit`.
    callbacks : list, optional
        skorch callbacks.
    warm_start : bool, default=False
        Whether ``fit`` continues training the present model. Rows other than the earlier fit's
        need `X_val` and `y_val`, to set the threshold on.
    device : str, default="cpu"
        The torch device to train on.
    random_state : int or RandomState, optional
        Seeds the splits, the weights and the batches.
    verbose : int, default=0
        1 shows a progress bar.
    train_transform : callable, optional
        Turns training rows into your module's input, with any augmentation.
    eval_transform : callable, optional
        The same for validation and prediction, and for training if that has no transform.
    num_workers : int, default=0
        The processes that run the transforms.
    mixed_precision : bool, default=False
        Whether your module trains under autocast: see :doc:`/scale`.
    checkpoint : str or path, optional
        A file from which an interrupted fit resumes.
    distributed : bool, default=False
        Whether the processes that ``torchrun`` started share the fit.
    n_jobs : int, optional
        Threads with which the built-in network predicts, and trains on 100,000 rows or more. None
        is one, and -1 all."""
NETWORK_ATTRIBUTES = """classes_ : ndarray of shape (n_classes,)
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
        The columns seen in ``fit``, where X has any."""


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralClassifier(ExplainMixin, ExportMixin):
    """The base of the neural estimators. A subclass adds the parameters of its goal."""

    time_ordered: bool | str = False
    cross_fit: bool | str = "auto"
    columns: Mapping[str | int, str] | None = None
    objective: Objective = "auto"
    objective_params: Params | None = None
    module: ModuleChoice = None
    module_params: Params | None = None
    optimizer: Callable[..., Optimizer] | None = None
    optimizer_params: Params | None = None
    lr: float | None = None
    weight_decay: float | None = None
    batch_size: int | None = None
    max_epochs: int | None = None
    early_stopping: bool | int = True
    validation_fraction: float = VALIDATION_FRACTION
    n_members: int | None = None
    callbacks: Callbacks | None = None
    warm_start: bool = False
    device: str = "cpu"
    random_state: int | RandomState | None = None
    verbose: int = 0
    train_transform: Transform | None = None
    eval_transform: Transform | None = None
    num_workers: int = 0
    mixed_precision: bool = False
    checkpoint: str | PathLike[str] | None = None
    distributed: bool = False
    n_jobs: int | None = None

    def _goal(self, data: Data) -> tuple[Goal, str]:
        """Return what the subclass's parameters ask for, and the family of its objectives."""
        raise NotImplementedError

    def get_params(self, deep: bool = True) -> Params:
        """Return the parameters; with `deep` also keys such as ``module__x`` of the three dicts."""
        params = super().get_params(deep=False)
        for prefix in _DICT_PREFIXES if deep else ():
            settings = params[f"{prefix}_params"]
            if isinstance(settings, dict):
                params.update({f"{prefix}__{key}": value for key, value in settings.items()})
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters.

        ``module__x``, ``optimizer__x`` and ``objective__x`` set ``x`` in a copy of
        ``module_params``, ``optimizer_params`` and ``objective_params``. A key that these do not
        take fails in ``fit``.

        Returns
        -------
        self
        """
        plain = {key: value for key, value in params.items() if "__" not in key}
        for key in (key for key in params if "__" in key):
            prefix, _, setting = key.partition("__")
            if prefix not in _DICT_PREFIXES:
                raise ValueError(
                    f"Invalid parameter {key!r} for {type(self).__name__}. Only module__, "
                    "optimizer__ and objective__ take settings after a double underscore."
                )
            name = f"{prefix}_params"
            current = check_dict(name, plain.get(name, getattr(self, name)))
            plain[name] = {**current, setting: params[key]}
        return super().set_params(**plain)

    def fit(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        X_val: Matrix = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Train the model. If this fails or is interrupted, an earlier model stays as it was.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The built-in network takes missing values, dates, categories and free text. With your
            own module, X may have any shape and type.
        y : array-like of shape (n_samples,)
            Labels of any type.
        sample_weight : array-like of shape (n_samples,), optional
            Training draws rows in proportion to these, and validation and the threshold weigh
            rows by them. Zero removes a row.
        groups : array-like of shape (n_samples,), optional
            Ids of rows that belong together, such as one patient's. No group lies on both sides
            of any split, and the threshold allows for their correlation. Without groups,
            duplicate rows are kept together in the same way.
        X_val, y_val : array-like, optional
            Validation rows, in place of rows set aside from X. They also set the threshold of an
            estimator that has one; with `confidence`, a part of them does only that.

        Returns
        -------
        self
        """
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val go together. Pass both, or neither.")
        settings = Settings.from_params(self.get_params(deep=False))
        kind = TableLearner if self.module is None else CustomLearner
        data = read_data(kind.read(X).data, y, sample_weight, groups, columns=self.columns)
        validation = None
        if self.module is None and len(data.classes) > _MAX_CLASSES:
            raise ValueError(
                f"y has {len(data.classes):,} classes, and the built-in network takes at most "
                f"{_MAX_CLASSES:,}. Check that y holds labels and not ids; then join rare "
                "classes, or pass a module of your own."
            )
        require_two_classes(data)
        goal, family = self._goal(data)
        if X_val is not None:
            validation = recode(
                read_data(kind.read(X_val).data, y_val, columns=self.columns, suffix="_val"),
                data.classes,
                "y_val",
            )
        earlier = self._earlier_model(goal) if settings.warm_start else None
        with isolated():
            learner = kind(type(self).__name__, family, settings, earlier)
            with learner.context():
                return self._fit(learner, goal, data, validation)

    def _earlier_model(self, goal: Goal) -> Any:
        """Return the model that a warm start continues, if there is one."""
        if not self.__sklearn_is_fitted__():
            return None
        if self._rule.goal.classes.tolist() != goal.classes.tolist():
            raise cannot_continue("the set of classes")
        if self._rule.goal.positive != goal.positive:
            raise cannot_continue("the positive class (which pos_label can fix)")
        return self._fitted()[0]

    def __sklearn_clone__(self) -> Self:
        # Callbacks may hold a logger or a trial, which a clone must share. Each fit copies them.
        # A module is copied by copy_module, since a deep copy fails under weight_norm.
        is_instance = isinstance(self.module, nn.Module)
        bare = object.__new__(type(self))
        bare.__dict__.update(
            vars(self), callbacks=None, module=None if is_instance else self.module
        )
        clone = super(NeuralClassifier, bare).__sklearn_clone__()
        clone.callbacks = copy.copy(self.callbacks)
        if isinstance(self.module, nn.Module):
            clone.module = copy_module(self.module)
        return clone

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.module is None
        tags.input_tags.three_d_array = self.module is not None
        return tags

    @isolated()
    def __getstate__(self) -> State:
        fitted = None
        if self.__sklearn_is_fitted__():
            model, rule = self._fitted()
            classes = rule.goal.classes
            fitted = {
                "classes": classes.tolist(),
                "classes_dtype": classes.dtype.str,
                "positive": rule.goal.positive,
                "table": self._table_digest,
                **model.state(),
                **rule.state(),
            }
        return stamp(pack({"params": self._unfitted_state(), "fitted": fitted}))

    @isolated()
    def __setstate__(self, state: State) -> None:
        state = unpack(upgrade(state))
        self._load_params(state["params"])
        if (fitted := state["fitted"]) is not None:
            kind = CustomModel if fitted.get("network") is None else TableModel
            classes = np.array(fitted["classes"], dtype=fitted["classes_dtype"])
            rule = load_rule(fitted, classes, fitted["positive"])
            self._adopt(kind.from_state(type(self).__name__, fitted), rule, fitted["table"])
