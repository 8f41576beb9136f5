"""Watching the loss, and showing progress."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor

from sktop.training.callbacks.base import BuiltinCallback

_THRESHOLD_EVERY = 16
_MAX_UNREAD = 100
# A loss that has grown to this multiple of its first value has diverged, though it is finite.
_RUNAWAY = 1e6


def divergence(what: str) -> ValueError:
    """Return the error for a fit whose numbers have run away."""
    return ValueError(
        f"Training diverged: {what}. Lower lr, or scale your own module's input, as with "
        "StandardScaler; a GradientNormClipping callback may help too."
    )


class LossWatch(BuiltinCallback):
    """Records the epoch's mean loss and the loss's threshold, and raises if the loss diverges.

    Reading a loss makes the host wait for an accelerator, so that is put off until the next check.
    """

    def __init__(self) -> None:
        self.limits: dict[int, float] = {}

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        self._total, self._thresholds = 0.0, list[float]()
        self._unread_losses, self._unread_batches = list[Tensor](), list[tuple[Tensor, Tensor]]()

    def on_batch_end(self, net: Any, batch: Any, training: bool, **kwargs: Any) -> None:
        if not training:
            return
        self._unread_losses.append(batch.loss)
        if batch.number % _THRESHOLD_EVERY == 1 and net.steps.criterion.has_threshold:
            self._unread_batches.append((batch.scores, batch.labels))
        if batch.is_check or len(self._unread_losses) == _MAX_UNREAD:
            self._read(net, batch.number)

    def _read(self, net: Any, n_steps: int) -> None:
        losses = torch.stack(self._unread_losses).tolist()
        self._total += sum(losses)
        self._mean = self._total / n_steps
        limit = self.limits.setdefault(net.stopping.stage, _RUNAWAY * max(1, abs(losses[0])))
        if not abs(self._mean) <= limit:
            raise divergence(f"the loss is {self._mean:.3g} in epoch {len(net.history)}")
        self._thresholds += [net.steps.criterion.threshold(*x) for x in self._unread_batches]
        self._unread_losses, self._unread_batches = [], []

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        *earlier, row = net.history
        stage = (x["train_loss"] for x in earlier if x["objective"] == row["objective"])
        row.update(train_loss=self._mean, train_loss_best=self._mean < min(stage, default=math.inf))
        # Loggers want the same entries in every epoch, so a warm-up without one records NaN.
        if any(criterion.has_threshold for criterion in net.criterion_):
            found = self._thresholds
            net.history.record("batch_threshold", sum(found) / len(found) if found else math.nan)

    def state_dict(self) -> dict[str, Any]:
        return {"limits": self.limits}


class Progress(BuiltinCallback):
    """One bar over the epochs, with the validation measure."""

    bar: Any = None

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        if self.bar is None and net.verbose:
            # In a notebook without widgets the import warns, though a text bar serves there.
            with warnings.catch_warnings(action="ignore"):
                from tqdm.auto import tqdm
            self.bar = tqdm(total=net.max_epochs, initial=len(net.history) - 1, unit="epoch")

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if self.bar is not None:
            row = net.history[-1]
            self.bar.set_description(row["objective"], refresh=False)
            shown = {key: f"{row[key]:.4f}" for key in ("valid_score", "train_loss") if key in row}
            self.bar.set_postfix(shown, refresh=False)
            self.bar.update()

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if self.bar is not None:
            self.bar.total = self.bar.n  # stopping early is finishing, not failing
        self.close()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None
