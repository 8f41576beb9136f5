"""Watching the loss, and showing progress."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import fmean

import torch
from torch import Tensor

from sktop.training.batches import Batch
from sktop.training.criterion import Criterion
from sktop.typing import State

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


class LossLog:
    """The mean loss of one stage's epochs, and the loss's threshold. It raises on divergence.

    Reading a loss makes the host wait for an accelerator, so that is put off until the next check.
    """

    def __init__(self, criterion: Criterion) -> None:
        self.criterion, self.limit = criterion, math.inf

    def begin_epoch(self, epoch: int) -> None:
        self._epoch, self._losses, self._thresholds = epoch, list[float](), list[float]()
        self._unread_losses, self._unread_batches = list[Tensor](), list[tuple[Tensor, Tensor]]()

    def add(self, loss: Tensor, scores: Tensor, batch: Batch, *, is_check: bool) -> None:
        self._unread_losses.append(loss)
        if batch.number % _THRESHOLD_EVERY == 1 and self.criterion.has_threshold:
            self._unread_batches.append((scores, batch.labels))
        if is_check or len(self._unread_losses) == _MAX_UNREAD:
            self._read()

    def _read(self) -> None:
        self._losses += (torch.stack(self._unread_losses) / self.criterion.n_members).tolist()
        if math.isinf(self.limit):
            self.limit = _RUNAWAY * max(1, abs(self._losses[0]))
        if not (math.isfinite(self.mean_loss) and abs(self.mean_loss) <= self.limit):
            raise divergence(f"the loss is {self.mean_loss:.3g} in epoch {self._epoch}")
        self._thresholds += [self.criterion.threshold(*x) for x in self._unread_batches]
        self._unread_losses, self._unread_batches = [], []

    @property
    def mean_loss(self) -> float:
        return sum(self._losses) / len(self._losses)

    @property
    def mean_threshold(self) -> float:
        return fmean(self._thresholds or [math.nan])


@contextmanager
def progress_bar(done: int, total: int, *, shown: bool) -> Iterator[Callable[[State], None]]:
    """Yield a function that moves a bar on by one epoch, given its row of the history."""
    if not shown:
        yield lambda row: None
        return
    # In a notebook without widgets the import warns, though a text bar serves there.
    with warnings.catch_warnings(action="ignore"):
        from tqdm.auto import tqdm

    def show(row: State) -> None:
        bar.set_description(row["objective"], refresh=False)
        figures = {key: f"{row[key]:.4f}" for key in ("valid_score", "train_loss") if key in row}
        bar.set_postfix(figures, refresh=False)
        bar.update()

    with tqdm(total=total, initial=done, unit="epoch") as bar:
        yield show
        bar.total = bar.n  # stopping early is finishing, not failing
