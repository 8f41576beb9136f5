"""One whole fit: from a checked problem to a trained module."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from torch import nn

from sktop.data.rows import Indices
from sktop.data.splits import Folds
from sktop.data.warn import warn
from sktop.modules.table import TableModel, TrainableTableNetwork
from sktop.training.auto import choose_stages
from sktop.training.build import (
    build_net,
    build_own_module,
    build_table_network,
    cannot_continue,
    count_members,
)
from sktop.training.checkpoint import Checkpoint
from sktop.training.feeds import Feed, ModuleFeed, TableFeed, Transform
from sktop.training.measures import Measure
from sktop.training.net import Net
from sktop.training.objectives import Objective
from sktop.training.problem import Labelled, Problem, TopK
from sktop.training.randomness import Use, stream
from sktop.training.ranks import Ranks
from sktop.training.recipe import choose_recipe
from sktop.training.settings import Settings
from sktop.training.step import Forward
from sktop.training.temperature import fit_temperature
from sktop.training.trainer import Trainer
from sktop.training.validation import Validator

_TABLE_VALIDATION_ROWS = 1024


@dataclass(frozen=True)
class Earlier:
    """The model that a warm start continues.

    With `state`, which needs the same data and settings, it goes on exactly where it stopped.
    Without, it starts from the module's weights with a new optimizer.
    """

    module: nn.Module
    history: list[dict[str, Any]]
    state: dict[str, Any] | None


@dataclass(frozen=True)
class Trained:
    """The outcome of a fit. `state` is what an exact warm start needs."""

    module: nn.Module
    net: Net
    history: list[dict[str, Any]]
    objective: Objective
    temperature: float
    batch_size: int
    state: dict[str, Any] | None


def train(
    family: str,
    settings: Settings,
    problem: Problem,
    *,
    seed: int,
    ranks: Ranks,
    earlier: Earlier | None,
    checkpoint: Checkpoint | None,
    resumed: dict[str, Any] | None,
) -> Trained:
    """Train a module. `resumed` is the state in the checkpoint, if it has one."""
    stages = choose_stages(family, settings, problem)
    folds, validates = _make_folds(settings, problem, seed)
    stops_early = validates and bool(settings.early_stopping)
    if not stops_early or stages[-1].cosine:
        stages = stages[-1:]
    n_training, n_valid = map(len, folds.split(0))
    if problem.validation is not None:
        n_valid = len(problem.validation.rows)
    recipe = choose_recipe(settings, problem, n_training, max(n_valid, validates))
    if earlier is not None:
        if settings.n_members not in (None, count_members(earlier.module)):
            raise cannot_continue("n_members")
        recipe = replace(recipe, n_members=count_members(earlier.module))
    if recipe.batch_size < ranks.size:
        raise ValueError(
            f"{ranks.size} ranks cannot share {recipe.batch_size} rows. Raise batch_size."
        )

    start = None if earlier is None else earlier.module
    encoding, module = None, nn.Module()
    if settings.module is None:
        cosine = stages[-1].cosine
        encoding, module = build_table_network(problem, recipe, seed, cosine=cosine, earlier=start)
    elif start is None:
        module = build_own_module(settings, problem, recipe.n_members, seed)
    else:
        module = copy.deepcopy(start)
    net = build_net(
        module,
        stages,
        settings,
        problem,
        recipe,
        max_epochs=recipe.max_epochs + (0 if earlier is None else len(earlier.history)),
        verbose=bool(settings.verbose) and ranks.rank == 0,
    )

    def feed(data: Labelled, transform: Transform | None) -> Feed:
        if encoding is not None:
            return TableFeed(data.rows, encoding, settings.device)
        return ModuleFeed(data.rows, module, transform, settings.num_workers, reseed=True)

    forward = Forward(
        module,
        problem,
        feed(problem.data, settings.train_transform),
        ranks,
        device=settings.device,
        mixed_precision=settings.mixed_precision,
    )
    validator = None
    if validates:
        data = problem.validation or problem.data
        shares_feed = encoding is not None and data is problem.data
        validator = Validator(
            data,
            _validation_rows(problem, folds, recipe.n_members),
            forward.feed if shares_feed else feed(data, settings.eval_transform),
            Measure(problem),
            recipe.batch_size if encoding is None else _TABLE_VALIDATION_ROWS,
            ranks,
        )
    trainer = Trainer(
        net,
        forward,
        validator,
        stages=stages,
        problem=problem,
        folds=folds,
        recipe=recipe,
        seed=seed,
        stops_early=stops_early,
    )

    def restore() -> None:
        if earlier is not None:
            _continue(trainer, earlier)
        elif resumed is not None:
            trainer.load_state_dict(resumed)
            if len(net.history) > net.max_epochs:
                raise ValueError(
                    f"The checkpoint has {len(net.history)} epochs, more than max_epochs="
                    f"{net.max_epochs}. Raise max_epochs, or delete the file to start afresh."
                )

    def save() -> None:
        if checkpoint is not None:
            checkpoint.write(seed, trainer.state_dict())

    trainer.run(restore, save)
    state = copy.deepcopy(trainer.state_dict()) if settings.warm_start else None
    _warn_if_cut_short(trainer)
    trainer.restore_best()
    ranks.agree_on_buffers(trainer.kept)
    temperature = 1.0
    if validator is not None and isinstance(problem.goal, TopK):
        temperature = ranks.first(fit_temperature(validator, trainer.kept_scorer))
    fitted = trainer.kept
    if encoding is not None and isinstance(fitted, TrainableTableNetwork):
        fitted = TableModel(encoding, fitted.plain())
    for trained in (fitted, module):
        trained.eval().zero_grad()
    chosen = stages[trainer.stopping.best_stage if stops_early else -1]
    return Trained(fitted, net, trainer.history(), chosen, temperature, recipe.batch_size, state)


def _make_folds(settings: Settings, problem: Problem, seed: int) -> tuple[Folds, bool]:
    """Return the members' folds, and whether there are any validation rows."""
    has_target = not isinstance(problem.goal, TopK)
    fraction = 0.0
    if settings.early_stopping and problem.validation is None:
        divisible = problem.row_counts >= 2
        if has_target:
            possible = divisible[problem.positive] and np.delete(divisible, problem.positive).any()
        else:
            possible = divisible.any()
        if possible:
            fraction = settings.validation_fraction
        else:
            warn(
                "There are too few rows of a class to set any aside for validation, so training "
                "runs without early stopping. Add data, or pass X_val and y_val."
            )
    # Unless some class is big enough to be in every fold by its share, each gives a row.
    every_class = has_target or fraction * problem.row_counts.max() < 1
    rng = stream(seed, Use.FOLDS)
    folds = Folds(problem.usable, problem.data.codes, fraction, rng, every_class=every_class)
    return folds, fraction > 0 or problem.validation is not None


