"""The steps of a neural fit, which the built-in network and the user's module share."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import nn

from sktop.data.columns import TableEncoder
from sktop.data.dataset import Data, Scored
from sktop.data.fingerprint import saved_fingerprint
from sktop.data.rows import Rows, as_rows
from sktop.data.splits import CROSS_FIT_FOLDS, Split
from sktop.goals.base import Goal
from sktop.goals.splitting import check_cross_fit, split_rows
from sktop.learners import continuation
from sktop.learners.base import Learner
from sktop.learners.schema import Schema, learn_encoder
from sktop.learners.settings import Settings
from sktop.learners.torch_model import TorchModel
from sktop.modules.mixture import Mixture
from sktop.training import loop
from sktop.training.callbacks.base import BuiltinCallback
from sktop.training.callbacks.checkpoint import WriteCheckpoint, read_checkpoint
from sktop.training.callbacks.validation import Validation
from sktop.training.collapse import check_learning, probe_rows
from sktop.training.devices import naming_missing_operators
from sktop.training.distributed import Processes
from sktop.training.net import Net
from sktop.training.objectives import Objective, choose_stages
from sktop.training.randomness import Use, derive, draw_seed, stream, torch_seeded
from sktop.training.steps import Steps
from sktop.training.task import Hyperparameters, Loader, Task
from sktop.typing import Indices, Matrix


@dataclass(frozen=True)
class TrainingSetup:
    """A module to train, with the loaders of its input.

    Attributes
    ----------
    scorer : Mixture
        Maps what a loader loads to scores of shape (members, rows, outputs), by `module`.
    loader : Loader
        Loads the training rows.
    loader_of : callable
        Gives a loader of other checked rows, to score them. It must be picklable.
    callbacks : list
        These run before all others.
    optimizer : callable
        The optimizer, unless the user names one. It takes AdamW's arguments.
    """

    module: nn.Module
    scorer: Mixture
    loader: Loader
    loader_of: Callable[[Rows], Loader]
    callbacks: list[BuiltinCallback] = field(default_factory=list)
    optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.AdamW


class TorchLearner(Learner):
    """Trains a module through skorch. `earlier` is the model that a warm start continues."""

    model_type: ClassVar[type[TorchModel]]
    is_cheap: ClassVar[bool] = False  # whether it may cross-fit without being told to
    cross_fit_folds: ClassVar[int] = CROSS_FIT_FOLDS
    # With fewer epochs, "auto" is cross-entropy alone: neither stage would get far in half of them.
    min_epochs_for_two_stages: ClassVar[int] = 0
    # For each objective, the settings that "auto" uses with this learner in place of the goal's.
    tuned_objectives: ClassVar[dict[str, dict[str, Any]]] = {}

    def __init__(self, owner: str, family: str, settings: Settings, earlier: Any) -> None:
        self.owner, self.family, self.settings = owner, family, settings
        self.earlier: TorchModel | None = earlier
        self.n_members = earlier.n_members if earlier else settings.n_members
        self.processes = Processes(settings.distributed, settings.device)
        self.blueprint = saved_fingerprint(settings.module, settings.module_params)

    @staticmethod
    @abstractmethod
    def read(X: Matrix) -> Rows:
        """Wrap X, and check its shape."""

    def context(self) -> AbstractContextManager[Any]:
        """Return the context in which the whole fit runs."""
        return nullcontext()

    def learn_encoder(self, data: Data, training: Indices) -> TableEncoder | None:
        """Learn a table's columns from its training rows. Return None if X is not to be encoded."""
        return learn_encoder(data, training)

    @abstractmethod
    def hyper(self, task: Task, rows: Rows) -> Hyperparameters:
        """Return the default hyperparameters for this data."""

    @abstractmethod
    def build(
        self, task: Task, rows: Rows, hyper: Hyperparameters, objective: Objective
    ) -> TrainingSetup:
        """Return a new module, or a copy of the earlier model's."""

    def finish(self, module: nn.Module) -> nn.Module:
        """Return the module that predicts, given the trained one."""
        return module

    def split(self, data: Data, validation: Data | None, goal: Goal) -> Split:
        self._find_start(data, validation)
        settings, earlier = self.settings, self.earlier
        split = split_rows(
            data,
            validation,
            goal,
            calibration_rng=stream(self.seed, Use.HOLDOUT),
            fold_rng=stream(self.seed, Use.FOLDS),
            cross_fit=self._cross_fit(data),
            n_folds=self.n_members or self.cross_fit_folds,
            validation_fraction=(
                settings.validation_fraction if settings.early_stopping or goal.probability else 0.0
            ),
        )
        if earlier is not None:
            continuation.check_calibration_rows(earlier, data, split)
        return split

    def _cross_fit(self, data: Data) -> Any:
        """Return the ``cross_fit`` parameter, with "auto" made False where it would not suit."""
        choice = check_cross_fit(self.settings.params["cross_fit"])
        suits = self.is_cheap and self.settings.early_stopping
        if suits and self.earlier is not None:  # a warm start cross-fits if the earlier fit did
            whole = Split(data.active, data.active[:0], data, cross_fit=True)
            suits = self.earlier.split == continuation.split_digest(data, whole)
        return False if choice == "auto" and not suits else choice

    def _find_start(self, data: Data, validation: Data | None) -> None:
        """Set the fit's identity and seed, and the snapshot that it resumes from, if any."""
        settings, earlier, processes = self.settings, self.earlier, self.processes
        self.identity = continuation.identify(self.owner, settings, data, validation, processes)
        self.resumed: dict[str, Any] | None = None
        if earlier is not None:
            if earlier.blueprint != self.blueprint:
                raise continuation.cannot_continue("module or module_params")
            if settings.n_members not in (None, earlier.n_members):
                raise continuation.cannot_continue("n_members")
            self.resumed, seed = continuation.warm_snapshot(earlier, self.identity), earlier.seed
        else:
            if settings.checkpoint is not None:
                self.resumed = read_checkpoint(settings.checkpoint, self.identity, processes)
            seed = self.resumed["seed"] if self.resumed else draw_seed(settings.random_state)
        self.seed = processes.broadcast(seed)

    def fit(self, data: Data, split: Split, goal: Goal) -> TorchModel:
        self.task = task = self._encode(data, split, goal)
        # The built-in network and losses have their own generators, and leave the global one alone.
        seeding = torch_seeded(derive(self.seed, Use.WEIGHTS))
        with seeding if self.settings.runs_user_code else nullcontext(), naming_missing_operators():
            net, objective, snapshot = self._train(task)
            module = self.finish(net.module_)
        if snapshot is not None:
            snapshot["weights"] = continuation.weights_digest(module)
        self.model = self.model_type(
            owner=self.owner,
            schema=self.schema,
            module=module,
            n_outputs=goal.n_outputs,
            batch_size=net.batch_size,
            seed=self.seed,
            split=continuation.split_digest(data, split),
            blueprint=self.blueprint,
            history=net.rows_of_history(),
            objective=objective.name,
            objective_params=objective.params,
            net=net.without_data(),
            snapshot=snapshot,
            transform=self.settings.eval_transform,
            num_workers=self.settings.num_workers,
            positive=goal.positive,
        )
        self._out_of_fold = net.validation and self.processes.broadcast(
            net.validation.out_of_fold(net)
        )
        may_collapse = self.settings.objective not in ("auto", "cross_entropy")
        probed = self.score(data, probe_rows(task)).scores if may_collapse else None
        check_learning(task, objective, probed, self._out_of_fold, net.stopping.best_error)
        return self.model

    def _train(self, task: Task) -> tuple[Net, Objective, dict[str, Any] | None]:
        """Return the trained net, the objective of its weights, and a snapshot if one is kept."""
        stages = self._stages(task)
        header = {"identity": self.identity, "seed": self.seed, "n_stages": len(stages)}
        net = self._build_net(task, stages, header)
        state = loop.run(
            net,
            snapshot=self.resumed["state"] if self.resumed else None,
            history=self.earlier.history if self.earlier else None,
            keeps_snapshot=self.settings.warm_start,
        )
        self.processes.agree_on_weights(net.module_)
        objective = stages[self.processes.broadcast(net.stopping.kept_stage(net))]
        return net, objective, None if state is None else {**header, "state": state}

    def _encode(self, data: Data, split: Split, goal: Goal) -> Task:
        """Learn the columns, and return the task with its rows checked and encoded."""
        raw, transformed = as_rows(data.X), self.settings.is_transformed
        if self.earlier is None:
            self.schema = Schema.of(raw, self.learn_encoder(data, split.training))
        else:
            self.schema = self.earlier.schema
        self.encode = partial(self.schema.apply, owner=self.owner, transformed=transformed)
        encoded = self.encode(raw)
        if split.validation is not None:
            encoded_val = self.encode(as_rows(split.validation.X))
            if self.schema.encoder is not None:
                self.schema.encoder.check_same_scale(encoded, encoded_val)
            split = replace(split, validation=replace(split.validation, encoded=encoded_val))
        assert split.folds is not None
        return Task(replace(data, encoded=encoded), split, goal, split.folds, self.seed)

    def _stages(self, task: Task) -> list[Objective]:
        """Return the objectives to train with, in their order."""
        settings = self.settings
        stages = choose_stages(
            self.family, settings.objective, settings.objective_params, task, self.tuned_objectives
        )
        if not (task.validates and settings.early_stopping) or stages[-1].cosine:
            return stages[-1:]
        if self.resumed:  # max_epochs may have changed since
            return stages[: self.resumed["n_stages"]]
        is_short = settings.max_epochs and settings.max_epochs < self.min_epochs_for_two_stages
        # objective_params are for the second stage, so whoever sets them wants it.
        return stages[:1] if is_short and not settings.objective_params else stages

    def _hyperparameters(self, task: Task, rows: Rows) -> Hyperparameters:
        hyper = self.settings.override(self.hyper(task, rows))
        if hyper.batch_size < self.processes.size:
            raise ValueError(
                f"{self.processes.size} ranks cannot share {hyper.batch_size} rows. Raise "
                "batch_size."
            )
        default = self.cross_fit_folds if task.split.cross_fit else hyper.n_members
        return replace(hyper, n_members=self.n_members or default)

    def _build_net(self, task: Task, stages: list[Objective], header: dict[str, Any]) -> Net:
        settings, processes, rows = self.settings, self.processes, task.data.encoded
        assert rows is not None
        hyper = self._hyperparameters(task, rows)
        setup = self.build(task, rows, hyper, stages[-1])
        device, mixed = settings.device, settings.mixed_precision
        steps = Steps(task, hyper, stages, setup.scorer, setup.loader, processes, device, mixed)
        validation = None
        if task.validates:
            # The built-in network's training loader has each member's out-of-fold target encoding.
            loader = setup.loader
            if settings.module is not None or task.split.validation is not None:
                assert task.validation.encoded is not None
                loader = setup.loader_of(task.validation.encoded)
            validation = Validation(task, hyper, loader)
        last: list[BuiltinCallback] = []
        if settings.checkpoint is not None and processes.rank == 0:
            last.append(WriteCheckpoint(settings.checkpoint, header))
        return loop.build_net(
            setup.module,
            steps,
            validation,
            partial(_read, self.encode, setup.loader_of),
            optimizer=settings.optimizer or setup.optimizer,
            stops_early=task.validates and bool(settings.early_stopping),
            first=setup.callbacks,
            last=last,
            callbacks=settings.callbacks,
            verbose=bool(settings.verbose) and processes.rank == 0,
        )

    def out_of_fold(self) -> Scored | None:
        return self._out_of_fold

    def score(self, data: Data, rows: Indices) -> Scored:
        encoded = (self.task.data if data.X is self.task.data.X else self.task.validation).encoded
        assert encoded is not None
        scores = self.model.score_rows(encoded, rows, lambda scores: scores)
        return data.scored(rows, self.processes.broadcast(scores))


def _read(
    encode: Callable[[Rows], Rows], loader_of: Callable[[Rows], Loader], X: Matrix
) -> tuple[Loader, int]:
    """Return a loader of the raw rows that a callback wants scored, and their number."""
    rows = encode(as_rows(X))
    return loader_of(rows), len(rows)
