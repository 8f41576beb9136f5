"""Building a fit's net, and running it from its start or from where an earlier fit stopped."""

import copy
from collections.abc import Callable
from fnmatch import fnmatch
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from torch import nn

from sktop.data.checks import warn
from sktop.modules.ensemble import Ensemble
from sktop.training.callbacks import user
from sktop.training.callbacks.averaging import Averaging
from sktop.training.callbacks.base import BuiltinCallback
from sktop.training.callbacks.logs import LossWatch, Progress
from sktop.training.callbacks.stopping import Stopping
from sktop.training.callbacks.user import asks_to_stop, marking_ctrl_c
from sktop.training.callbacks.validation import Validation
from sktop.training.criterion import Criterion
from sktop.training.net import Net
from sktop.training.steps import Steps
from sktop.training.task import Loader


def build_net(
    module: nn.Module,
    steps: Steps,
    validation: Validation | None,
    read: Callable[[Any], tuple[Loader, int]],
    *,
    optimizer: Any,
    stops_early: bool,
    first: list[BuiltinCallback],
    last: list[BuiltinCallback],
    callbacks: list[Any],
    verbose: bool,
) -> Net:
    """Return the initialized net. `first` and `last` go around our usual callbacks."""
    task, hyper = steps.task, steps.hyper
    options = copy.deepcopy(hyper.optimizer)
    _check_parameters(module, options.get("param_groups", []))
    if any(parameter.is_complex() for parameter in module.parameters()):
        options.pop("fused", None)  # those kernels take only real numbers
    net = Net(
        module,
        nn.ModuleList(Criterion(stage, task, hyper.n_members) for stage in steps.objectives),
        optimizer=optimizer,
        lr=options.pop("lr"),
        max_epochs=hyper.max_epochs,
        batch_size=hyper.batch_size,
        callbacks=user.copy_callbacks(
            callbacks, task.goal, is_ensemble=isinstance(module, Ensemble)
        ),
        verbose=verbose,
        device=steps.device,
        iterator_valid__batch_size=hyper.validation_batch,
        **{f"optimizer__{key}": value for key, value in options.items()},
    )
    net.classes_ = np.arange(len(task.goal.classes))
    net.steps, net.validation, net.read = steps, validation, read
    net.scoring = steps.scorer, hyper.n_members, hyper.validation_batch
    net.averaging = Averaging(module.to(steps.device), hyper.averaging)
    net.stopping = Stopping(stops_early, hyper.patience, len(steps.objectives))
    checks = [] if validation is None else [validation]
    net.builtins = [*first, LossWatch(), net.averaging, net.stopping, *checks, Progress(), *last]
    for _, callback in net.initialize().callbacks_:
        getattr(callback, "keys_ignored_", set[str]()).add("objective")  # loggers take only numbers
    return net


def _check_parameters(module: nn.Module, groups: Any) -> None:
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise ValueError(
            "The module has no parameters to train. Give it a layer that is not frozen."
        )
    names = list(dict.fromkeys(user.name_in_member(name) for name, _ in module.named_parameters()))
    for group in groups:
        if not (isinstance(group, tuple | list) and len(group) == 2 and isinstance(group[0], str)):
            raise TypeError(
                'param_groups must be a list of (pattern, settings) pairs, such as [("backbone.*", '
                f'{{"lr": 1e-5}})]; got {group!r}.'
            )
        if not any(fnmatch(name, group[0]) for name in names):
            raise ValueError(
                f"The pattern {group[0]!r} of param_groups matches no parameter. Their names "
                f"include {', '.join(names[:3] + names[3:][-2:])}."
            )


def run(
    net: Net,
    *,
    snapshot: dict[str, Any] | None,
    history: list[dict[str, Any]] | None,
    keeps_snapshot: bool,
) -> dict[str, Any] | None:
    """Train, and leave the weights to keep in the module.

    With `snapshot`, go on exactly where it was taken. With `history`, a warm start, add up to
    ``max_epochs`` epochs to it. Return a snapshot of the last epoch, if one is wanted.
    """
    data = {"X": net.steps.task.data.X, "y": net.steps.targets}
    try:
        with marking_ctrl_c():
            net.notify("on_train_begin", **data)
            # Only now, or skorch would work out a schedule's position anew, and wrongly.
            _restore(net, snapshot, history)
            epochs = 0 if net.stopping.finished else net.max_epochs - len(net.history)
            if asks_to_stop(net.fit_loop, **data, epochs=epochs):
                net.stopping.finished = True
            snapshot = copy.deepcopy(net.snapshot()) if keeps_snapshot else None
            is_cut_short = net.stopping.is_cut_short(net)
            net.notify("on_train_end", **data)
    finally:
        for callback in net.builtins:
            if isinstance(callback, Progress):
                callback.close()
    if is_cut_short:
        warn(
            f"Training reached max_epochs={net.steps.hyper.max_epochs} while the validation "
            "measure was still improving. Raise max_epochs for a better model.",
            ConvergenceWarning,
        )
    net.steps.processes.agree_on_buffers(net.module_)
    net.module_.eval().zero_grad()
    net.rule = net.rule or net.rule_of_training_rows()
    return snapshot


def _restore(
    net: Net, snapshot: dict[str, Any] | None, history: list[dict[str, Any]] | None
) -> None:
    stopping, net.restart = net.stopping, user.Restart(net)
    if snapshot is None:
        net.begin_stage()
    else:
        net.load_snapshot(snapshot)
    if history is None:
        if len(net.history) > net.max_epochs:
            raise ValueError(
                f"The checkpoint has {len(net.history)} epochs, more than max_epochs="
                f"{net.max_epochs}. Raise max_epochs, or delete the file to start afresh."
            )
        return
    net.max_epochs += len(history)
    if snapshot is None:
        net.load_history(history)
        stopping.step = sum(row.get("train_batch_count", 0) for row in history)
        if stopping.stops_early and net.validation is not None:
            stopping.observe(net, net.validation.measure(net)[1])  # the model to beat
            best = [row["objective"] for row in history if row.get("best")][-1:]
            stopping.go_on(best_stage=0 if best == [net.steps.objectives[0].name] else -1)
    stopping.go_on()
