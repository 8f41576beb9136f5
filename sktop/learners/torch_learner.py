"""The steps of a neural fit, which the built-in network and the user's module share."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import ClassVar, Generic, TypeVar

from torch import nn

from sktop.data import TableEncoder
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
from sktop.training import loop
from sktop.training.checkpoint import read_checkpoint, write_checkpoint
from sktop.training.collapse import check_learning, probe_rows
from sktop.training.devices import naming_missing_operators
from sktop.training.net import Net, Read
from sktop.training.objectives import Objective, choose_stages
from sktop.training.plan import Plan
from sktop.training.randomness import Use, derive, draw_seed, stream, torch_seeded
from sktop.training.snapshots import plain_history, take_snapshot
from sktop.training.task import Loader, Task
from sktop.typing import Indices, Matrix, Params, State

AnyPlan = TypeVar("AnyPlan", bound=Plan)


class TorchLearner(Learner, Generic[AnyPlan]):
    """Trains a module through skorch. `earlier` is the model that a warm start continues."""

    model_type: ClassVar[type[TorchModel]]
    may_cross_fit: ClassVar[bool] = False  # without being told to
    cross_fit_folds: ClassVar[int] = CROSS_FIT_FOLDS
    # With fewer epochs, "auto" is cross-entropy alone: neither stage would get far in half of them.
    min_epochs_for_two_stages: ClassVar[int] = 0
    # For each objective, the settings that "auto" uses with this learner in place of the goal's.
    tuned_objectives: ClassVar[dict[str, Params]] = {}

    def __init__(
        self, owner: str, family: str, settings: Settings, earlier: TorchModel | None
    ) -> None:
        self.owner, self.family, self.earlier = owner, family, earlier
        self.module_digest = saved_fingerprint(settings.module, settings.module_params)
        if earlier is not None:
            if earlier.module_digest != self.module_digest:
                raise continuation.cannot_continue("module or module_params")
            if settings.n_members not in (None, earlier.n_members):
                raise continuation.cannot_continue("n_members")
            settings = replace(settings, n_members=earlier.n_members)
        self.settings, self.processes = settings, settings.processes

    @staticmethod
    @abstractmethod
    def read(X: Matrix) -> Rows:
        """Wrap X, and check its shape."""

    def context(self) -> AbstractContextManager[None]:
        """Return the context in which the whole fit runs."""
        return nullcontext()

    def learn_encoder(self, data: Data, training: Indices) -> TableEncoder | None:
        """Learn a table's columns from its training rows. Return None if X is not to be encoded."""
        return learn_encoder(data, training)

    @abstractmethod
    def make_plan(self, task: Task, stages: list[Objective]) -> AnyPlan:
        """Fill in what the settings leave open, to suit the data."""

    @abstractmethod
    def build(self, plan: AnyPlan) -> Net:
        """Return the net that trains a new module, or a copy of the earlier model's."""

    def reader(self, loader_of: Callable[[Rows], Loader]) -> Read:
        """Return what loads the raw rows that a callback wants scored."""
        return partial(_read, self.encode, loader_of)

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
            n_folds=settings.n_members or self.cross_fit_folds,
            validation_fraction=(
                settings.validation_fraction if settings.early_stopping or goal.probability else 0.0
            ),
        )
        if earlier is not None:
            continuation.check_calibration_rows(earlier, data, split)
        return split

    def _cross_fit(self, data: Data) -> bool | str:
        """Return the ``cross_fit`` parameter, with "auto" made False where it would not suit."""
        choice = check_cross_fit(self.settings.params["cross_fit"])
        suits = self.may_cross_fit and self.settings.early_stopping
        if suits and self.earlier is not None:  # a warm start cross-fits if the earlier fit did
            if_cross_fitted = Split(data.active, data.active[:0], data, cross_fit=True)
            suits = self.earlier.split == continuation.split_digest(data, if_cross_fitted)
        return False if choice == "auto" and not suits else choice

    def _find_start(self, data: Data, validation: Data | None) -> None:
        """Set the fit's identity and seed, and the snapshot that it resumes from, if any."""
        settings, earlier, processes = self.settings, self.earlier, self.processes
        self.identity = continuation.identify(self.owner, settings, data, validation)
        self.resumed: State | None = None
        if earlier is not None:
            self.resumed, seed = continuation.warm_snapshot(earlier, self.identity), earlier.seed
        else:
            if settings.checkpoint is not None:
                self.resumed = read_checkpoint(settings.checkpoint, self.identity, processes)
            seed = self.resumed["seed"] if self.resumed else draw_seed(settings.random_state)
        self.seed = processes.broadcast(seed)

    def fit(self, data: Data, split: Split, goal: Goal) -> TorchModel:
        self.task = task = self._encode(data, split, goal)
        plan = self.make_plan(task, self._stages(task))
        # The built-in network and losses have their own generators, and leave the global one alone.
        seeding = torch_seeded(derive(self.seed, Use.WEIGHTS))
        with seeding if plan.runs_user_code else nullcontext(), naming_missing_operators():
            net = self.build(plan)
            state = loop.train(
                net,
                snapshot=self.resumed["state"] if self.resumed else None,
                earlier_history=self.earlier.history if self.earlier else None,
                after_epoch=self._write_checkpoint,
                keeps_snapshot=self.settings.warm_start,
            )
            module = self.finish(net.module_)
        objective, snapshot = loop.kept_objective(net), None
        if state is not None:
            snapshot = {
                **self._labelled(state, plan),
                "weights": continuation.weights_digest(module),
            }
        self._out_of_fold = None
        if validation := net.trainer.validation:
            self._out_of_fold = rows = self.processes.broadcast(validation.out_of_fold())
            # `net_` must decide by the kept weights' scores, which may not be the last epoch's.
            net.rule = goal.validation.rule_of(rows)
        self.model = self.model_type(
            owner=self.owner,
            schema=self.schema,
            module=module,
            n_outputs=goal.n_outputs,
            batch_size=plan.batch_size,
            seed=self.seed,
            split=continuation.split_digest(data, split),
            module_digest=self.module_digest,
            history=plain_history(net),
            objective=objective.name,
            objective_params=objective.params,
            net=net.without_data(),
            snapshot=snapshot,
            transform=self.settings.eval_transform,
            num_workers=self.settings.num_workers,
            positive=goal.positive,
        )
        may_collapse = self.settings.objective not in ("auto", "cross_entropy")
        probed = self.score(data, probe_rows(task)).scores if may_collapse else None
        check_learning(task, objective, probed, self._out_of_fold, net.trainer.best_error)
        return self.model

    def _labelled(self, state: State, plan: Plan) -> State:
        """Return a snapshot with what a later fit needs to know before it builds its net."""
        n_stages = len(plan.stages)
        return {"identity": self.identity, "seed": self.seed, "n_stages": n_stages, "state": state}

    def _write_checkpoint(self, net: Net) -> None:
        if self.settings.checkpoint is not None and self.processes.rank == 0:
            snapshot = self._labelled(take_snapshot(net), net.trainer.plan)
            write_checkpoint(self.settings.checkpoint, snapshot)

    def _encode(self, data: Data, split: Split, goal: Goal) -> Task:
        """Learn the columns, and return the task with its rows checked and encoded."""
        raw, transformed = as_rows(data.X), self.settings.is_transformed
        if self.earlier is None:
            self.schema = Schema.of(raw, self.learn_encoder(data, split.training))
        else:
            self.schema = self.earlier.schema
        self.encode = partial(self.schema.apply, owner=self.owner, transformed=transformed)
        read = partial(self.schema.read, owner=self.owner, transformed=transformed)
        encoded = read(data)
        if split.validation is not None:
            encoded_val = read(split.validation)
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
        if not settings.stops_early(task) or stages[-1].cosine:
            return stages[-1:]
        if self.resumed:  # max_epochs may have changed since
            return stages[: self.resumed["n_stages"]]
        is_short = settings.max_epochs and settings.max_epochs < self.min_epochs_for_two_stages
        # objective_params are for the second stage, so whoever sets them wants it.
        return stages[:1] if is_short and not settings.objective_params else stages

    def out_of_fold(self) -> Scored | None:
        return self._out_of_fold

    def score(self, data: Data, rows: Indices) -> Scored:
        encoded = self.task.rows if data.X is self.task.data.X else self.task.encoded_validation
        scores = self.model.score_rows(encoded, rows, lambda scores: scores)
        return data.scored(rows, self.processes.broadcast(scores))


def _read(
    encode: Callable[[Rows], Rows], loader_of: Callable[[Rows], Loader], X: Matrix
) -> tuple[Loader, int]:
    """Return a loader of the raw rows that a callback wants scored, and their number."""
    rows = encode(as_rows(X))
    return loader_of(rows), len(rows)
