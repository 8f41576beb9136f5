"""Checking the ``callbacks`` parameter, and asking what is in it."""

from typing import TypeAlias

from skorch import callbacks as skorch

# As skorch takes them: a callback or its class, perhaps with a name.
Item: TypeAlias = skorch.Callback | type | tuple[str, skorch.Callback | type]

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


def _unnamed(item: Item) -> skorch.Callback | type:
    """Return the callback in an item of ``callbacks``, which may be a (name, callback) pair."""
    return item[1] if isinstance(item, tuple | list) and len(item) == 2 else item


def _class_of(item: Item) -> type:
    callback = _unnamed(item)
    return callback if isinstance(callback, type) else type(callback)


def check_callbacks(callbacks: object) -> list[Item]:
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


def may_read_validation(callbacks: list[Item]) -> bool:
    return any(_class_of(item) not in _IGNORE_VALIDATION for item in callbacks)


def has_schedule(callbacks: list[Item]) -> bool:
    return any(issubclass(_class_of(item), skorch.LRScheduler) for item in callbacks)


def affecting_optimizer(callbacks: list[Item]) -> list[Item]:
    """Return the callbacks that change the optimizer's steps, and so must be on every rank."""
    kinds = skorch.LRScheduler, skorch.ParamMapper, skorch.GradientNormClipping
    return [_unnamed(item) for item in callbacks if issubclass(_class_of(item), kinds)]
