"""The built-in network's defaults. They depend on the size and the type of the data alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from joblib import effective_n_jobs

from sktop.data.checks import check_choice, check_flag, check_integer, check_keys, check_number
from sktop.data.encoder import TableEncoder
from sktop.data.rows import Rows
from sktop.learners.settings import Settings
from sktop.learners.table.families.base import Form
from sktop.learners.table.network import ACTIVATIONS
from sktop.learners.table.sample import MANY_NUMBERS
from sktop.training.callbacks.checks import has_schedule
from sktop.training.muon import Muon
from sktop.training.objectives import Objective
from sktop.training.plan import Plan
from sktop.training.task import Task
from sktop.typing import Params

CROSS_FIT_MEMBERS = 4
# With fewer training rows than this, a table is small.
_SMALL_ROWS = 1500
# A binary table is large with so many training rows, of which so many are of the rarer class.
_LARGE_ROWS = 100_000
_LARGE_RARE_ROWS = 10_000
_VERY_LARGE_RARE_ROWS = 30_000
# Members are dropped to keep within so many weights in the first layer.
_FIRST_LAYER_WEIGHTS = 4_000_000
_VALIDATION_BATCH = 512
_ANNEALING_EPOCHS = 6
_SECOND_STAGE_LR = 0.3
# In steps. It binds on large data, whose validations are far apart and have little noise.
_LONGEST_PATIENCE = 1500
_STRONGEST_L1 = 0.3
_L1_ROWS = 150
_L1_COLUMNS = 75

# The settings with which "auto" trains the built-in network, where these differ from a deep one's.
TUNED_OBJECTIVES: dict[str, Params] = {
    "pat_mat_np": {"theta": 0.3, "cross_entropy": 0.0},
    "rank_reg": {"positive_share": 0.5, "weight": 4.0, "gamma": 0.3},
}


BINS: tuple[Form, Form] = "bins", "common"
SMOOTH: tuple[Form, Form] = "common", "smooth"
BOTH: tuple[Form, Form] = "bins", "smooth"
VECTORS: tuple[Form, Form] = "common", "vectors"


@dataclass(frozen=True)
class MLPConfig:
    """One MLP. Its fields from `hidden_sizes` to `l1` are keys of ``module_params``.

    Attributes
    ----------
    reads : (str, str)
        The first and the last form of the dense features that it reads.
    muon : float
        Muon's learning rate for the hidden layers, as a multiple of ``lr``. With 0, AdamW has them.
    dropout, column_dropout : float
        The shares of hidden units and of whole columns that are hidden from a training row.
    gates : bool
        Whether each column has a learned scale, by which all features of a noise column fade out.
    l1 : float
        After each step, the dense first-layer weights move this share of ``lr`` towards zero.
    decay : float
        The weight decay under Muon, as a multiple of ``weight_decay``.
    screened : bool
        Whether it reads only the numbers that are significant by themselves.
    sparse : bool
        Whether it reads the sparse features, such as words.
    """

    reads: tuple[Form, Form]
    muon: float
    hidden_sizes: Sequence[int]
    activation: str
    dropout: float
    column_dropout: float
    gates: bool = True
    l1: float = 0.0
    decay: float = 1.0
    screened: bool = False
    sparse: bool = True

    def checked(self) -> Self:
        """Return it with the user's settings checked."""
        sizes = self.hidden_sizes
        if not isinstance(sizes, list | tuple):
            raise ValueError(
                f"hidden_sizes must be a tuple of widths, such as (64, 64); got {sizes!r}."
            )
        return replace(
            self,
            hidden_sizes=[check_integer("each of hidden_sizes", size) for size in sizes],
            activation=check_choice("activation", self.activation, ACTIVATIONS),
            dropout=check_number("dropout", self.dropout, at_least=0, below=1),
            column_dropout=check_number("column_dropout", self.column_dropout, at_least=0, below=1),
            gates=check_flag("gates", self.gates),
            l1=check_number("l1", self.l1, at_least=0),
        )


