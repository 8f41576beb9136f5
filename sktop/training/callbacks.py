"""skorch callbacks: our progress bar, and copies and state of the user's own."""

import copy
import re
import warnings
from collections.abc import Callable
from fnmatch import fnmatch
from typing import Any

import numpy as np
from skorch.callbacks import (
    Callback,
    EarlyStopping,
    Freezer,
    GradientNormClipping,
    LRScheduler,
    ParamMapper,
    Unfreezer,
)

_MEMBER_PREFIX = re.compile(r"^members\.\d+\.")


class Progress(Callback):
    """One bar over the epochs, with the validation measure."""

    bar_: Any = None

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        if self.bar_ is None:
            # In a notebook without widgets the import warns, though a text bar serves there.
            with warnings.catch_warnings(action="ignore"):
                from tqdm.auto import tqdm
            self.bar_ = tqdm(total=net.max_epochs, initial=len(net.history) - 1, unit="epoch")

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        row = net.history[-1]
        self.bar_.set_description(row["objective"], refresh=False)
        shown = {key: f"{row[key]:.4f}" for key in ("train_loss", "valid_score") if key in row}
        self.bar_.set_postfix(shown, refresh=False)
        self.bar_.update()

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if self.bar_ is not None:
            self.bar_.total = self.bar_.n  # stopping early is finishing, not failing
        self.close()

    def close(self) -> None:
        if self.bar_ is not None:
            self.bar_.close()
        self.bar_ = None


def may_read_validation(callback: Callback) -> bool:
    """Whether a callback may want the validation batches, which cost a second pass to show."""
    blind = (Progress, LRScheduler, Freezer, Unfreezer, GradientNormClipping, EarlyStopping)
    return type(callback) not in blind


def own_name(name: str) -> str:
    """Return a parameter's name within its member, which is the name that the user knows."""
    return _MEMBER_PREFIX.sub("", name)


def copy_callbacks(callbacks: list[Any], *, is_ensemble: bool) -> list[Any]:
    """Return callbacks that training may change."""
    copies = []
    for item in callbacks:
        name, original = item if isinstance(item, tuple | list) else (None, item)
        try:
            callback = copy.deepcopy(original)
        except TypeError:  # it holds a file or a lock, as a logger does
            callback = copy.copy(original)
        if is_ensemble and isinstance(callback, ParamMapper):
            callback.patterns = [_for_members(callback.patterns)]
        copies.append(callback if name is None else (name, callback))
    return copies


def _for_members(patterns: Any) -> Callable[[str], bool]:
    listed = patterns if isinstance(patterns, list | tuple) else [patterns]
    return lambda name: any(
        pattern(own_name(name)) if callable(pattern) else fnmatch(own_name(name), pattern)
        for pattern in listed
    )


def plain_values(values: dict[str, Any]) -> dict[str, Any]:
    """Return the entries that are numbers, strings or None, as Python's own types."""
    unwrapped = {key: x.item() if isinstance(x, np.generic) else x for key, x in values.items()}
    return {key: x for key, x in unwrapped.items() if x is None or isinstance(x, int | float | str)}


def callback_state(callback: Callback) -> dict[str, Any]:
    """Return what a callback has counted so far, and its schedule's position if it has one."""
    counted = plain_values({key: x for key, x in vars(callback).items() if key.endswith("_")})
    state: dict[str, Any] = {"counted": {key: x for key, x in counted.items() if x is not None}}
    if isinstance(callback, LRScheduler):
        state["schedule"] = callback.lr_scheduler_.state_dict()
    return state


def load_callback_state(callback: Callback, state: dict[str, Any]) -> None:
    """Restore what `callback_state` gave, after ``on_train_begin``."""
    vars(callback).update(state["counted"])
    if isinstance(callback, LRScheduler):
        callback.lr_scheduler_.load_state_dict(state["schedule"])
