"""Copying the user's callbacks for one fit, and adapting them to its labels."""

import copy
from typing import TypeVar, cast

import numpy as np
from skorch import NeuralNet
from skorch import callbacks as skorch
from torch import Tensor

from sktop.data.labels import positive_index
from sktop.goals.base import Goal
from sktop.metrics.scoring import Scorer
from sktop.training.callbacks.checks import Item
from sktop.typing import State

T = TypeVar("T")


def copy_callbacks(callbacks: list[Item], goal: Goal) -> list[Item]:
    """Return callbacks that training may change. Loggers, trials and the like stay shared."""
    copies: list[Item] = []
    for item in callbacks:
        name, original = item if isinstance(item, tuple | list) else (None, item)
        callback = original() if isinstance(original, type) else copy.copy(original)
        vars(callback).update(_copy_containers(vars(callback)))
        if isinstance(getattr(callback, "scoring", None), Scorer):
            callback.scoring = _for_codes(callback.scoring, goal)
        copies.append(callback if name is None else (name, callback))
        if isinstance(callback, skorch.Checkpoint) and callback.load_best and callback.monitor:
            callback.load_best, callback.event_name = False, callback.event_name or "event_cp"
            copies.append((f"sktop_best_{len(copies)}", LoadBest(callback.event_name)))
    return copies


class LoadBest(skorch.Callback):
    """Does the work of ``Checkpoint(load_best=True)`` from memory.

    The files will not do: parallel fits share the folder, and would load each other's weights.
    """

    def __init__(self, event_name: str) -> None:
        self.event_name, self.best_epoch_ = event_name, 0
        self.best_model_weights_: State | None = None

    def on_epoch_end(self, net: NeuralNet, **kwargs: object) -> None:
        if net.history[-1][self.event_name]:
            self.best_epoch_ = len(net.history)
            self.best_model_weights_ = copy.deepcopy(net.module_.state_dict())

    def on_train_end(self, net: NeuralNet, **kwargs: object) -> None:
        if self.best_model_weights_ is not None:
            net.module_.load_state_dict(self.best_model_weights_)


def choosing_weights(net: NeuralNet) -> skorch.EarlyStopping | LoadBest | None:
    """Return the callback that chooses the weights with which the fit ends, if one does."""
    for _, callback in reversed(net.callbacks_):
        if isinstance(callback, LoadBest):
            return callback
        if isinstance(callback, skorch.EarlyStopping) and callback.load_best:
            return callback
    return None


def _copy_containers(value: T) -> T:
    if isinstance(value, dict):
        copied = copy.copy(value)
        copied.update({key: _copy_containers(part) for key, part in value.items()})
        return cast(T, copied)
    if isinstance(value, list | tuple | set) and type(value) in (list, tuple, set):
        return cast(T, type(value)(map(_copy_containers, value)))
    return copy.deepcopy(value) if isinstance(value, np.ndarray | Tensor) else value


def _for_codes(scorer: Scorer, goal: Goal) -> Scorer:
    """Return a scorer whose ``pos_label`` is encoded like the labels that callbacks get."""
    if "pos_label" in scorer.params:
        label, scorer = scorer.params["pos_label"], copy.deepcopy(scorer)
        code = goal.positive if label is None else positive_index(goal.classes, label)
        scorer.params["pos_label"] = int(goal.training.targets(np.array(code)))
    return scorer