@dataclass(frozen=True, kw_only=True)
class TablePlan(Plan):
    """A plan with the built-in network's design.

    Attributes
    ----------
    networks : dict
        Each MLP by its name. Those in `kinds` train; a warm start trains the earlier model's.
    rates : bool
        Whether there is a target encoding.
    """

    networks: dict[str, MLPConfig]
    kinds: list[str]
    n_bins: int
    supervised_bins: bool
    rates: bool


@dataclass(frozen=True)
class _Preset:
    """What `make_plan` starts from, for one type of data.

    The fields from `kinds` to `averaging` are keys of ``module_params``. `patience` counts
    validations, and `check_every` and `annealing_steps` are the least that a plan gets.
    """

    networks: dict[str, MLPConfig]
    optimizer: Params
    kinds: Sequence[str] = ("ramps", "smooth", "both")
    n_bins: int = 16
    supervised_bins: bool = True
    rates: bool = True
    averaging: float = 0.98
    n_members: int = 2
    largest_batch: int = 256
    check_every: int = 25
    patience: int = 3
    patience_share: float = 1 / 3
    trial_share: float = 1 / 3
    annealing_steps: float = 1000
    small_error: float = 0.0


# An MLP's row has what it reads, muon, hidden_sizes, activation, dropout and column_dropout.
_BINARY = _Preset(
    networks={
        "ramps": MLPConfig(BINS, 0.0, (64, 32), "relu", 0.1, 0.1, screened=True),
        "smooth": MLPConfig(SMOOTH, 4.0, (96, 48), "silu", 0.05, 0.0, decay=0.3),
        "both": MLPConfig(BOTH, 3.0, (64, 64), "silu", 0.05, 0.0, decay=0.5),
    },
    optimizer={"lr": 0.02, "weight_decay": 0.05},
    # On 20 tables, waiting as long as the other presets do took a third longer, and gained nothing.
    patience=2,
    patience_share=0.2,
    trial_share=0.0,
)
_BINARY_CROSS_FIT = replace(_BINARY, kinds=("ramps", "both"))
# Averaging reduces variance, of which little is left with so many rows of both classes.
_LARGE_BINARY = replace(_BINARY, n_members=1, largest_batch=1024)
_VERY_LARGE_BINARY = replace(_LARGE_BINARY, kinds=("both",))
_SMALL_BINARY = replace(
    _BINARY,
    networks={
        "ramps": MLPConfig(BINS, 0.0, (32, 16), "relu", 0.1, 0.1, screened=True),
        "smooth": MLPConfig(SMOOTH, 2.0, (32, 32), "silu", 0.05, 0.0),
        "both": MLPConfig(BOTH, 1.5, (32, 32), "silu", 0.05, 0.0),
    },
    optimizer={"lr": 0.04, "weight_decay": 0.05},
    kinds=("ramps", "smooth"),
    n_members=4,
    check_every=12,
    patience=4,
    patience_share=1 / 3,
    annealing_steps=400,
    small_error=0.07,
)
_MULTICLASS = _Preset(
    networks={
        "ramps": MLPConfig(BINS, 0.0, (128,), "relu", 0.2, 0.1),
        "smooth": MLPConfig(SMOOTH, 1.0, (128, 128), "silu", 0.1, 0.0),
        "both": MLPConfig(BOTH, 2.0, (128, 128), "silu", 0.1, 0.05, decay=0.4),
    },
    optimizer={"lr": 0.02, "weight_decay": 0.2},
    kinds=("ramps", "both"),
    n_bins=8,
    supervised_bins=False,
    averaging=0.95,
    n_members=4,
)
_EMBEDDINGS = replace(
    _MULTICLASS,
    networks={
        **_MULTICLASS.networks,
        "ramps": MLPConfig(BINS, 0.0, (256,), "relu", 0.3, 0.1),
        "smooth": MLPConfig(SMOOTH, 0.5, (256,), "silu", 0.3, 0.1, gates=False, decay=7.5),
    },
    kinds=("ramps", "smooth"),
    n_members=2,
    largest_batch=512,
    patience=5,
    annealing_steps=400,
)
_BAG_OF_WORDS = _Preset(
    networks={**_BINARY.networks, "ramps": MLPConfig(BINS, 0.0, (128,), "tanh", 0.8, 0.1)},
    # Adam's usual eps would move a word seen once as fast as one seen in every batch.
    optimizer={"lr": 0.06, "weight_decay": 0.05, "eps": 3e-4},
    kinds=("ramps",),
    averaging=0.95,
    n_members=3,
    patience=4,
    trial_share=0.15,
    annealing_steps=math.inf,
)
_VECTOR_NETWORK = MLPConfig(VECTORS, 1.0, (128,), "silu", 0.3, 0.1, gates=False, decay=4.0)
_PRESET_KEYS = ("kinds", "n_bins", "supervised_bins", "rates", "averaging")
_MLP_KEYS = ("hidden_sizes", "activation", "dropout", "column_dropout", "gates", "l1")


