"""The user's skorch callbacks: checking and copying them, their state, and how they stop a fit."""

import copy
import re
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
# These never read the validation batches, which cost a second pass over the rows.
_IGNORE_VALIDATION = (
    skorch.EarlyStopping,
    skorch.Freezer,
    skorch.GradientNormClipping,
    skorch.LRScheduler,
    skorch.Unfreezer,
)


def _unnamed(item: Any) -> Any:
    """Return the callback in an item of ``callbacks``, which may be a (name, callback) pair."""
    return item[1] if isinstance(item, tuple | list) and len(item) == 2 else item


def _class_of(item: Any) -> type:
    callback = _unnamed(item)
    return callback if isinstance(callback, type) else type(callback)


def check_callbacks(callbacks: object) -> list[Any]:
    """Return the callbacks as a list, or raise at one that cannot work as it does in skorch."""
    if callbacks is None:
        return []
    if not isinstance(callbacks, list | tuple):
        raise TypeError(f"callbacks must be a list of skorch callbacks; got {callbacks!r}.")
    for item in callbacks:
        callback, kind = _unnamed(item), _class_of(item)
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
        if isinstance(callback, skorch.Checkpoint) and callback.load_best and callback.monitor:
            callback.load_best, callback.event_name = False, callback.event_name or "event_cp"
            copies.append((f"sktop_best_{len(copies)}", _LoadBest(callback.event_name)))
    return copies


class _LoadBest(skorch.Callback):
    """Does the work of ``Checkpoint(load_best=True)`` from memory.

    The files will not do: parallel fits share the folder, and would load each other's weights.
    """

    def __init__(self, event_name: str) -> None:
        self.event_name, self.best_epoch_ = event_name, 0
        self.best_model_weights_: dict[str, Any] | None = None

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if net.history[-1][self.event_name]:
            self.best_epoch_ = len(net.history)
            self.best_model_weights_ = copy.deepcopy(net.module_.state_dict())

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if self.best_model_weights_ is not None:
            net.module_.load_state_dict(self.best_model_weights_)


def _copy_containers(value: Any) -> Any:
    if type(value) in (list, tuple, set):
        return type(value)(map(_copy_containers, value))
    if isinstance(value, dict):
        copied = copy.copy(value)
        copied.update({key: _copy_containers(part) for key, part in value.items()})
        return copied
    return copy.deepcopy(value) if isinstance(value, np.ndarray | Tensor) else value


def _for_codes(scorer: Scorer, goal: Goal) -> Scorer:
    """Return a scorer whose ``pos_label`` is encoded like the labels that callbacks get."""
    if "pos_label" in scorer.params:
        label, scorer = scorer.params["pos_label"], copy.deepcopy(scorer)
        code = goal.positive if label is None else positive_index(goal.classes, label)
        scorer.params["pos_label"] = int(goal.training.targets(np.array(code)))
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
    return any(_class_of(item) not in _IGNORE_VALIDATION for item in callbacks)


def has_schedule(callbacks: list[Any]) -> bool:
    return any(issubclass(_class_of(item), skorch.LRScheduler) for item in callbacks)


def affecting_optimizer(callbacks: list[Any]) -> list[Any]:
    """Return the callbacks that change the optimizer's steps, and so must be on every rank."""
    kinds = skorch.LRScheduler, skorch.ParamMapper, skorch.GradientNormClipping
    return [_unnamed(item) for item in callbacks if issubclass(_class_of(item), kinds)]


def restores_weights(callback: skorch.Callback) -> bool:
    """Return whether a callback chooses the weights with which the fit ends."""
    if isinstance(callback, skorch.EarlyStopping):
        return callback.load_best
    return isinstance(callback, _LoadBest)


def plain_values(values: dict[str, Any]) -> dict[str, Any]:
    """Return the entries that are numbers or strings, as Python's own types."""
    unwrapped = {key: x.item() if isinstance(x, np.generic) else x for key, x in values.items()}
    return {key: x for key, x in unwrapped.items() if isinstance(x, int | float | str)}


def callback_state(callback: skorch.Callback) -> dict[str, Any]:
    """Return what a callback has counted so far, and its schedule or weights if it has any."""
    if isinstance(callback, BuiltinCallback):
        return callback.state_dict()
    state = plain_values({key: x for key, x in vars(callback).items() if key.endswith("_")})
    if isinstance(callback, skorch.EarlyStopping | _LoadBest):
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
    """Resets learning-rate schedules and ``EarlyStopping`` when the objective changes.

    It is made after ``on_train_begin``, and remembers their state at that time.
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


@contextmanager
def marking_ctrl_c() -> Iterator[None]:
    """Mark a ``KeyboardInterrupt`` that comes from Ctrl-C, since callbacks raise one to stop.

    Only the main thread gets signals.
    """
    handler: Any = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return

    def mark(*arguments: Any) -> None:
        try:
            handler(*arguments)
        except KeyboardInterrupt as interrupt:
            vars(interrupt)["is_ctrl_c"] = True
            raise

    signal.signal(signal.SIGINT, mark)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def asks_to_stop(function: Callable[..., Any], *args: Any, **kwargs: Any) -> bool:
    """Call a function, and return whether it asked to stop. Ctrl-C goes on to end the fit."""
    try:
        function(*args, **kwargs)
    except KeyboardInterrupt as interrupt:
        if hasattr(interrupt, "is_ctrl_c"):
            raise
        return True
    return False
