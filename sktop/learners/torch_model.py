"""A fitted torch module, with the columns that it expects and the record of its fit."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from sktop.data.rows import Rows, as_rows, check_not_empty
from sktop.goals.base import Rule
from sktop.learners.base import Finish, Model
from sktop.learners.schema import Schema
from sktop.learners.settings import Transform
from sktop.modules.decision import DecisionModule
from sktop.modules.user_module import Inputs, copy_module
from sktop.training.devices import isolated
from sktop.training.net import Net
from sktop.typing import Array, Indices, Matrix, Params, State

# These fields are saved under their names, which are thus part of the format.
SAVED_FIELDS = (
    "n_outputs",
    "batch_size",
    "seed",
    "split",
    "module_digest",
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
    module_digest : str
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
    module_digest: str
    history: list[State]
    objective: str
    objective_params: Params
    net: Net | None = None
    snapshot: State | None = None
    transform: Transform | None = None
    num_workers: int = 0
    positive: int = 1

    @property
    @abstractmethod
    def n_members(self) -> int: ...

    @abstractmethod
    def batches(self, rows: Rows, indices: Indices) -> Iterator[Tensor]:
        """Yield the scores of some checked rows, in float64 and with shape (rows, outputs)."""

    def read(self, X: Matrix) -> Rows:
        """Return X as checked rows."""
        rows = as_rows(X)
        check_not_empty(rows.shape)
        return self.schema.apply(rows, self.owner, transformed=self.transform is not None)

    def scores(self, X: Matrix, finish: Finish) -> Array:
        rows = self.read(X)
        if self.schema.encoder is not None:
            self.schema.encoder.check_feed(rows)
        return self.score_rows(rows, np.arange(len(rows)), finish)

    @isolated()
    @torch.no_grad()
    def score_rows(self, rows: Rows, indices: Indices, finish: Finish) -> Array:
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

    def example(self, X: Matrix) -> Inputs | None:
        """Return tensors made of some rows, if an export cannot start from the raw columns."""
        return None

    def to_module(self, rule: Rule) -> DecisionModule:
        """Return a copy on the CPU that gives the rule's decision values."""
        module = copy_module(self.module).cpu().requires_grad_(False)
        return DecisionModule(module, self.n_outputs, rule.decision_threshold, rule.goal.positive)

    def attributes(self) -> State:
        return {
            **self.schema.attributes(),
            "module_": self.module,
            "net_": self.net,
            "history_": self.history,
            "objective_": self.objective,
            "objective_params_": self.objective_params,
        }

    def with_attributes(self, attributes: Mapping[str, Any]) -> Self:
        transform, workers = attributes["eval_transform"], attributes["num_workers"]
        return replace(self, module=attributes["module_"], transform=transform, num_workers=workers)

    def state(self) -> State:
        return {**self.schema.state(), **{key: getattr(self, key) for key in SAVED_FIELDS}}
