"""Training the user's own module."""

import copy
import math
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from sktop.data import TableEncoder
from sktop.data.dataset import Data
from sktop.data.rows import Rows, as_rows, check_not_empty, warn_if_float32_merges
from sktop.learners.custom.loading import HALF_PRECISION, MemberScores, ModuleLoader
from sktop.learners.custom.model import CustomModel
from sktop.learners.schema import learn_encoder
from sktop.learners.settings import check_arguments
from sktop.learners.torch_learner import TorchLearner
from sktop.modules.ensemble import Mixture, joined
from sktop.modules.user_module import copy_module, input_dtype
from sktop.training.net import Net
from sktop.training.objectives import Objective
from sktop.training.plan import Plan
from sktop.training.randomness import Use, derive, seeded, stream
from sktop.training.task import Loader, Task
from sktop.training.trainer import Trainer
from sktop.typing import Indices, Matrix

_PATIENCE_EPOCHS = 10
_PROBE_ROWS = 8


class CustomLearner(TorchLearner[Plan]):
    """Builds or copies the user's module for each member."""

    model_type = CustomModel
    min_epochs_for_two_stages = 4
    tuned_objectives: ClassVar = {
        # Balanced batches in the warm-up let a module memorise the positives.
        "cross_entropy": {"positive_share": None},
        # With more cross-entropy in the loss, a large module goes on memorising noisy labels.
        "smooth": {"cross_entropy": 0.1},
    }

    @staticmethod
    def read(X: Matrix) -> Rows:
        rows = as_rows(X)
        check_not_empty(rows.shape)
        return rows

    def learn_encoder(self, data: Data, training: Indices) -> TableEncoder | None:
        rows = as_rows(data.X)
        settings, n_dims = self.settings, len(rows.shape)
        augments_only = settings.train_transform is not None and not settings.is_transformed
        if augments_only and (rows.is_frame or rows.data.dtype.kind != "f"):
            raise ValueError(
                "train_transform is set but eval_transform is not, so validation and prediction "
                "would get X's raw values. Pass an eval_transform too, without the augmentation."
            )
        if settings.is_transformed or n_dims > 2 or (n_dims == 1 and rows.data.dtype.kind in "iu"):
            return None
        return learn_encoder(data, training, numbers_only=True)

    def make_plan(self, task: Task, stages: list[Objective]) -> Plan:
        settings, n_training = self.settings, len(task.folds.split(0)[0])
        batch_size = min(settings.batch_size or 128, n_training)
        steps = math.ceil(n_training / batch_size)
        max_epochs = max(math.ceil(10_000 / steps), 200) if settings.stops_early(task) else 20
        return Plan(
            **settings.common_fields(task),
            stages=stages,
            n_members=settings.n_members or (self.cross_fit_folds if task.split.cross_fit else 1),
            batch_size=batch_size,
            steps_per_epoch=steps,
            max_epochs=settings.max_epochs or max_epochs,
            check_every=steps,
            validation_batch=batch_size,
            patience=settings.patience(steps, default=max(_PATIENCE_EPOCHS * steps, 100)),
            optimizer=settings.optimizer or torch.optim.AdamW,
            optimizer_params=settings.optimizer_arguments({"lr": 1e-3}),
            n_threads=torch.get_num_threads(),
        )

    def build(self, plan: Plan) -> Net:
        settings, task, rows = self.settings, plan.task, plan.task.rows
        if self.earlier is None:
            module = joined([self._member(task, m) for m in range(plan.n_members)])
        else:
            module = copy_module(self.earlier.module)
        if any(parameter.dtype in HALF_PRECISION for parameter in module.parameters()):
            module.float()  # in half precision, most of the optimizer's updates round to zero
        if self.schema.encoder and input_dtype(module, integers=True) == torch.float32:
            warn_if_float32_merges(rows, self.schema.names)
        module.to(settings.device)
        scorer = MemberScores(module, task.goal.n_outputs, task.goal.positive)
        # This first call also gives a lazy module its weights.
        probe = ModuleLoader(rows, module, settings.eval_transform)
        self._check_batches = partial(_check_batch_independence, scorer, probe, plan)
        self._check_batches(tolerance=0.02)
        loader_of = partial(ModuleLoader, module=module, num_workers=settings.num_workers)
        loader = loader_of(rows, transform=settings.train_transform, reseed=True)
        loader_of = partial(loader_of, transform=settings.eval_transform)
        trainer = Trainer(plan, Mixture([scorer]), loader, loader_of(task.encoded_validation))
        return Net.around(trainer, module, plan.optimizer, self.reader(loader_of))

    def finish(self, module: nn.Module) -> nn.Module:
        # A last layer that starts at zero hides the fault until now. The tolerance is wider, so
        # that a borderline module does not lose its training.
        self._check_batches(tolerance=0.2)
        return module

    def _member(self, task: Task, member: int) -> nn.Module:
        built, params = self.settings.module, self.settings.module_params
        if built is not None and not isinstance(built, nn.Module):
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
        return copy_module(built)


@torch.no_grad()
def _check_batch_independence(
    scorer: MemberScores, loader: Loader, plan: Plan, *, tolerance: float
) -> None:
    """Score some rows in two batches, and raise if they differ by `tolerance` of their spread."""
    task, size = plan.task, min(_PROBE_ROWS, plan.batch_size)
    skipped = size // 2
    rows = stream(task.seed, Use.SAMPLE).choice(task.split.training, size + skipped)
    scorer.eval()
    first, second = (
        scorer(loader.load((np.tile(batch, (plan.n_members, 1)), 0), None)).cpu().double()
        for batch in (rows[:size], rows[skipped:][::-1])
    )
    change = (first[:, skipped:] - second.flip(1)[:, : size - skipped]).abs().max()
    spread = torch.cat([first, second], dim=1).std(dim=1).max()
    if change > tolerance * spread + 1e-4 * first.abs().max() + 1e-6:
        raise ValueError(
            f"In eval mode, the module gave the same row scores {change:.2g} apart in two batches, "
            "so no threshold would hold. Look for BatchNorm with track_running_stats=False, a "
            "recurrent or attention layer without batch_first=True, F.dropout without "
            "training=self.training, padding that is not masked, or a random eval_transform."
        )
