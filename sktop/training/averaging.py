"""An exponential moving average of the weights (Polyak averaging)."""

import torch
from torch import nn

from sktop.typing import State

UPDATE_EVERY = 4


class Averaging:
    """Keeps the average, and swaps it with the module's trained weights.

    With a `decay` of 0 it does nothing.
    """

    def __init__(self, module: nn.Module, decay: float) -> None:
        self.decay, self.module_has_average = decay, False
        # For each parameter, whichever of its two values the module does not hold at present.
        self.swapped_out = {x: x.detach().clone() for x in module.parameters()} if decay else {}

    def update(self, step: int) -> None:
        """Move the average towards the trained weights. It is meant for every fourth step."""
        # Early on the average forgets faster, so that it does not cling to the random start.
        early = min(1.0, 3 * UPDATE_EVERY / (step + 8))
        share = max(1 - self.decay**UPDATE_EVERY, early)
        for parameter, average in self.swapped_out.items():
            average.lerp_(parameter.data, share)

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

    def state_dict(self) -> State:
        return {"values": list(self.swapped_out.values()), "is_average": self.module_has_average}

    @torch.no_grad()
    def load_state_dict(self, state: State) -> None:
        for value, saved in zip(self.swapped_out.values(), state["values"], strict=True):
            value.copy_(saved)
        self.module_has_average = state["is_average"]
