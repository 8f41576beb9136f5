"""The skorch net, which is what callbacks see of a fit. It leaves the work to a `Trainer`."""

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatch
from functools import partial
from typing import Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from skorch import NeuralNet
from skorch.callbacks import Callback, EpochTimer
from skorch.dataset import Dataset
from skorch.utils import TeeGenerator
from torch import Tensor, nn

from sktop.data.dataset import Data, take
from sktop.goals.base import Goal, Rule
from sktop.modules.ensemble import Ensemble, Mixture
from sktop.training.batches import Batch
from sktop.training.callbacks.checks import may_read_validation
from sktop.training.callbacks.copies import copy_callbacks
from sktop.training.callbacks.interrupts import asks_to_stop
from sktop.training.task import Loader
from sktop.training.trainer import Trainer
from sktop.training.validation import score_rows
from sktop.typing import Array, Floats, Indices, Label, Matrix, State, Vector

# From raw rows to a loader of them, and their number. It must be picklable.
Read = Callable[[Matrix], tuple[Loader, int]]

# Without validation rows, a callback's ``predict`` finds its threshold on so many training rows.
_WATCHED_ROWS = 2000


class Selection(Dataset):
    """Some rows of the data, for skorch's callbacks. They are copied only if one reads them."""

    def __init__(self, data: Data, rows: Indices, goal: Goal) -> None:
        self.data, self.rows, self.goal = data, rows, goal

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Matrix, Label]:
        one = Selection(self.data, self.rows[[index]], self.goal)
        return one.X[0], one.y[0]

    @property
    def X(self) -> Matrix:
        return take(self.data.X, self.rows)

    @property
    def y(self) -> Array:
        return self.goal.training.targets(self.data.codes[self.rows])

    def pair(self, rows: Indices) -> "CallbackBatch":
        labels = self.goal.training.targets(self.data.codes[rows])
        return CallbackBatch((torch.from_numpy(rows), torch.from_numpy(labels)))


class CallbackBatch(tuple[Tensor, ...]):
    """What callbacks see of a batch: the first member's row indices, and their labels."""

    batch: Batch  # in training
    scores: Tensor  # in validation


