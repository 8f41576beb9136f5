"""The built-in network's defaults: one rule for all data, which looks at its size and kind."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sktop.data.checks import check_choice, check_flag, check_integer, check_keys, check_number
from sktop.data.rows import Rows
from sktop.learners.settings import Settings
from sktop.learners.table.learn_features import MANY_NUMBERS
from sktop.learners.table.network import ACTIVATIONS
from sktop.training.callbacks.user import has_schedule
from sktop.training.task import Hyperparameters, Task

# The built-in network is validated this often, unless validation would then dominate the time.
_CHECK_STEPS = 25
# Members are dropped to keep within so many weights in the first layer.
_MEMBER_WEIGHTS = 4_000_000
_MOST_MEMBERS = 4
_VALIDATION_BATCH = 512
_HORIZON_EPOCHS = 6
_STRONGEST_L1 = 0.3
_L1_ROWS = 150
_L1_COLUMNS = 75
# The settings with which "auto" trains the built-in network, where these differ from a deep one's.
TUNED_OBJECTIVES: dict[str, dict[str, Any]] = {
    "pat_mat_np": {"theta": 0.3, "cross_entropy": 0.0},
    "rank_reg": {"positive_share": 0.5, "weight": 4.0, "gamma": 0.3},
}


class Effort(NamedTuple):
    """The largest batch, the fewest steps of the learning rate's fall, and all members' rows."""

    batch_size: int
    horizon: int
    member_rows: int


_USUAL = Effort(256, 1000, 1_000_000)
_ON_EMBEDDINGS = Effort(512, 400, 50_000)


@dataclass(frozen=True)
class Kind:
    """One kind of network. Its fields from `hidden_sizes` to `l1` are keys of ``module_params``.

    Attributes
    ----------
    bins, smooth : bool
        Whether it reads the numbers' steps and ramps, and their smooth values.
    muon : float
        Muon's rate for its hidden matrices, as a multiple of ``lr``; 0 leaves them to AdamW.
    dropout, column_dropout : float
        The shares of hidden units and of whole columns that are hidden from a training row.
    gates : bool
        Whether each column has a learned scale, by which noise columns fade out together.
    l1 : float
        After each step, the dense first-layer weights move this share of ``lr`` towards zero.
    decay : float
        The weight decay of Muon's matrices, as a multiple of ``weight_decay``.
    """

    bins: bool
    smooth: bool
    muon: float
    hidden_sizes: Any
    activation: str
    dropout: float
    column_dropout: float
    gates: bool = True
    l1: float = 1.0
    decay: float = 1.0


_ONE_OUTPUT = {
    "ramps": Kind(True, False, 0.0, (64, 32), "relu", 0.1, 0.1),
    "smooth": Kind(False, True, 4.0, (96, 64), "silu", 0.05, 0.0),
    "both": Kind(True, True, 3.0, (64, 64), "silu", 0.05, 0.0),
}
_MANY_OUTPUTS = {
    "ramps": Kind(True, False, 0.0, (256,), "relu", 0.3, 0.1),
    "smooth": Kind(False, True, 1.0, (128, 128), "silu", 0.1, 0.0),
    "both": Kind(True, True, 1.0, (128, 128), "silu", 0.1, 0.05),
}
_EMBEDDINGS = Kind(False, True, 0.5, (256,), "silu", 0.3, 0.1, gates=False, decay=7.5)
_KIND_KEYS = ("hidden_sizes", "activation", "dropout", "column_dropout", "gates", "l1")


def choose_defaults(
    settings: Settings, task: Task, rows: Rows
) -> tuple[Hyperparameters, dict[str, Any]]:
    """Return the numbers of the fit, and the network's settings."""
    n_training, n_valid = len(task.folds.split(0)[0]), len(task.validation_rows(0))
    effort = _ON_EMBEDDINGS if _is_embeddings(task, rows) else _USUAL
    usual = int(np.clip(2 ** round(math.log2(n_training / 8)), 64, effort.batch_size))
    batch_size = min(settings.batch_size or usual, n_training)
    steps = math.ceil(n_training / batch_size)
    stops = bool(settings.early_stopping) and task.validates
    network, adam = _network(settings, task, rows)
    n_checks = max(1, round(steps / max(_CHECK_STEPS, 2 * n_valid / batch_size)))
    check_every = math.ceil(steps / n_checks)
    # With one output, validation rests on the few positives, and needs longer to show a trend.
    n_waits = 8 if task.goal.n_outputs == 1 else 5
    horizon = max(effort.horizon, _HORIZON_EPOCHS * steps)
    is_users = settings.optimizer is not None or has_schedule(settings.callbacks)
    return Hyperparameters(
        n_members=_n_members(task, rows, network, effort),
        batch_size=batch_size,
        steps=steps,
        max_epochs=max(math.ceil(10_000 / steps), 40) if stops else max(math.ceil(500 / steps), 3),
        check_every=check_every,
        patience=n_waits * max(check_every, min(_CHECK_STEPS, 8 * steps)),
        optimizer=adam,
        validation_batch=_VALIDATION_BATCH,
        averaging=network["averaging"],
        horizon=math.inf if is_users or _is_wide(rows) else horizon,
    ), network


