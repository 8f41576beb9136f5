"""An exponential moving average of the weights (Polyak averaging)."""

from typing import Any

import torch
from torch import nn

from sktop.training.callbacks.base import BuiltinCallback

_UPDATE_EVERY = 4


class Averaging(BuiltinCallback):
    """Keeps the average, and swaps it into the module whenever no step is being taken.

    So validation, and the user's callbacks at the end of an epoch, see the weights that will
    predict. With a `decay` of 0 it does nothing.
    """

    def __init__(self, module: nn.Module, decay: float) -> None:
        self.decay, self.module_has_average = decay, False
        # For each parameter, whichever of its two values the module does not hold at present.
        self.swapped_out = {x: x.detach().clone() for x in module.parameters()} if decay else {}

    def swap_in(self, *, average: bool) -> None:
        """Put the average, or the trained weights, into the module."""
        if average != self.module_has_average:
            for parameter, other in self.swapped_out.items():
                parameter.data, self.swapped_out[parameter] = other, parameter.data
            self.module_has_average = average

    def restart(self, part: nn.Module) -> None:
        """Start both values of a submodule from the weights that were just loaded into it."""
        for parameter in part.parameters() if self.decay else ():
            self.swapped_out[parameter].copy_(parameter.data)

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        self.swap_in(average=False)

    def on_batch_end(self, net: Any, batch: Any, training: bool, **kwargs: Any) -> None:
        if training and (batch.is_check or batch.number % _UPDATE_EVERY == 0):
            # Early on the average forgets faster, so that it does not cling to the random start.
            early = min(1.0, 3 * _UPDATE_EVERY / (net.stopping.step + 9))
            share = max(1 - self.decay**_UPDATE_EVERY, early)
            for parameter, average in self.swapped_out.items():
                average.lerp_(parameter.data, share)

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        self.swap_in(average=True)

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self.swap_in(average=True)

    def state_dict(self) -> dict[str, Any]:
        return {"values": list(self.swapped_out.values()), "is_average": self.module_has_average}

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        for value, saved in zip(self.swapped_out.values(), state["values"], strict=True):
            value.copy_(saved)
        self.module_has_average = state["is_average"]
