"""What learning the built-in network and learning the user's module share."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import nn

from sktop.data.dataset import Data, Scored
from sktop.data.fingerprint import fingerprint
from sktop.data.rows import Indices, Rows, as_rows
from sktop.data.splits import Split
from sktop.goals.base import Goal
from sktop.learners import continuation
from sktop.learners.base import Learner
from sktop.learners.folding import Folding
from sktop.learners.settings import Settings
from sktop.learners.torch_model import Schema, TorchModel
from sktop.training import loop
from sktop.training.callbacks.base import BuiltinCallback
from sktop.training.callbacks.checkpoint import Resumable
from sktop.training.callbacks.validation import Validation
from sktop.training.collapse import check_learning, probe_rows
from sktop.training.distributed import Processes
from sktop.training.net import Net
from sktop.training.objectives import Objective, choose_stages
from sktop.training.randomness import draw_seed
from sktop.training.steps import Steps
from sktop.training.task import Hyperparameters, Loader, Task


@dataclass(frozen=True)
class TrainingSetup:
    """A module to train, with the means to loader it.

    Attributes
    ----------
    scorer : Module
        Maps what a loader loads to scores of shape (members, rows, outputs), by `module`.
    loader : Loader
        Loads the training rows.
    loader_of : callable
        Gives a loader of other checked rows, to score them. It must suit pickle.
    callbacks : list
        These run before all others.
    optimizer : callable
        The optimizer, unless the user names one. It takes AdamW's arguments.
    """

    module: nn.Module
    scorer: nn.Module
    loader: Loader
    loader_of: Callable[[Rows], Loader]
    callbacks: list[BuiltinCallback] = field(default_factory=list)
    optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.AdamW


class TorchLearner(Learner):
    """Trains a module through skorch. `earlier` is the model that a warm start continues."""

    model_type: ClassVar[type[TorchModel]]
    is_cheap: ClassVar[bool] = False  # whether it may cross-fit without being told to
    # By objective, the settings that "auto" takes for this learner in place of the goal's.
    tuned_objectives: ClassVar[dict[str, dict[str, Any]]] = {}

    def __init__(self, owner: str, family: str, settings: Settings, earlier: Any) -> None:
        self.owner, self.family, self.settings = owner, family, settings
        self.earlier: TorchModel | None = earlier
        self.processes = Processes(settings.distributed, settings.device)
        self.blueprint = fingerprint(settings.module, settings.module_params)

    @staticmethod
    @abstractmethod
    def read(X: Any) -> Rows:
        """Wrap X, and check what can be checked before anything is known of it."""

    @abstractmethod
    def context(self) -> AbstractContextManager[Any]:
        """Return the context in which the whole fit runs."""

    @abstractmethod
    def learn_schema(self, rows: Rows, training: Indices) -> Schema: ...

    @abstractmethod
    def hyper(self, task: Task, rows: Rows) -> Hyperparameters:
        """Fill in the defaults."""

    @abstractmethod
    def build(
        self, task: Task, rows: Rows, hyper: Hyperparameters, objective: Objective
    ) -> TrainingSetup:
        """Return a new module, or one that goes on from the earlier model."""

    def finish(self, module: nn.Module) -> nn.Module:
        """Return the module that predicts, given the trained one."""
        return module

    def split(self, data: Data, validation: Data | None, goal: Goal) -> Split:
        settings, earlier = self.settings, self.earlier
        if earlier is not None and earlier.blueprint != self.blueprint:
            raise continuation.cannot_continue("module or module_params")
        self.identity = continuation.identify(
            self.owner, settings, data, validation, self.processes
        )
        self.resumable = self.saved = None
        if settings.checkpoint is not None:
            self.resumable = Resumable(settings.checkpoint, self.identity, self.processes)
            self.saved = self.resumable.read()
        seed = earlier.seed if earlier else self.saved["seed"] if self.saved else None
        self.seed = self.processes.broadcast(
            draw_seed(settings.random_state) if seed is None else seed
        )
        self.folding = Folding(data, goal, settings, earlier, self.seed)
        split = self.folding.split(validation, is_cheap=self.is_cheap)
        self.digest = continuation.split_digest(data, split)
        if (
            earlier
            and self.digest != earlier.split
            and split.source is data
            and (len(split.calibration) or split.cross_fit)
        ):
            continuation.flag_unsafe_holdout(settings)
        return split

    def fit(self, data: Data, split: Split, goal: Goal) -> TorchModel:
        settings, earlier = self.settings, self.earlier
        raw = as_rows(data.X)
        self.schema = earlier.schema if earlier else self.learn_schema(raw, split.training)
        check = partial(self.schema.apply, owner=self.owner, transformed=settings.is_transformed)
        self.rows = {id(data.X): check(raw)}
        if (given := split.validation) is not None:
            self.rows[id(given.X)] = check(as_rows(given.X), is_validation=True)
        task = Task(data, split, goal, self.folding.folds(split), self.seed)
        net = self._build_net(task, check)

        is_exact = earlier and earlier.resume and earlier.resume[0] == self.identity
        snapshot = earlier.resume[1] if earlier and earlier.resume and is_exact else None
        snapshot = loop.run(
            net,
            snapshot=self.saved["state"] if self.saved else snapshot,
            history=earlier.history if earlier else None,
            keeps_snapshot=settings.warm_start,
        )
        objective = net.steps.objectives[net.stopping.kept_stage(net)]
        self.model = self.model_type(
            owner=self.owner,
            schema=self.schema,
            module=self.finish(net.module_),
            n_outputs=goal.n_outputs,
            batch_size=net.batch_size,
            seed=self.seed,
            split=self.digest,
            blueprint=self.blueprint,
            history=net.rows_of_history(),
            objective=objective.name,
            objective_params=objective.params,
            net=net.without_data(),
            resume=None if snapshot is None else (self.identity, snapshot),
            transform=settings.eval_transform,
            num_workers=settings.num_workers,
            positive=goal.positive,
        )
        may_collapse = settings.objective not in ("auto", "cross_entropy")
        probed = self.score(data, probe_rows(task)).scores if may_collapse else None
        self._out_of_fold = net.validation and self.processes.broadcast(
            net.validation.out_of_fold(net)
        )
        check_learning(task, objective, probed, self._out_of_fold)
        return self.model

    def _build_net(self, task: Task, check: Callable[[Rows], Rows]) -> Net:
        settings, processes, rows = self.settings, self.processes, self.rows[id(task.data.X)]
        stages = choose_stages(
            self.family, settings.objective, settings.objective_params, task, self.tuned_objectives
        )
        stops_early = task.validates and bool(settings.early_stopping)
        if not stops_early or stages[-1].cosine:
            stages = stages[-1:]
        hyper = settings.over(self.hyper(task, rows))
        if task.split.cross_fit:
            hyper = replace(hyper, n_members=self.folding.n_folds)
        if self.earlier is not None:
            if settings.n_members not in (None, self.earlier.n_members):
                raise continuation.cannot_continue("n_members")
            hyper = replace(hyper, n_members=self.earlier.n_members)
        if hyper.batch_size < processes.size:
            raise ValueError(
                f"{processes.size} ranks cannot share {hyper.batch_size} rows. Raise batch_size."
            )
        setup = self.build(task, rows, hyper, stages[-1])
        device, mixed = settings.device, settings.mixed_precision
        steps = Steps(task, hyper, stages, setup.scorer, setup.loader, processes, device, mixed)
        validation = None
        if task.validates:
            own = self.rows[id(task.validation.X)]
            is_same = own is rows and settings.train_transform is settings.eval_transform
            validation = Validation(task, hyper, setup.loader if is_same else setup.loader_of(own))
        return loop.build_net(
            setup.module,
            steps,
            validation,
            partial(_read, check, setup.loader_of),
            optimizer=settings.optimizer or setup.optimizer,
            stops_early=stops_early,
            first=setup.callbacks,
            last=[self.resumable] if self.resumable else [],
            callbacks=settings.callbacks,
            verbose=bool(settings.verbose) and processes.rank == 0,
        )

    def out_of_fold(self) -> Scored | None:
        return self._out_of_fold

    def score(self, data: Data, rows: Indices) -> Scored:
        scores = self.model.score_rows(self.rows[id(data.X)], rows, lambda scores: scores)
        return data.scored(rows, self.processes.broadcast(scores))


def _read(
    check: Callable[[Rows], Rows], loader_of: Callable[[Rows], Loader], X: Any
) -> tuple[Loader, int]:
    rows = check(as_rows(X))
    return loader_of(rows), len(rows)
