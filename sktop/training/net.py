"""The skorch net: the optimizer, the callbacks and the steps of an epoch."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping
from skorch.utils import TeeGenerator
from torch import Tensor, nn

from sktop.modules.table import TrainableTableNetwork
from sktop.training.batches import Batches
from sktop.training.callbacks import Progress, own_name
from sktop.training.criterion import Criterion
from sktop.training.step import Batch, Forward


class Net(ClassifierMixin, NeuralNet):
    """A skorch net whose data are row indices. `Trainer` drives it, in place of its ``fit``.

    Its callbacks see the first member's rows and scores, without the carried ones, and labels as
    the loss gets them. The criterion is a list with one entry for each stage.
    """

    classes_: np.ndarray

    def get_default_callbacks(self) -> list[Any]:
        return [("progress", Progress())] if self.verbose else []

    def get_all_learnable_params(self) -> Iterator[tuple[str, nn.Parameter]]:
        for name, parameter in super().get_all_learnable_params():
            yield own_name(name), parameter

    def train_step(
        self, batch: Batch, *, forward: Forward, criterion: Criterion, batches: Batches
    ) -> tuple[Tensor, Tensor]:
        """Take one step of the optimizer, and return the detached loss and scores."""
        seen = self._as_seen(batch) if self.callbacks else None
        if seen:
            self.notify("on_batch_begin", batch=seen, training=True)
        first: list[Tensor] = []
        optimizer = self.optimizer_

        def closure() -> Tensor:
            for group in optimizer.param_groups:
                for parameter in group["params"]:
                    parameter.grad = None
            scores = forward.scores(batch)
            loss = criterion(scores, batch.labels, batch.rows, batch.n_carried)
            loss.backward()
            if not first:  # some optimizers call this several times in a step
                first.extend((loss.detach(), scores.detach()))
            if seen:
                named = TeeGenerator(self.get_all_learnable_params())
                self.notify("on_grad_computed", named_parameters=named, batch=seen, training=True)
            return loss

        optimizer.step(closure)
        loss, scores = first
        if isinstance(self.module_, TrainableTableNetwork):
            self.module_.shrink(optimizer.param_groups[-1]["lr"])
        if batches.memories:
            batches.carry_on(batch.rows, scores)
        if criterion.needs_auc:
            criterion.after_step(scores, batch.labels, batch.rows)
        if seen:
            own = loss / len(scores)
            self.history.record_batch("train_loss", own.item())
            self.history.record_batch("train_batch_size", len(seen[1]))
            y_pred = scores[0, : len(seen[1])]
            self.notify("on_batch_end", batch=seen, training=True, loss=own, y_pred=y_pred)
        return loss, scores

    @staticmethod
    def _as_seen(batch: Batch) -> tuple[Tensor, Tensor]:
        n_sampled = batch.rows.shape[1] - batch.n_carried
        return torch.from_numpy(batch.rows[0, :n_sampled]), batch.labels[0, :n_sampled]

    def show_validation_batch(self, rows: np.ndarray, labels: np.ndarray, scores: Tensor) -> None:
        """Let the callbacks see some of the first member's validation rows."""
        seen = torch.from_numpy(rows), torch.from_numpy(labels)
        self.notify("on_batch_begin", batch=seen, training=False)
        self.history.record_batch("valid_batch_size", len(rows))
        self.notify("on_batch_end", batch=seen, training=False, loss=None, y_pred=scores)

    def end_epoch(self, **datasets: Any) -> bool:
        """Tell the callbacks, and return whether one of them asks to stop."""
        stop = False
        for _, callback in self.callbacks_:
            try:
                callback.on_epoch_end(self, **datasets)
            except KeyboardInterrupt:
                # That is how skorch's EarlyStopping speaks. Any other is a real Ctrl-C.
                if not isinstance(callback, EarlyStopping) or callback.misses_ < callback.patience:
                    raise
                stop = True
        return stop

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the scores that a scoring callback has gathered during the epoch."""
        scores = torch.cat(list(self.forward_iter(X))).numpy(force=True)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        scores = torch.from_numpy(self.decision_function(X))
        if scores.ndim == 1:
            scores = torch.stack([torch.zeros_like(scores), scores], dim=1)
        return scores.softmax(dim=1).numpy()

    def predict(self, X: Any) -> np.ndarray:
        return self.predict_proba(X).argmax(axis=1)
