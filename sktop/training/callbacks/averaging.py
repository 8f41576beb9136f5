"""A running average of the weights."""

from typing import Any

from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from sktop.training.callbacks.base import BuiltinCallback

_EVERY = 4


class Averaging(BuiltinCallback):
    """Keeps the average, and puts it in the module's place whenever no step is being taken.

    So validation, and the user's callbacks at the end of an epoch, see the weights that will
    predict. With a `decay` of 0 it does nothing.
    """

    def __init__(self, module: nn.Module, decay: float) -> None:
        self.module, self.decay, self.is_shown = module, decay, False
        self.spare = AveragedModel(module if decay else nn.Module(), multi_avg_fn=self._move)
        self._share = 1.0

    def _move(self, means: Any, weights: Any, n_averaged: Tensor | int) -> None:
        for mean, weight in zip(means, weights, strict=True):
            mean.lerp_(weight, self._share)

    def show(self, average: bool = True) -> None:
        """Put the average, or the trained weights, into the module."""
        if average != self.is_shown:
            for own, other in zip(self.module.parameters(), self.spare.parameters(), strict=False):
                own.data, other.data = other.data, own.data
            self.is_shown = average

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        self.show(False)

    def on_batch_end(self, net: Any, batch: Any, training: bool, **kwargs: Any) -> None:
        if self.decay and training and (batch.is_check or batch.number % _EVERY == 0):
            # Early on the average forgets faster, so that it does not cling to the random start.
            early = min(1.0, 3 * _EVERY / (net.stopping.step + 1 + 8))
            self._share = max(1 - self.decay**_EVERY, early)
            self.spare.update_parameters(self.module)

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        self.show()

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self.show()

    def state_dict(self) -> dict[str, Any]:
        return {"spare": self.spare.state_dict(), "is_shown": self.is_shown}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.spare.load_state_dict(state["spare"])
        self.is_shown = state["is_shown"]
