"""A fitted torch module, with the columns that it expects and the record of its fit."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sktop.data.checks import warn
from sktop.data.columns import TableEncoder
from sktop.data.frames import check_columns, column_names
from sktop.data.rows import Indices, Rows, as_rows, check_not_empty, check_numbers, check_table
from sktop.goals.base import Rule
from sktop.learners.base import Finish, Model
from sktop.modules.decision import DecisionModule
from sktop.modules.ensemble import Inputs, copy_module
from sktop.training.devices import isolated


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on, against which later input is checked.

    Attributes
    ----------
    n_features : int or None
        The length of X's second dimension, if it has one.
    names : list of str or None
    encoder : TableEncoder or None
        None where X is not a table, or goes to a transform as it is.
    """

    n_features: int | None
    names: list[str] | None
    encoder: TableEncoder | None

    @classmethod
    def of(cls, rows: Rows, encoder: TableEncoder | None) -> "Schema":
        return cls(rows.shape[1] if len(rows.shape) > 1 else None, column_names(rows), encoder)

    def apply(self, rows: Rows, owner: str, *, transformed: bool) -> Rows:
        """Check the rows' columns, and encode them if they are a table."""
        if self.encoder is not None:
            check_table(rows)
        names = column_names(rows)
        if self.n_features is not None and (self.encoder or (self.names and names)):
            check_columns(rows, self.names, self.n_features, owner)
        if (self.names is None) != (names is None):
            warn(
                f"X does not have valid feature names, but {owner} was fitted with feature names"
                if names is None
                else f"X has feature names, but {owner} was fitted without feature names"
            )
        if self.encoder is not None:
            return self.encoder.encode(rows)
        if not transformed:
            check_numbers(rows, None, allow_nan=False)
        return rows

    def attributes(self) -> dict[str, Any]:
        names = None if self.names is None else np.array(self.names, dtype=object)
        optional = {"n_features_in_": self.n_features, "feature_names_in_": names}
        return {"encoder_": self.encoder, **{k: x for k, x in optional.items() if x is not None}}

    def state(self) -> dict[str, Any]:
        encoder = None if self.encoder is None else self.encoder.state()
        return {"n_features": self.n_features, "feature_names": self.names, "encoder": encoder}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Schema":
        encoder = None if state["encoder"] is None else TableEncoder.from_state(state["encoder"])
        return cls(state["n_features"], state["feature_names"], encoder)


# These fields are saved under their names, which are thus part of the format.
SAVED_FIELDS = (
    "n_outputs",
    "batch_size",
    "seed",
    "split",
    "blueprint",
    "history",
    "objective",
    "objective_params",
)


@dataclass(frozen=True, eq=False)
class TorchModel(Model):
    """What the built-in network and the user's module share, once they are fitted.

    Attributes
    ----------
    owner : str
        The estimator's name, for messages.
    batch_size : int
        Rows that the user's module scores at once.
    seed, split : int, str
        The seed and a digest of the rows, by which a warm start keeps its calibration rows.
    blueprint : str
        A digest of `module` and `module_params`, which a warm start must not change.
    net, snapshot
        The skorch net, and the state from which a warm start resumes exactly. Neither is saved.
    transform, num_workers
        The estimator's `eval_transform` and `num_workers`.
    positive : int
        The positive class's column, for a module that gives two logits.
    """

    owner: str
    schema: Schema
    module: nn.Module
    n_outputs: int
    batch_size: int
    seed: int
    split: str
    blueprint: str
    history: list[dict[str, Any]]
    objective: str
    objective_params: dict[str, Any]
    net: Any = None
    snapshot: dict[str, Any] | None = None
    transform: Any = None
    num_workers: int = 0
    positive: int = 1

    @property
    @abstractmethod
    def n_members(self) -> int: ...

    @abstractmethod
    def batches(self, rows: Rows, indices: Indices) -> Iterator[Tensor]:
        """Yield the scores of some checked rows, in float64 and with shape (rows, outputs)."""

    def read(self, X: Any) -> Rows:
        """Return X as checked rows."""
        rows = as_rows(X)
        check_not_empty(rows.shape)
        return self.schema.apply(rows, self.owner, transformed=self.transform is not None)

    def scores(self, X: Any, finish: Finish) -> NDArray[Any]:
        rows = self.read(X)
        if self.schema.encoder is not None:
            self.schema.encoder.check_feed(rows)
        return self.score_rows(rows, np.arange(len(rows)), finish)

    @isolated()
    @torch.no_grad()
    def score_rows(self, rows: Rows, indices: Indices, finish: Finish) -> NDArray[Any]:
        """Return ``finish(scores)`` for some checked rows, a batch at a time."""
        result, done = np.empty(0), 0
        for batch in self.batches(rows, indices):
            scores = batch.numpy()
            if not np.isfinite(scores).all():
                row = indices[done + np.isfinite(scores).all(axis=1).argmin()]
                raise ValueError(
                    f"The module gave NaN or infinity for row {row}. Check that row's values, and "
                    "scale the module's input."
                )
            finished = finish(scores)
            if done == 0:
                result = np.empty((len(indices), *finished.shape[1:]), finished.dtype)
            result[done : done + len(finished)] = finished
            done += len(finished)
        return result

    def example(self, X: Any) -> Inputs | None:
        """Return tensors made of some rows, if an export cannot start from the raw columns."""
        return None

    def to_module(self, rule: Rule) -> DecisionModule:
        """Return a copy on the CPU that gives the rule's decision values."""
        module = copy_module(self.module).cpu().requires_grad_(False)
        return DecisionModule(module, self.n_outputs, rule.decision_threshold, rule.goal.positive)

    def attributes(self) -> dict[str, Any]:
        return {
            **self.schema.attributes(),
            "module_": self.module,
            "net_": self.net,
            "history_": self.history,
            "objective_": self.objective,
            "objective_params_": self.objective_params,
        }

    def edited(self, attributes: Mapping[str, Any]) -> Self:
        transform, workers = attributes["eval_transform"], attributes["num_workers"]
        return replace(self, module=attributes["module_"], transform=transform, num_workers=workers)

    def state(self) -> dict[str, Any]:
        return {**self.schema.state(), **{key: getattr(self, key) for key in SAVED_FIELDS}}
