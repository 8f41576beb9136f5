"""Saving and restoring what the user's callbacks have counted."""

import copy

import numpy as np
from skorch import NeuralNet
from skorch import callbacks as skorch

from sktop.training.callbacks.copies import LoadBest
from sktop.typing import State


def plain_values(values: State) -> State:
    """Return the entries that are numbers or strings, as Python's own types."""
    unwrapped = {key: x.item() if isinstance(x, np.generic) else x for key, x in values.items()}
    return {key: x for key, x in unwrapped.items() if isinstance(x, int | float | str)}


def callback_state(callback: skorch.Callback) -> State:
    """Return what a callback has counted so far, and its schedule or weights if it has any."""
    state = plain_values({key: x for key, x in vars(callback).items() if key.endswith("_")})
    if isinstance(callback, skorch.EarlyStopping | LoadBest):
        state["best_model_weights_"] = callback.best_model_weights_
    if isinstance(callback, skorch.LRScheduler):
        state["schedule"] = callback.lr_scheduler_.state_dict()
    return state


def load_callback_state(callback: skorch.Callback, state: State) -> None:
    """Restore what `callback_state` gave, after ``on_train_begin``."""
    vars(callback).update({key: x for key, x in state.items() if key != "schedule"})
    if isinstance(callback, skorch.LRScheduler):
        callback.lr_scheduler_.load_state_dict(copy.deepcopy(state["schedule"]))


class Restart:
    """Resets learning-rate schedules and ``EarlyStopping`` when the objective changes.

    It is made after ``on_train_begin``, and remembers their state at that time.
    """

    def __init__(self, net: NeuralNet) -> None:
        self.states = [
            (callback, copy.deepcopy(callback_state(callback)))
            for _, callback in net.callbacks_
            if isinstance(callback, skorch.LRScheduler)
            or getattr(callback, "monitor", None) == "train_loss"
        ]
        self.groups = [{**group} for group in net.optimizer_.param_groups]

    def __call__(self, net: NeuralNet) -> None:
        for callback, state in self.states:
            load_callback_state(callback, state)
        for _, callback in net.callbacks_:
            if isinstance(callback, skorch.EarlyStopping):
                callback.misses_ = 0
        if any(isinstance(callback, skorch.LRScheduler) for callback, _ in self.states):
            for group, first in zip(net.optimizer_.param_groups, self.groups, strict=False):
                group.update(first)