def _validation_rows(problem: Problem, folds: Folds, n_members: int) -> list[Indices]:
    if problem.validation is not None:
        return [np.arange(len(problem.validation.rows))] * n_members
    return [folds.split(member)[1] for member in range(n_members)]


def _continue(trainer: Trainer, earlier: Earlier) -> None:
    if earlier.state is not None:
        trainer.load_state_dict(earlier.state)
        trainer.position.finished = False
    else:
        trainer.load_history(earlier.history)
        trainer.position.step = sum(row["train_batch_count"] for row in earlier.history)
        if trainer.stops_early and trainer.validator is not None:
            # The model as it stands is the one to beat.
            error = trainer.validator.judge(trainer.kept_scorer).error
            names = [stage.name for stage in trainer.stages]
            best = [row["objective"] for row in earlier.history if row.get("best")][-1:]
            stage = names.index(best[0]) if best and best[0] in names else len(names) - 1
            trainer.stopping.observe(error, trainer.position.step, stage, trainer.kept)
    trainer.stopping.progress_step = trainer.position.step


def _warn_if_cut_short(trainer: Trainer) -> None:
    recipe, position = trainer.recipe, trainer.position
    if position.finished or not trainer.stops_early:
        return
    lately = max(recipe.steps, recipe.patience // 4)
    improved = any(
        row["best"] for row in trainer.net.history[-(lately // recipe.steps) :] if "best" in row
    )
    if improved and trainer.stopping.idle_steps(position.step) <= lately:
        warn(
            f"Training reached max_epochs={recipe.max_epochs} while the validation measure was "
            "still improving. Raise max_epochs for a better model.",
            ConvergenceWarning,
        )
