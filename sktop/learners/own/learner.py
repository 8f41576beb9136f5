"""Learning the user's module, without touching the user's object."""

import copy
import math
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, ClassVar

import torch
from torch import nn

from sktop.data.columns import TableEncoder
from sktop.data.numbers import check_not_empty, warn_if_float32_merges
from sktop.data.rows import Indices, Rows, as_rows
from sktop.learners.own.feed import MemberScores, ModuleFeed
from sktop.learners.own.model import OwnModel
from sktop.learners.schema import Schema
from sktop.learners.settings import check_arguments
from sktop.learners.torch_learner import TorchLearner, Trainee
from sktop.modules.ensemble import input_dtype, joined
from sktop.training.objectives import Objective
from sktop.training.randomness import Use, derive, seeded
from sktop.training.recipe import Recipe
from sktop.training.task import Task

_PATIENCE_EPOCHS = 10


class OwnLearner(TorchLearner):
    """Builds or copies the user's module for each member."""

    model_type = OwnModel
    # A module that can memorise its labels does so as long as cross-entropy leads the loss.
    tuned_objectives: ClassVar = {"smooth": {"cross_entropy": 0.1}}

    @staticmethod
    def read(X: Any) -> Rows:
        rows = as_rows(X)
        check_not_empty(rows.shape)
        return rows

    def context(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def learn_schema(self, rows: Rows, training: Indices) -> Schema:
        settings, n_dims = self.settings, len(rows.shape)
        augments_only = settings.train_transform is not None and not settings.is_transformed
        if augments_only and (rows.is_frame or rows.data.dtype.kind != "f"):
            raise ValueError(
                "train_transform is set but eval_transform is not, so validation and prediction "
                "would get X's raw values. Pass an eval_transform too, without the augmentation."
            )
        if settings.is_transformed or n_dims > 2 or (n_dims == 1 and rows.data.dtype.kind in "iu"):
            return Schema.of(rows, None)
        return Schema.of(rows, TableEncoder._learn(rows, training, numbers_only=True))

    def recipe(self, task: Task, rows: Rows) -> Recipe:
        n_training = len(task.folds.split(0)[0])
        batch_size = min(self.settings.batch_size or 128, n_training)
        steps = math.ceil(n_training / batch_size)
        stops = self.settings.early_stopping and task.validates
        return Recipe(
            n_members=1,
            batch_size=batch_size,
            steps=steps,
            max_epochs=max(math.ceil(10_000 / steps), 200) if stops else 20,
            check_every=steps,
            patience=max(_PATIENCE_EPOCHS * steps, 100),
            optimizer={"lr": 1e-3},
            validation_batch=batch_size,
            draws_globally=True,
        )

    def build(self, task: Task, rows: Rows, recipe: Recipe, objective: Objective) -> Trainee:
        settings = self.settings
        if self.earlier is None:
            module = joined([self._member(task, rows, m) for m in range(recipe.n_members)])
        else:
            module = copy.deepcopy(self.earlier.module)
        if self.schema.encoder and input_dtype(module, integers=True) == torch.float32:
            warn_if_float32_merges(rows, self.schema.names)
        module.to(settings.device)
        feed_of = partial(ModuleFeed, module=module, num_workers=settings.num_workers, reseed=True)
        return Trainee(
            module,
            MemberScores(module, task.goal.n_outputs, task.goal.positive),
            feed_of(rows, transform=settings.train_transform),
            partial(feed_of, transform=settings.eval_transform),
        )

    def _member(self, task: Task, rows: Rows, member: int) -> nn.Module:
        built, params = self.settings.module, self.settings.module_params
        if not isinstance(built, nn.Module):
            named = check_arguments("module_params", params, built)
            sizes = {"n_outputs": task.goal.n_outputs, "n_features": self.schema.n_features}
            arguments = {key: size for key, size in sizes.items() if size and key in named}
            with seeded(derive(task.seed, Use.WEIGHTS, member)):
                built = built(**arguments | copy.deepcopy(params))
        if not isinstance(built, nn.Module):
            raise TypeError(
                f"module must give a torch.nn.Module when called, but gave {type(built).__name__}."
            )
        # A factory may hand out parts that it shares, such as one pretrained backbone.
        return copy.deepcopy(built)
