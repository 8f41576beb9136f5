"""What the three neural estimators share: parameters, ``fit``, scoring and saving."""

import copy
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from sktop.data.checks import check_dict
from sktop.data.rows import Indices
from sktop.estimators.fitted import Fitted
from sktop.estimators.fitting import Fit
from sktop.estimators.inputs import Labels, read_rows
from sktop.estimators.saving import dump_fitted, load_fitted, pack, unpack
from sktop.modules.decision import DecisionModule, decide
from sktop.persistence import stamp, upgrade
from sktop.thresholds import Target
from sktop.training.problem import TopK
from sktop.training.randomness import global_generators_kept, one_thread
from sktop.training.settings import Settings

_DICT_PREFIXES = ("module", "optimizer", "objective")


class NeuralClassifier(ClassifierMixin, BaseEstimator):
    """The base of the neural estimators. A subclass gives its signature and its goal."""

    module: Any
    eval_transform: Any
    num_workers: int
    classes_: NDArray[Any]
    module_: nn.Module
    _fitted: Fitted

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store the constructor's arguments as they are."""
        self.__dict__.update({name: x for name, x in arguments.items() if name != "self"})

    def _check_goal(self) -> Target | TopK:
        """Check the subclass's own parameters, and return what they ask for."""
        raise NotImplementedError

    def _frame(self, goal: Any, labels: Labels) -> tuple[str, Target | TopK, int]:
        """Return the family of objectives, the goal and the positive class for these labels."""
        raise NotImplementedError

    def get_params(self, deep: bool = True) -> dict[str, Any]:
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
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Train the model. If this fails or is interrupted, an earlier model stays as it was.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The built-in network takes missing values and columns of text. With your own module,
            X may have any shape and type.
        y : array-like of shape (n_samples,)
            Labels of any type.
        sample_weight : array-like of shape (n_samples,), optional
            Training draws rows in proportion to these, and validation and the threshold weigh
            rows by them. Zero removes a row.
        X_val, y_val : array-like, optional
            Validation rows, in place of rows set aside from X. They also set the threshold of an
            estimator that has one, unless `confidence` is given.

        Returns
        -------
        self
        """
        params = self.get_params(deep=False)
        settings, goal = Settings.from_params(params), self._check_goal()
        earlier = getattr(self, "_fitted", None) if settings.warm_start else None
        with global_generators_kept(), one_thread() if self.module is None else nullcontext():
            fit = Fit(type(self).__name__, params, settings, earlier)
            fitted = fit.run(X, y, sample_weight, X_val, y_val, lambda y: self._frame(goal, y))
        self._adopt(fitted)
        return self

    def _adopt(self, fitted: Fitted) -> None:
        """Replace all fitted attributes in one assignment."""
        self.__dict__ = {**self._unfitted_state(), **fitted.attributes(), "_fitted": fitted}

    def _unfitted_state(self) -> dict[str, Any]:
        fitted = {"_fitted", *self._fitted.attributes()} if hasattr(self, "_fitted") else ()
        return {name: value for name, value in vars(self).items() if name not in fitted}

    def _apply(self, X: Any, finish: Callable[[Tensor], Tensor]) -> NDArray[np.float64]:
        """Return ``finish(scores)`` for the rows of X, a batch at a time."""
        check_is_fitted(self)
        fitted, transform = self._fitted, self.eval_transform
        raw = read_rows(X, is_table=False)
        rows = fitted.layout.apply(raw, type(self).__name__, transformed=transform is not None)
        indices: Indices = np.arange(len(rows))
        return fitted.score(self.module_, rows, indices, finish, transform, self.num_workers)

    def _decide(self, scores: Tensor) -> Tensor:
        return decide(scores, getattr(self, "threshold_", None), self._fitted.positive)

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return the values by which ``predict`` decides.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            As in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes one value, which is above zero where ``classes_[1]`` is predicted;
            with a threshold, its size is the score's distance from it. For more classes one
            value for each, of which the largest is predicted.
        """
        return self._apply(X, self._decide)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's class, at the operating point if the estimator has one.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            As in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples,)
        """

        def choose(scores: Tensor) -> Tensor:
            values = self._decide(scores)
            return values > 0 if values.ndim == 1 else values.argmax(dim=1)

        chosen = self._apply(X, choose)
        return self.classes_[chosen.astype(np.intp)]

    def to_module(self) -> nn.Module:
        """Return a torch module, on the CPU, that gives what ``decision_function`` gives.

        It is a copy that holds the encoding, the members and the threshold, and suits
        :func:`torch.export.export`. Its input is a numeric batch: for a raw table,
        ``torch.from_numpy(encoder_.transform(X))``; with `eval_transform`, what that returns.

        Returns
        -------
        torch.nn.Module
        """
        check_is_fitted(self)
        module = copy.deepcopy(self.module_).cpu().requires_grad_(False)
        threshold = getattr(self, "threshold_", None)
        return DecisionModule(module, self._fitted.n_outputs, threshold, self._fitted.positive)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.module is None
        tags.input_tags.three_d_array = self.module is not None
        return tags

    def __getstate__(self) -> dict[str, Any]:
        fitted = dump_fitted(self._fitted, self.__dict__) if hasattr(self, "_fitted") else None
        return stamp({"params": pack(self._unfitted_state()), "fitted": fitted})

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgrade(state)
        # A parameter that is newer than the saved model takes its default.
        for name, parameter in inspect.signature(type(self)).parameters.items():
            if parameter.default is not parameter.empty:
                setattr(self, name, parameter.default)
        self.__dict__.update(unpack(state["params"]))
        if state["fitted"] is not None:
            self._adopt(load_fitted(state["fitted"]))
