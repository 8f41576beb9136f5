"""The user's callbacks: which are refused, their copies, and their state."""

import copy
import re
from collections.abc import Callable
from fnmatch import fnmatch
from typing import Any

import numpy as np
from skorch import callbacks as skorch
from torch import Tensor

from sktop.data.labels import positive_index
from sktop.goals.base import Goal
from sktop.metrics.scorers import Scorer
from sktop.training.callbacks.base import BuiltinCallback

_MEMBER_PREFIX = re.compile(r"^members\.\d+\.")
_REFUSED = {
    skorch.LoadInitState: "would let the folds of a search resume each other. Use the checkpoint "
    "parameter, which refuses a file from other data",
    skorch.InputShapeSetter: "cannot rebuild the module once the fit has begun. Give the module's "
    "class an argument named n_features, which is told the width",
}
# These never look at the validation batches, which cost a second pass to show.
_BLIND = (
    skorch.EarlyStopping,
    skorch.Freezer,
    skorch.GradientNormClipping,
    skorch.LRScheduler,
    skorch.Unfreezer,
)


def check_callbacks(callbacks: object) -> list[Any]:
    """Return the callbacks as a list, or raise at one that cannot work as it does in skorch."""
    if callbacks is None:
        return []
    if not isinstance(callbacks, list | tuple):
        raise TypeError(f"callbacks must be a list of skorch callbacks; got {callbacks!r}.")
    for item in callbacks:
        callback = item[1] if isinstance(item, tuple | list) and len(item) == 2 else item
        kind = callback if isinstance(callback, type) else type(callback)
        if not issubclass(kind, skorch.Callback):
            raise TypeError(
                f"callbacks must hold skorch callbacks, or (name, callback) pairs; got {item!r}."
            )
        for refused, reason in _REFUSED.items():
            if issubclass(kind, refused):
                raise ValueError(f"skorch's {refused.__name__} {reason}.")
        if isinstance(callback, skorch.BatchScoring) and not callback.use_caching:
            raise ValueError(
                "skorch's BatchScoring cannot score a batch again, since a batch holds row indices "
                "here. Leave use_caching=True, or use EpochScoring."
            )
    return list(callbacks)


def copy_callbacks(callbacks: list[Any], goal: Goal, *, is_ensemble: bool) -> list[Any]:
    """Return callbacks that training may change. Loggers, trials and the like stay shared."""
    copies = []
    for item in callbacks:
        name, original = item if isinstance(item, tuple | list) else (None, item)
        callback = original() if isinstance(original, type) else copy.copy(original)
        vars(callback).update(_copy_containers(vars(callback)))
        if is_ensemble and isinstance(callback, skorch.ParamMapper):
            callback.patterns = [_for_members(callback.patterns)]
        if isinstance(getattr(callback, "scoring", None), Scorer):
            callback.scoring = _for_codes(callback.scoring, goal)
        copies.append(callback if name is None else (name, callback))
    return copies


def _copy_containers(value: Any) -> Any:
    if type(value) in (list, tuple, set):
        return type(value)(map(_copy_containers, value))
    if isinstance(value, dict):
        copied = copy.copy(value)
        copied.update({key: _copy_containers(part) for key, part in value.items()})
        return copied
    return copy.deepcopy(value) if isinstance(value, np.ndarray | Tensor) else value


def _for_codes(scorer: Scorer, goal: Goal) -> Scorer:
    """Return a scorer that names its class as callbacks see the labels."""
    if "pos_label" in scorer.params:
        label, scorer = scorer.params["pos_label"], copy.deepcopy(scorer)
        code = goal.positive if label is None else positive_index(goal.classes, label)
        scorer.params["pos_label"] = int(goal.targets(np.array(code)))
    return scorer


def name_in_member(name: str) -> str:
    """Return a parameter's name within its member, which is the name that the user knows."""
    return _MEMBER_PREFIX.sub("", name)


def _for_members(patterns: Any) -> Callable[[str], bool]:
    listed = patterns if isinstance(patterns, list | tuple) else [patterns]
    return lambda name: any(
        pattern(name_in_member(name))
        if callable(pattern)
        else fnmatch(name_in_member(name), pattern)
        for pattern in listed
    )


def may_read_validation(callbacks: list[Any]) -> bool:
    return any(type(x[1] if isinstance(x, tuple) else x) not in _BLIND for x in callbacks)


def has_schedule(callbacks: list[Any]) -> bool:
    bare = (x[1] if isinstance(x, tuple | list) else x for x in callbacks)
    return any(x is skorch.LRScheduler or isinstance(x, skorch.LRScheduler) for x in bare)


def restores_weights(callback: skorch.Callback) -> bool:
    """Return whether a callback chooses the weights with which the fit ends."""
    is_able = isinstance(callback, skorch.EarlyStopping | skorch.Checkpoint)
    return is_able and callback.load_best and callback.monitor is not None


def epoch_loaded(callback: skorch.Callback, history: list[dict[str, Any]]) -> int:
    """Return the epoch whose weights such a callback has restored."""
    if isinstance(callback, skorch.EarlyStopping):
        return callback.best_epoch_
    return max((row["epoch"] for row in history if row.get(callback.event_name)), default=0)


def plain_values(values: dict[str, Any]) -> dict[str, Any]:
    """Return the entries that are numbers or strings, as Python's own types."""
    unwrapped = {key: x.item() if isinstance(x, np.generic) else x for key, x in values.items()}
    return {key: x for key, x in unwrapped.items() if isinstance(x, int | float | str)}


def callback_state(callback: skorch.Callback) -> dict[str, Any]:
    """Return what a callback has counted so far, and its schedule or weights if it has any."""
    if isinstance(callback, BuiltinCallback):
        return callback.state_dict()
    state = plain_values({key: x for key, x in vars(callback).items() if key.endswith("_")})
    if isinstance(callback, skorch.EarlyStopping):
        state["best_model_weights_"] = callback.best_model_weights_
    if isinstance(callback, skorch.LRScheduler):
        state["schedule"] = callback.lr_scheduler_.state_dict()
    return state


def load_callback_state(callback: skorch.Callback, state: dict[str, Any]) -> None:
    """Restore what `callback_state` gave, after ``on_train_begin``."""
    if isinstance(callback, BuiltinCallback):
        callback.load_state_dict(state)
        return
    vars(callback).update({key: x for key, x in state.items() if key != "schedule"})
    if isinstance(callback, skorch.LRScheduler):
        callback.lr_scheduler_.load_state_dict(copy.deepcopy(state["schedule"]))


class Restart:
    """What starts afresh with a new objective: schedules, and patience with the loss.

    It is made after ``on_train_begin``, and remembers how they stood then.
    """

    def __init__(self, net: Any) -> None:
        self.states = [
            (callback, copy.deepcopy(callback_state(callback)))
            for _, callback in net.callbacks_
            if isinstance(callback, skorch.LRScheduler)
            or getattr(callback, "monitor", None) == "train_loss"
        ]
        self.groups = [{**group} for group in net.optimizer_.param_groups]

    def __call__(self, net: Any) -> None:
        for callback, state in self.states:
            load_callback_state(callback, state)
        for _, callback in net.callbacks_:
            if isinstance(callback, skorch.EarlyStopping):
                callback.misses_ = 0
        if any(isinstance(callback, skorch.LRScheduler) for callback, _ in self.states):
            for group, first in zip(net.optimizer_.param_groups, self.groups, strict=False):
                group.update(first)
