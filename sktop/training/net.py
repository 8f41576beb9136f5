"""The skorch net. Its ``fit_loop`` and ``run_single_epoch`` are skorch's own."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from skorch import NeuralNet
from skorch.callbacks import EpochTimer
from skorch.dataset import Dataset
from skorch.history import History
from skorch.utils import TeeGenerator
from torch import Tensor, nn

from sktop.data.dataset import Data, take
from sktop.goals.base import Goal, Rule
from sktop.modules.mixture import Mixture
from sktop.training.callbacks import user
from sktop.training.callbacks.averaging import Averaging
from sktop.training.callbacks.base import BuiltinCallback
from sktop.training.callbacks.stopping import Stopping
from sktop.training.callbacks.user import asks_to_stop
from sktop.training.callbacks.validation import Validation
from sktop.training.steps import Batch, Steps
from sktop.training.task import Loader, chunks
from sktop.typing import Indices, Matrix

# Without validation rows, a callback's ``predict`` finds its threshold on so many training rows.
_WATCHED_ROWS = 2000
# skorch reads the loss of every step, which would wait for an accelerator though no one listens.
_UNREAD = torch.tensor(torch.nan)


class Selection(Dataset):
    """Some rows of the data, for skorch's callbacks. They are copied only if one reads them."""

    def __init__(self, data: Data, rows: Indices, goal: Goal) -> None:
        self.data, self.rows, self.goal = data, rows, goal

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        one = Selection(self.data, self.rows[[index]], self.goal)
        return one.X[0], one.y[0]

    @property
    def X(self) -> Any:
        return take(self.data.X, self.rows)

    @property
    def y(self) -> np.ndarray:
        return self.goal.training.targets(self.data.codes[self.rows])


@dataclass
class _EachEpoch:
    """skorch asks for an iterator once, and goes through it in every epoch."""

    start: Callable[[], Iterator[Any]]

    def __iter__(self) -> Iterator[Any]:
        return self.start()


class _History(History):
    """skorch's, without its costly parsing of the index that each step asks for three times."""

    def __getitem__(self, index: Any) -> Any:
        return list.__getitem__(self, index) if type(index) is int else super().__getitem__(index)


