"""The defaults: one rule for all data, which looks only at its size and kind."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sktop.data.checks import check_choice, check_flag, check_integer, check_keys, check_number
from sktop.modules.table import ACTIVATIONS
from sktop.training.problem import Problem
from sktop.training.settings import Settings

# The built-in network is validated this often, unless validation would then dominate the time.
_CHECK_STEPS = 25
# Members are dropped to keep within these: rows in an epoch, and weights in the first layer.
_MEMBER_ROWS = 1_000_000
_MEMBER_WEIGHTS = 4_000_000
_OWN_MODULE_PATIENCE = 10
_STRONGEST_L1 = 0.3
_L1_ROWS = 150
_L1_COLUMNS = 75
# The settings with which "auto" trains the built-in network, where these differ from a deep one's.
BUILT_IN_OBJECTIVES: dict[str, dict[str, Any]] = {
    "pat_mat_np": {"theta": 0.3, "cross_entropy": 0.0},
    "rank_reg": {"positive_share": 0.5, "weight": 4.0, "gamma": 0.3},
}


@dataclass(frozen=True)
class Recipe:
    """The numbers of a fit, with every default filled in.

    Attributes
    ----------
    steps : int
        Steps in an epoch.
    check_every : int
        Steps between validations. The end of an epoch always has one.
    patience : int
        Steps without progress that end a stage.
    optimizer : dict
        The optimizer's arguments.
    network : dict
        The built-in network's settings, or nothing for the user's module.
    """

    n_members: int
    batch_size: int
    steps: int
    max_epochs: int
    check_every: int
    patience: int
    optimizer: dict[str, Any]
    network: dict[str, Any]


def choose_recipe(settings: Settings, problem: Problem, n_training: int, n_valid: int) -> Recipe:
    """Fill in the defaults for a member that trains and validates on so many rows."""
    built_in = settings.module is None
    batch_size = settings.batch_size
    if batch_size is None:
        batch_size = (
            int(np.clip(2 ** round(math.log2(n_training / 8)), 64, 256)) if built_in else 128
        )
    batch_size = min(batch_size, n_training)
    steps = math.ceil(n_training / batch_size)
    stops = bool(settings.early_stopping) and n_valid > 0

    if built_in:
        network, optimizer = _network(settings, problem)
        n_members = _n_members(problem, network)
        n_checks = max(1, round(steps / max(_CHECK_STEPS, 2 * n_valid / batch_size)))
        check_every = math.ceil(steps / n_checks)
        # With one output, validation rests on the few positives, and needs longer to show a trend.
        patience = (8 if problem.is_binary else 5) * max(check_every, min(_CHECK_STEPS, 8 * steps))
        max_epochs = max(math.ceil(10_000 / steps), 40) if stops else max(math.ceil(500 / steps), 3)
    else:
        network, optimizer, n_members = {}, {"lr": 1e-3}, 1
        check_every, patience = steps, max(_OWN_MODULE_PATIENCE * steps, 100)
        max_epochs = max(math.ceil(10_000 / steps), 200) if stops else 20
    if settings.optimizer is not None:
        optimizer = {"lr": 1e-3}
    elif not {"foreach", "differentiable"} & set(settings.optimizer_params):
        optimizer["fused"] = True
    given = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    optimizer |= {name: value for name, value in given.items() if value is not None}
    if not isinstance(settings.early_stopping, bool):
        patience = settings.early_stopping * steps
    return Recipe(
        n_members=settings.n_members or n_members,
        batch_size=batch_size,
        steps=steps,
        max_epochs=settings.max_epochs or max_epochs,
        check_every=check_every,
        patience=patience,
        optimizer=optimizer | settings.optimizer_params,
        network=network,
    )


def _network(settings: Settings, problem: Problem) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the built-in network's settings, and those of AdamW that suit it."""
    # Pruning pays with many columns to choose from, and few rows outside the largest class.
    n_rare = problem.row_counts.sum() - problem.row_counts.max()
    n_columns = problem.data.rows.shape[1]
    l1 = min(_STRONGEST_L1, _L1_ROWS / n_rare, n_columns / _L1_COLUMNS)
    network: dict[str, Any] = {
        "hidden_sizes": (64, 32),
        "activation": "relu",
        "dropout": 0.1,
        "column_dropout": 0.1,
        "n_bins": 16,
        "supervised_bins": True,
        "gates": True,
        # This step is scaled to Adam's; beside another optimizer's it could wipe out the weights.
        "l1": l1 if settings.optimizer is None else 0.0,
        "averaging": 0.98,
    }
    adam: dict[str, Any] = {"lr": 0.01, "weight_decay": 0.05, "betas": (0.9, 0.99)}
    if _is_wide(problem):
        network.update(hidden_sizes=(128,), activation="tanh", dropout=0.8, averaging=0.95)
        # Adam's usual eps would move a word seen once as fast as one seen in every batch.
        adam.update(lr=0.06, weight_decay=0.05, eps=3e-4)
    elif not problem.is_binary:
        network.update(hidden_sizes=(256,), dropout=0.3, averaging=0.95)
        network.update(n_bins=6, supervised_bins=False)
        adam.update(lr=0.02, weight_decay=0.2)
    check_keys("module_params", settings.module_params, network, "the built-in network")
    network.update(settings.module_params)
    _check_network(network)
    return network, adam


def _is_wide(problem: Problem) -> bool:
    """Whether the data is like bags of words: sparse, with very many rarely filled columns."""
    rows = problem.data.rows
    return rows.is_sparse and rows.shape[1] > 500 and rows.data.nnz < 0.02 * math.prod(rows.shape)


def _n_members(problem: Problem, network: dict[str, Any]) -> int:
    rows = problem.data.rows
    n_inputs = min(rows.shape[1], rows.data.nnz + 1) if rows.is_sparse else rows.shape[1]
    weights = n_inputs * (network["hidden_sizes"] or [problem.n_outputs])[0]
    by_rows = max(_MEMBER_ROWS // len(problem.usable), 2)
    return int(np.clip(min(by_rows, _MEMBER_WEIGHTS // weights), 1, 6 if problem.is_binary else 4))


def _check_network(network: dict[str, Any]) -> None:
    sizes = network["hidden_sizes"]
    if not isinstance(sizes, list | tuple):
        raise ValueError(
            f"hidden_sizes must be a tuple of widths, such as (64, 64); got {sizes!r}."
        )
    network["hidden_sizes"] = [check_integer("each of hidden_sizes", size) for size in sizes]
    network["n_bins"] = check_integer("n_bins", network["n_bins"])
    network["l1"] = check_number("l1", network["l1"], at_least=0)
    check_choice("activation", network["activation"], ACTIVATIONS)
    for name in ("dropout", "column_dropout", "averaging"):
        network[name] = check_number(name, network[name], at_least=0, below=1)
    for name in ("supervised_bins", "gates"):
        network[name] = check_flag(name, network[name])