def _network(settings: Settings, task: Task, rows: Rows) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the built-in network's settings, and those of AdamW that suit it."""
    # Pruning pays with many columns to choose from, and few rows outside the largest class.
    counts = task.data.counts(task.split.training)
    n_rare, n_columns = counts.sum() - counts.max(), rows.shape[1]
    l1 = min(_STRONGEST_L1, _L1_ROWS / n_rare, n_columns / _L1_COLUMNS)
    # This step is scaled to Adam's; beside another optimizer's it could wipe out the weights.
    l1 = l1 if settings.optimizer is None else 0.0
    kinds = _ONE_OUTPUT if task.goal.n_outputs == 1 else _MANY_OUTPUTS
    kinds = {name: replace(kind, l1=kind.l1 * l1) for name, kind in kinds.items()}
    network: dict[str, Any] = {
        "kinds": tuple(kinds),
        "n_bins": 16,
        "supervised_bins": True,
        "rates": True,
        "averaging": 0.98,
    }
    adam: dict[str, Any] = {"lr": 0.01, "weight_decay": 0.05, "betas": (0.9, 0.99)}
    if _is_wide(rows):
        words = Kind(True, False, 0.0, (128,), "tanh", 0.8, 0.1, l1=l1)
        kinds = {**kinds, "ramps": words}
        network.update(kinds=("ramps",), averaging=0.95)
        # Adam's usual eps would move a word seen once as fast as one seen in every batch.
        adam.update(lr=0.06, weight_decay=0.05, eps=3e-4)
    elif task.goal.n_outputs > 1:
        network.update(averaging=0.95, n_bins=6, supervised_bins=False)
        adam.update(lr=0.02, weight_decay=0.2)
        if _is_embeddings(task, rows):
            kinds = {**kinds, "smooth": replace(_EMBEDDINGS, l1=l1)}
            network.update(kinds=("ramps", "smooth"))
    given = settings.module_params
    check_keys("module_params", given, [*network, *_KIND_KEYS], "the built-in network")
    network.update({key: given[key] for key in network if key in given})
    _check_network(network, kinds)
    own = {key: given[key] for key in _KIND_KEYS if key in given}
    network["kinds"] = {name: _checked(replace(kinds[name], **own)) for name in network["kinds"]}
    return network, adam


def _is_wide(rows: Rows) -> bool:
    """Whether the data is like bags of words: sparse, with very many rarely filled columns."""
    return rows.is_sparse and rows.shape[1] > 500 and rows.data.nnz < 0.02 * math.prod(rows.shape)


def _is_embeddings(task: Task, rows: Rows) -> bool:
    """Whether the data is like embeddings: dense, with many columns and many classes."""
    return not rows.is_sparse and rows.shape[1] > MANY_NUMBERS and task.goal.n_outputs > 1


def _n_members(task: Task, rows: Rows, network: dict[str, Any], effort: Effort) -> int:
    n_inputs = min(rows.shape[1], rows.data.nnz + 1) if rows.is_sparse else rows.shape[1]
    widths = [(kind.hidden_sizes or [task.goal.n_outputs])[0] for kind in network["kinds"].values()]
    by_rows = max(effort.member_rows // len(task.split.training), 2)
    return int(np.clip(min(by_rows, _MEMBER_WEIGHTS // (n_inputs * sum(widths))), 1, _MOST_MEMBERS))


def _check_network(network: dict[str, Any], kinds: dict[str, Kind]) -> None:
    if not (isinstance(network["kinds"], list | tuple) and network["kinds"]):
        raise ValueError(
            f"kinds must be a tuple of one or more of {tuple(kinds)}; got {network['kinds']!r}."
        )
    for name in network["kinds"]:
        check_choice("each of kinds", name, kinds)
    network["n_bins"] = check_integer("n_bins", network["n_bins"])
    network["averaging"] = check_number("averaging", network["averaging"], at_least=0, below=1)
    for name in ("supervised_bins", "rates"):
        network[name] = check_flag(name, network[name])


def _checked(kind: Kind) -> Kind:
    sizes = kind.hidden_sizes
    if not isinstance(sizes, list | tuple):
        raise ValueError(
            f"hidden_sizes must be a tuple of widths, such as (64, 64); got {sizes!r}."
        )
    return replace(
        kind,
        hidden_sizes=[check_integer("each of hidden_sizes", size) for size in sizes],
        activation=check_choice("activation", kind.activation, ACTIVATIONS),
        dropout=check_number("dropout", kind.dropout, at_least=0, below=1),
        column_dropout=check_number("column_dropout", kind.column_dropout, at_least=0, below=1),
        gates=check_flag("gates", kind.gates),
        l1=check_number("l1", kind.l1, at_least=0),
    )
