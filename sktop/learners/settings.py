"""The training parameters that the three estimators share, and their checks."""

import inspect
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import nn

from sktop.data.checks import check_dict, check_flag, check_integer, check_keys, check_number
from sktop.training.callbacks.checks import Item, check_callbacks
from sktop.training.devices import check_bfloat16, check_device
from sktop.training.distributed import Processes
from sktop.training.task import Task
from sktop.typing import Matrix, Params

# From a batch of X's rows to a tensor, or to a dict of tensors.
Transform = Callable[[Matrix], object]

_MAX_MEMBERS = 1000


@dataclass(frozen=True)
class Settings:
    """An estimator's checked training parameters. None leaves a value to the learner.

    `params` has all of the estimator's parameters, as they were given.
    """

    params: Params
    objective: str | Callable[..., torch.Tensor]
    objective_params: Params
    module: Callable[..., nn.Module] | None
    module_params: Params
    optimizer: Callable[..., torch.optim.Optimizer] | None
    optimizer_params: Params
    lr: float | None
    weight_decay: float | None
    batch_size: int | None
    max_epochs: int | None
    early_stopping: bool | int
    validation_fraction: float
    n_members: int | None
    callbacks: list[Item]
    warm_start: bool
    device: torch.device
    random_state: int | np.random.RandomState | None
    verbose: int
    train_transform: Transform | None
    eval_transform: Transform | None
    num_workers: int
    mixed_precision: bool
    checkpoint: Path | None
    distributed: bool
    n_jobs: int | None

    @classmethod
    def from_params(cls, params: Params) -> Self:
        """Check each parameter, and then their combination."""
        given = {field.name: params[field.name] for field in fields(cls)[1:]}
        for name in ("objective_params", "module_params", "optimizer_params"):
            given[name] = check_dict(name, given[name])
        for name in ("warm_start", "mixed_precision", "distributed"):
            given[name] = check_flag(name, given[name])
        for name in ("batch_size", "max_epochs", "n_members"):
            if given[name] is not None:
                given[name] = check_integer(name, given[name])
        for name, bound in (("lr", {"above": 0}), ("weight_decay", {"at_least": 0})):
            if given[name] is not None:
                given[name] = check_number(name, given[name], **bound)
            if name in given["optimizer_params"]:
                raise ValueError(f"Set {name} on the estimator itself, not in optimizer_params.")
        for name in ("module", "optimizer", "train_transform", "eval_transform"):
            if given[name] is not None and not callable(given[name]):
                raise TypeError(f"{name} must be None, a class or a function; got {given[name]!r}.")
        for name in ("early_stopping", "verbose"):
            if isinstance(given[name], bool | np.bool_):
                given[name] = bool(given[name])
            else:
                given[name] = check_integer(name, given[name], int(name == "early_stopping"))
        fraction = given["validation_fraction"]
        given["validation_fraction"] = check_number(
            "validation_fraction", fraction, above=0, below=1
        )
        given["num_workers"] = check_integer("num_workers", given["num_workers"], 0)
        given["callbacks"] = check_callbacks(given["callbacks"])
        given["device"] = check_device(given["device"], given["distributed"])
        given["train_transform"] = given["train_transform"] or given["eval_transform"]
        _check_cores_and_members(given["n_jobs"], given["n_members"])
        _check_random_state(given["random_state"])
        given["checkpoint"] = _check_checkpoint(given["checkpoint"])
        settings = cls(params, **given)
        settings._check_combination()
        return settings

    @property
    def is_transformed(self) -> bool:
        return self.eval_transform is not None

    @cached_property
    def processes(self) -> Processes:
        return Processes(self.distributed, self.device)

    def stops_early(self, task: Task) -> bool:
        return task.validates and bool(self.early_stopping)

    def patience(self, steps_per_epoch: int, default: int) -> int:
        """Return the patience in steps."""
        is_given = not isinstance(self.early_stopping, bool)
        return self.early_stopping * steps_per_epoch if is_given else default

    def optimizer_arguments(self, defaults: Params) -> Params:
        """Return all of the optimizer's arguments. `defaults` are a learner's, for AdamW."""
        arguments = {**defaults}
        if self.optimizer is not None:
            arguments = {"lr": 1e-3}
        elif not {"foreach", "differentiable"} & set(self.optimizer_params):
            arguments["fused"] = True
        given = {"lr": self.lr, "weight_decay": self.weight_decay}
        arguments |= {name: value for name, value in given.items() if value is not None}
        arguments |= self.optimizer_params
        named = set(arguments) - {"param_groups"}
        check_arguments("optimizer_params", named, self.optimizer or torch.optim.AdamW)
        return arguments

    def common_fields(self, task: Task) -> Params:
        """Return the fields of a `Plan` that are the same for every learner."""
        return {
            "task": task,
            "stops_early": self.stops_early(task),
            "device": self.device,
            "mixed_precision": self.mixed_precision,
            "processes": self.processes,
            "runs_user_code": self.module is not None or not isinstance(self.objective, str),
            "callbacks": self.callbacks,
            "verbose": bool(self.verbose) and self.processes.rank == 0,
        }

    def _check_combination(self) -> None:
        if self.module is None and (self.train_transform or self.num_workers):
            raise ValueError(
                "train_transform, eval_transform and num_workers serve your own module. Pass one, "
                "or prepare the built-in network's input in a Pipeline."
            )
        if isinstance(self.module, nn.Module) and self.module_params:
            raise ValueError(
                f"module is an instance, so module_params {sorted(self.module_params)} cannot "
                "apply. Pass the module's class instead."
            )
        if self.warm_start and self.checkpoint is not None:
            raise ValueError(
                "warm_start and checkpoint each say where a fit continues from. Use one of them."
            )
        if self.mixed_precision:
            check_bfloat16(self.device)


def check_arguments(
    name: str, given: Collection[str], function: Callable[..., object]
) -> list[str]:
    """Check keys against a class's or function's signature, and return the names in it."""
    parameters = inspect.signature(function).parameters.values()
    named = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    if not any(p.kind == p.VAR_KEYWORD for p in parameters):
        check_keys(name, given, named, getattr(function, "__name__", repr(function)))
    return named


def _check_cores_and_members(n_jobs: object, n_members: int | None) -> None:
    is_count = isinstance(n_jobs, Integral) and not isinstance(n_jobs, bool) and n_jobs != 0
    if not (n_jobs is None or is_count):
        raise ValueError(f"n_jobs must be None, a number of cores, or -1 for all; got {n_jobs!r}.")
    if (n_members or 0) > _MAX_MEMBERS:
        raise ValueError(
            f"n_members={n_members:,} is over the limit of {_MAX_MEMBERS:,}. A handful give "
            "nearly all of the gain."
        )


def _check_random_state(value: object) -> None:
    is_seed = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0
    if not (value is None or is_seed or isinstance(value, np.random.RandomState)):
        raise ValueError(
            f"random_state must be None, an integer from 0 up, or a RandomState; got {value!r}."
        )


def _check_checkpoint(path: object) -> Path | None:
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or os.path.isdir(path):
        raise ValueError(f"checkpoint must be the path of a file, or None; got {path!r}.")
    return Path(path).expanduser()