def make_plan(
    settings: Settings, task: Task, stages: list[Objective], encoder: TableEncoder
) -> TablePlan:
    """Return the plan for a table."""
    preset = _choose_preset(settings, task, encoder)
    n_members = CROSS_FIT_MEMBERS if task.split.cross_fit else _n_members(preset, task, task.rows)
    n_training, n_valid = len(task.folds.split(0)[0]), len(task.validation_rows(0))
    usual = int(np.clip(2 ** round(math.log2(n_training / 5)), 64, preset.largest_batch))
    batch_size = min(settings.batch_size or usual, n_training)
    steps = math.ceil(n_training / batch_size)
    # On large data validation is less frequent, or it would take most of the time.
    n_checks = max(1, round(steps / max(preset.check_every, 2 * n_valid / batch_size)))
    check_every = math.ceil(steps / n_checks)
    # An epoch of a few steps has its own validation, so there the patience must cover several.
    patience = preset.patience * max(check_every, min(preset.check_every, 8 * steps))
    user_sets_lr = settings.optimizer is not None or has_schedule(settings.callbacks)
    annealing_steps = max(preset.annealing_steps, _ANNEALING_EPOCHS * steps)
    annealing_steps = math.inf if user_sets_lr else annealing_steps
    most_steps, fewest_epochs = (10_000, 40) if settings.stops_early(task) else (500, 3)
    is_large = len(task.split.training) >= _LARGE_ROWS  # smaller fits gain nothing from threads
    return TablePlan(
        **settings.common_fields(task),
        stages=stages,
        n_members=settings.n_members or n_members,
        batch_size=batch_size,
        steps_per_epoch=steps,
        max_epochs=settings.max_epochs or max(math.ceil(most_steps / steps), fewest_epochs),
        check_every=check_every,
        validation_batch=_VALIDATION_BATCH,
        patience=settings.patience(steps, default=min(patience, _LONGEST_PATIENCE)),
        patience_share=0.0 if math.isinf(annealing_steps) else preset.patience_share,
        trial_share=preset.trial_share,
        small_error=preset.small_error,
        optimizer=settings.optimizer or Muon,
        optimizer_params=settings.optimizer_arguments({**preset.optimizer, "betas": (0.9, 0.99)}),
        annealing_steps=annealing_steps,
        second_stage_lr=_SECOND_STAGE_LR,
        averaging=preset.averaging,
        n_threads=effective_n_jobs(settings.n_jobs or 1) if is_large else 1,
        networks=preset.networks,
        kinds=list(dict.fromkeys(preset.kinds)),
        n_bins=preset.n_bins,
        supervised_bins=preset.supervised_bins,
        rates=preset.rates,
    )