class Net(ClassifierMixin, NeuralNet):
    """A net of several members, of which callbacks see the first, with labels as losses get them.

    The criterion is a list with one entry for each stage.

    Attributes
    ----------
    read : callable
        From raw rows to a loader of them, and their number.
    rule : Rule or None
        What ``predict`` decides by: the operating point on the latest validation rows.
    steps, averaging, stopping, validation, builtins, restart
        The parts of a running fit. They hold the data, so neither ``net_`` nor a pickle has them.
    """

    _RUNNING = ("steps", "averaging", "stopping", "validation", "builtins", "restart")
    steps: Steps
    averaging: Averaging
    stopping: Stopping
    validation: Validation | None
    builtins: list[BuiltinCallback]
    restart: user.Restart
    read: Callable[[Any], tuple[Loader, int]]
    scoring: tuple[Mixture, int, int]  # the members' scorer, their number, and the rows at once
    rule: Rule | None = None

    def get_default_callbacks(self) -> list[Any]:
        return [(f"sktop_{type(x).__name__}", x) for x in [EpochTimer(), *self.builtins]]

    def initialize_history(self) -> "Net":
        self.history = _History()
        return self

    def get_all_learnable_params(self) -> Iterator[tuple[str, nn.Parameter]]:
        for name, parameter in super().get_all_learnable_params():
            yield user.name_in_member(name), parameter

    def get_split_datasets(self, X: Matrix, y: Any = None, **kwargs: Any) -> tuple[Any, Any]:
        task, valid = self.steps.task, None
        if self.validation is not None and user.may_read_validation(self.callbacks):
            valid = Selection(task.validation, task.validation_rows(0), task.goal)
        return Selection(task.data, task.folds.split(0)[0], task.goal), valid

    def get_iterator(self, dataset: Any, training: bool = False) -> _EachEpoch:
        if training:
            return _EachEpoch(lambda: self.steps.of_epoch(self))
        return _EachEpoch(lambda: self._validation_batches(dataset))

    def train_step(self, batch: Batch, **kwargs: Any) -> dict[str, Tensor]:
        steps, optimizer = self.steps, self.optimizer_
        losses: list[Tensor] = []

        def closure() -> Tensor:
            for group in optimizer.param_groups:
                for parameter in group["params"]:
                    parameter.grad = None
            scores = steps.scores(batch)
            loss = steps.criterion(scores, batch.labels, batch.rows, batch.n_replayed)
            loss.backward()
            if not losses:  # some optimizers call this several times in a step
                losses.append(loss.detach())
                batch.scores = scores.detach()
            if self.callbacks:
                named = TeeGenerator(self.get_all_learnable_params())
                self.notify("on_grad_computed", named_parameters=named, batch=batch, training=True)
            return loss

        optimizer.step(closure)
        if steps.sampling.buffers:
            steps.sampling.update_buffers(batch.rows, batch.scores)
        if steps.criterion.needs_auc:
            steps.criterion.after_step(batch.scores, batch.labels, batch.rows)
        batch.loss = losses[0] / steps.hyper.n_members
        if not self.callbacks:
            return {"loss": _UNREAD}
        return {"loss": batch.loss, "y_pred": batch.scores[0, : len(batch[0])]}

    def _validation_batches(self, dataset: Selection) -> Iterator[Batch]:
        assert self.validation is not None
        self.averaging.swap_in(average=True)
        indices = self.validation.indices[:, : len(dataset)]
        for scores, rows in self.score_rows(self.validation.loader, indices):
            labels = dataset.goal.training.targets(dataset.data.codes[rows[0]])
            batch = Batch((torch.from_numpy(rows[0]), torch.from_numpy(labels)))
            batch.scores = scores[0]
            yield batch

    def validation_step(self, batch: Batch, **kwargs: Any) -> dict[str, Tensor]:
        # The measure is one of all validation rows together, so each batch has the epoch's.
        error = torch.tensor(self.history[-1]["valid_loss"], dtype=torch.float64)
        return {"loss": error, "y_pred": batch.scores[0]}

    def notify(self, method_name: str, **kwargs: Any) -> None:
        """Tell the callbacks. At an epoch's end all hear of it, even if one asks to stop."""
        if method_name == "on_batch_begin" and not self.callbacks:
            return self.history.new_batch()  # none of ours listens
        if method_name != "on_epoch_end":
            return super().notify(method_name, **kwargs)
        self.asking_to_stop = [
            callback
            for _, callback in self.callbacks_
            if asks_to_stop(callback.on_epoch_end, self, **kwargs)
        ]
        for callback in self.builtins:
            callback.after_epoch(self)
        if not self.callbacks:
            self.history[-1]["batches"].clear()  # nothing reads them, and they grow with each step
        if self.stopping.finished:
            raise KeyboardInterrupt  # how skorch's loop is ended
        return None

    def begin_stage(self) -> None:
        self.restart(self)
        self.steps.begin_stage(self.stopping.stage, self.criterion_[self.stopping.stage])

    @torch.no_grad()
    def score_rows(self, loader: Loader, indices: Indices) -> Iterator[tuple[Tensor, Indices]]:
        """Yield `Mixture.mean_and_kinds` of each batch on the CPU, with its row indices."""
        scorer, _, size = self.scoring
        scorer.eval()
        for job, ahead in loader.prefetch(chunks(indices, size)):
            yield scorer.mean_and_kinds(loader.load(job, ahead)).cpu(), job[0]

    def forward_iter(
        self, X: Matrix, training: bool = False, device: Any = "cpu"
    ) -> Iterator[Tensor]:
        loader, n_rows = self.read(X.X if isinstance(X, Selection) else X)
        for scores, _ in self.score_rows(loader, np.tile(np.arange(n_rows), (self.scoring[1], 1))):
            yield scores[0, 0].to(device)

    def _scores(self, X: Matrix) -> np.ndarray:
        return torch.cat(list(self.forward_iter(X))).numpy(force=True).astype(np.float64)

    def decision_function(self, X: Matrix) -> np.ndarray:
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Matrix) -> np.ndarray:
        scores = torch.from_numpy(self._scores(X))
        if scores.shape[1] == 1:
            scores = torch.cat([torch.zeros_like(scores), scores], dim=1)
        return scores.softmax(dim=1).numpy()

    def predict(self, X: Matrix) -> np.ndarray:
        rule = self.rule or self.rule_of_training_rows()
        return rule.goal.training.targets(rule.choose(self._scores(X))).astype(np.int64)

    def rule_of_training_rows(self) -> Rule:
        """Return the operating point on a sample of the training rows."""
        task = self.steps.task
        rows = task.split.training[:: len(task.split.training) // _WATCHED_ROWS + 1]
        rows = np.union1d(rows, task.folds.first_of_each_class())
        scores = torch.cat(list(Net.forward_iter(self, take(task.data.X, rows)))).numpy()
        codes = task.data.codes[rows]
        return task.goal.validation.rough_rule(
            task.goal.validation.summarize(scores, codes), codes, np.ones(len(rows))
        )

    def rows_of_history(self) -> list[dict[str, Any]]:
        """Return the epochs' rows, as plain values."""
        rows = map(user.plain_values, self.history)
        return [{k: x for k, x in row.items() if x == x or k != "batch_threshold"} for row in rows]

    def load_history(self, rows: list[dict[str, Any]]) -> None:
        self.history.extend({**row, "batches": [{}]} for row in rows)

    def snapshot(self) -> dict[str, Any]:
        """Return all that the next epoch depends on. Its tensors are not copies."""
        return {
            "history": self.rows_of_history(),
            "module": self.module_.state_dict(),
            "trained": [parameter.requires_grad for parameter in self.module_.parameters()],
            "criterion": self.criterion_.state_dict(),
            "optimizer": self.optimizer_.state_dict(),
            "sampling": self.steps.sampling.state_dict(),
            "callbacks": {name: user.callback_state(x) for name, x in self.callbacks_},
        }

    def load_snapshot(self, state: dict[str, Any]) -> None:
        state = copy.deepcopy(state)
        self.load_history(state["history"])
        self.module_.load_state_dict(state["module"])
        for parameter, trained in zip(self.module_.parameters(), state["trained"], strict=True):
            parameter.requires_grad_(trained)
        self.criterion_.load_state_dict(state["criterion"])
        self.optimizer_.load_state_dict(state["optimizer"])
        for name, callback in self.callbacks_:
            if name in state["callbacks"]:
                user.load_callback_state(callback, state["callbacks"][name])
        self.steps.begin_stage(self.stopping.stage, self.criterion_[self.stopping.stage])
        self.steps.sampling.load_state_dict(state["sampling"])

    def without_data(self) -> "Net":
        """Return a net that shares this one's module and callbacks, but not the running fit."""
        net = object.__new__(Net)
        net.__dict__.update({key: x for key, x in vars(self).items() if key not in self._RUNNING})
        kept = [pair for pair in self.callbacks_ if not pair[0].startswith("sktop_")]
        net.__dict__.update(callbacks_=kept, builtins=[])
        return net

    def __getstate__(self) -> dict[str, Any]:
        return NeuralNet.__getstate__(self.without_data())