class Net(ClassifierMixin, NeuralNet):
    """A net of several members, of which callbacks see the first, with labels as losses get them.

    The criterion is a list with one entry for each stage.

    Attributes
    ----------
    trainer, datasets
        These hold the data, so neither ``net_`` nor a pickle has them.
    rule : Rule
        What such a copy's ``predict`` decides by.
    asking_to_stop : list
        The callbacks that raised ``KeyboardInterrupt`` at the end of the last epoch.
    """

    trainer: Trainer
    datasets: tuple[Selection, Selection | None]
    score_batches: Callable[[Matrix], Iterator[Tensor]]
    rule: Rule | None = None
    asking_to_stop: list[Callback]

    @classmethod
    def around(
        cls,
        trainer: Trainer,
        module: nn.Module,
        optimizer: Callable[..., torch.optim.Optimizer],
        read: Read,
    ) -> Self:
        """Return an initialized net. `module` is the trainer's mixture, or the user's within it."""
        plan, task = trainer.plan, trainer.plan.task
        options = copy.deepcopy(plan.optimizer_params)
        _check_parameters(module, options.get("param_groups", []))
        if any(parameter.is_complex() for parameter in module.parameters()):
            options.pop("fused", None)  # those kernels take only real numbers
        net = cls(
            module,
            nn.ModuleList(trainer.criteria),
            optimizer=optimizer,
            lr=options.pop("lr"),
            max_epochs=plan.max_epochs,
            batch_size=plan.batch_size,
            callbacks=copy_callbacks(plan.callbacks, task.goal),
            verbose=plan.verbose,
            device=plan.device,
            iterator_valid__batch_size=plan.validation_batch,
            **{f"optimizer__{key}": value for key, value in options.items()},
        )
        valid = None
        if task.validates and may_read_validation(plan.callbacks):
            valid = Selection(task.validation, task.validation_rows(0), task.goal)
        net.datasets = Selection(task.data, task.folds.split(0)[0], task.goal), valid
        net.trainer, net.classes_ = trainer, np.arange(len(task.goal.classes))
        sizes = plan.n_members, plan.validation_batch
        net.score_batches = partial(_first_member_scores, read, trainer.mixture, *sizes)
        for _, callback in net.initialize().callbacks_:
            getattr(callback, "keys_ignored_", set[str]()).add("objective")  # loggers take numbers
        return net

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return [("sktop_timer", EpochTimer())]

    def get_all_learnable_params(self) -> Iterator[tuple[str, nn.Parameter]]:
        yield from _named_parameters(self.module_)
        yield from self.criterion_.named_parameters()

    def get_split_datasets(self, X: Matrix, y: Vector = None) -> tuple[Selection, Selection | None]:
        return self.datasets

    def get_iterator(self, dataset: Selection, training: bool = False) -> Iterator[CallbackBatch]:
        if training:
            for batch in self.trainer.epoch(len(self.history)):
                pair = dataset.pair(batch.rows[0, : batch.n_sampled])
                pair.batch = batch
                yield pair
        elif validation := self.trainer.validation:
            for scores, rows in validation.batches(validation.indices[:, : len(dataset)]):
                pair = dataset.pair(rows[0])
                pair.scores = scores[0, 0]
                yield pair

    def on_epoch_begin(self, net: Self, **datasets: Selection | None) -> None:
        super().on_epoch_begin(net, **datasets)
        self.history.record("objective", self.trainer.objective.name)
        self.trainer.averaging.swap_in(average=False)

    def run_single_epoch(
        self,
        iterator: Iterator[CallbackBatch] | None,
        training: bool,
        prefix: str,
        step_fn: Callable[[CallbackBatch], dict[str, Tensor]],
    ) -> None:
        if self.callbacks or not training:
            super().run_single_epoch(iterator, training, prefix, step_fn)
        else:  # no one listens, and skorch's record of each step would wait for an accelerator
            record = self.history[-1]
            for batch in self.trainer.epoch(len(self.history)):
                self.trainer.step(batch, self.optimizer_, record)
                record["train_batch_count"] = batch.number
        if training:
            self.trainer.end_epoch(self.history)

    def train_step(self, pair: CallbackBatch) -> dict[str, Tensor]:
        def on_gradients() -> None:
            named = TeeGenerator(self.get_all_learnable_params())
            self.notify("on_grad_computed", named_parameters=named, batch=pair, training=True)

        total, scores = self.trainer.step(
            pair.batch, self.optimizer_, self.history[-1], on_gradients
        )
        return {"loss": total / self.trainer.plan.n_members, "y_pred": scores[0, : len(pair[0])]}

    def validation_step(self, pair: CallbackBatch) -> dict[str, Tensor]:
        # The measure is one of all validation rows together, so each batch has the epoch's.
        error = torch.tensor(self.history[-1, "valid_loss"], dtype=torch.float64)
        return {"loss": error, "y_pred": pair.scores}

    def notify(self, method_name: str, **arguments: object) -> None:
        """Tell the callbacks. At an epoch's end all hear of it, even if one asks to stop."""
        if method_name == "on_epoch_end":
            self.asking_to_stop = [
                x for _, x in self.callbacks_ if asks_to_stop(x.on_epoch_end, self, **arguments)
            ]
        else:
            super().notify(method_name, **arguments)

    def forward_iter(
        self, X: Matrix, training: bool = False, device: str | torch.device = "cpu"
    ) -> Iterator[Tensor]:
        for scores in self.score_batches(X.X if isinstance(X, Selection) else X):
            yield scores.to(device)

    def _scores(self, X: Matrix) -> Floats:
        return torch.cat(list(self.forward_iter(X))).numpy(force=True).astype(np.float64)

    def decision_function(self, X: Matrix) -> Floats:
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Matrix) -> Floats:
        scores = torch.from_numpy(self._scores(X))
        if scores.shape[1] == 1:
            scores = torch.cat([torch.zeros_like(scores), scores], dim=1)
        return scores.softmax(dim=1).numpy()

    def predict(self, X: Matrix) -> Indices:
        rule = self._current_rule()
        return rule.goal.training.targets(rule.choose(self._scores(X))).astype(np.int64)

    def _current_rule(self) -> Rule:
        """Return the operating point on the validation rows, or else on some training rows."""
        if rule := self.rule or self.trainer.rule:
            return rule
        task = self.trainer.plan.task
        rows = task.split.training[:: len(task.split.training) // _WATCHED_ROWS + 1]
        rows = np.union1d(rows, task.folds.first_of_each_class())
        scores = torch.cat(list(self.score_batches(take(task.data.X, rows)))).numpy()
        return task.goal.validation.rule_of(task.data.scored(rows, scores))

    def without_data(self) -> "Net":
        """Return a net that shares this one's module and callbacks, but not the running fit."""
        net = object.__new__(Net)
        net.__dict__.update(
            {k: x for k, x in vars(self).items() if k not in ("trainer", "datasets")}
        )
        kept = [pair for pair in self.callbacks_ if not pair[0].startswith("sktop_")]
        net.__dict__.update(callbacks_=kept, rule=self._current_rule())
        return net

    def __getstate__(self) -> State:
        return NeuralNet.__getstate__(self.without_data())


def _first_member_scores(
    read: Read, mixture: Mixture, n_members: int, batch_size: int, X: Matrix
) -> Iterator[Tensor]:
    loader, n_rows = read(X)
    indices = np.tile(np.arange(n_rows), (n_members, 1))
    return (scores[0, 0] for scores, _ in score_rows(mixture, loader, indices, batch_size))


def _named_parameters(module: nn.Module) -> Iterator[tuple[str, nn.Parameter]]:
    """Name each parameter as the user knows it: "head.bias", and not "members.0.head.bias"."""
    is_wrapper = isinstance(module, Ensemble | Mixture)
    for name, parameter in module.named_parameters():
        yield re.sub(r"^\w+\.\d+\.", "", name) if is_wrapper else name, parameter


def _check_parameters(module: nn.Module, groups: Sequence[object]) -> None:
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise ValueError(
            "The module has no parameters to train. Give it a layer that is not frozen."
        )
    names = list(dict(_named_parameters(module)))
    for group in groups:
        if not (isinstance(group, tuple | list) and len(group) == 2 and isinstance(group[0], str)):
            raise TypeError(
                'param_groups must be a list of (pattern, settings) pairs, such as [("backbone.*", '
                f'{{"lr": 1e-5}})]; got {group!r}.'
            )
        if not any(fnmatch(name, group[0]) for name in names):
            raise ValueError(
                f"The pattern {group[0]!r} of param_groups matches no parameter. Their names "
                f"include {', '.join(names[:3] + names[3:][-2:])}."
            )