def _choose_preset(settings: Settings, task: Task, encoder: TableEncoder) -> _Preset:
    """Return the preset for this data, with ``module_params`` in place of its defaults."""
    given = settings.module_params
    check_keys("module_params", given, [*_PRESET_KEYS, *_MLP_KEYS], "the built-in network")
    preset = _preset(task, encoder)
    preset = replace(preset, **{k: given[k] for k in _PRESET_KEYS if k in given})
    if not (isinstance(preset.kinds, list | tuple) and preset.kinds):
        raise ValueError(
            f"kinds must be a tuple of one or more of {tuple(preset.networks)}; got "
            f"{preset.kinds!r}."
        )
    # The L1 step is scaled to Adam's; beside another optimizer's it could wipe out the weights.
    changes: Params = {"l1": _l1(task, encoder.n_columns) if settings.optimizer is None else 0.0}
    changes |= {key: given[key] for key in _MLP_KEYS if key in given}
    kinds = [check_choice("each of kinds", name, preset.networks) for name in preset.kinds]
    # No choice of kinds may leave words or vectors unread.
    if task.rows.sparse is not None and not any(preset.networks[name].sparse for name in kinds):
        kinds.append("ramps")
    if "vectors" in preset.networks:
        kinds.append("vectors")
    return replace(
        preset,
        networks={name: replace(x, **changes).checked() for name, x in preset.networks.items()},
        kinds=kinds,
        n_bins=check_integer("n_bins", preset.n_bins),
        supervised_bins=check_flag("supervised_bins", preset.supervised_bins),
        rates=check_flag("rates", preset.rates),
        averaging=check_number("averaging", preset.averaging, at_least=0, below=1),
    )


def _preset(task: Task, encoder: TableEncoder) -> _Preset:
    """Words and vectors get MLPs of their own, which lose their share if these are only noise."""
    table, rows = _table_preset(task, encoder.n_columns), task.rows
    blocks = np.arange(encoder.n_columns, encoder.n_features_out)
    has_other_columns = len(np.unique(encoder.sources(blocks))) < encoder.n_columns
    preset = table if has_other_columns else replace(table, kinds=())
    if rows.sparse is not None:
        preset = _BAG_OF_WORDS
        if has_other_columns:
            preset = _with_network(preset, "both", table.networks["both"], table.optimizer)
    if len(encoder.holding("vectors")):
        preset = _with_network(preset, "vectors", _VECTOR_NETWORK, _EMBEDDINGS.optimizer)
    return preset


def _table_preset(task: Task, n_columns: int) -> _Preset:
    rows = task.rows
    if rows.is_sparse and n_columns > 500 and rows.data.nnz < 0.02 * math.prod(rows.shape):
        return _BAG_OF_WORDS
    if len(task.goal.classes) == 2 and len(task.split.training) < _SMALL_ROWS:
        return _SMALL_BINARY
    if task.goal.n_outputs > 1:
        return _EMBEDDINGS if not rows.is_sparse and n_columns > MANY_NUMBERS else _MULTICLASS
    if task.split.cross_fit:
        return _BINARY_CROSS_FIT
    n_rare = task.data.counts(task.split.training).min()
    if len(task.split.training) < _LARGE_ROWS or n_rare < _LARGE_RARE_ROWS:
        return _BINARY
    return _LARGE_BINARY if n_rare < _VERY_LARGE_RARE_ROWS else _VERY_LARGE_BINARY


def _with_network(preset: _Preset, name: str, config: MLPConfig, optimizer: Params) -> _Preset:
    """Add an MLP that reads no sparse features, and was tuned with another optimizer's settings."""
    # The MLPs share an optimizer, so these factors give Muon the steps that it took there.
    lr, decay = (optimizer[key] / preset.optimizer[key] for key in ("lr", "weight_decay"))
    config = replace(config, muon=config.muon * lr, decay=config.decay * decay, sparse=False)
    return replace(preset, networks={**preset.networks, name: config}, kinds=(*preset.kinds, name))


def _l1(task: Task, n_columns: int) -> float:
    """Pruning pays with many columns to choose from, and few rows outside the largest class."""
    counts = task.data.counts(task.split.training)
    return min(_STRONGEST_L1, _L1_ROWS / (counts.sum() - counts.max()), n_columns / _L1_COLUMNS)


def _n_members(preset: _Preset, task: Task, rows: Rows) -> int:
    n_inputs = min(rows.shape[1], rows.data.nnz + 1) if rows.is_sparse else 1
    n_inputs += 0 if rows.sparse is None else rows.sparse.shape[1]
    configs = (preset.networks[name] for name in preset.kinds)
    width = sum((x.hidden_sizes or [task.goal.n_outputs])[0] for x in configs if x.sparse)
    affordable = _FIRST_LAYER_WEIGHTS // max(n_inputs * width, 1)
    return int(np.clip(affordable, 1, preset.n_members))
