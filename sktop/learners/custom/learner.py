"""Training the user's own module, and scoring with it once it is fitted."""

import copy
import math
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from sktop.data.columns import TableEncoder
from sktop.data.dataset import Data
from sktop.data.rows import Rows, as_rows, check_not_empty, warn_if_float32_merges
from sktop.learners.custom.loading import HALF_PRECISION, MemberScores, ModuleLoader
from sktop.learners.schema import Schema, learn_encoder
from sktop.learners.settings import check_arguments
from sktop.learners.torch_learner import TorchLearner, TrainingSetup
from sktop.learners.torch_model import SAVED_FIELDS, TorchModel
from sktop.modules.ensemble import (
    Inputs,
    as_scores,
    call,
    copy_module,
    input_dtype,
    joined,
    members_of,
)
from sktop.modules.mixture import Mixture
from sktop.training.objectives import Objective
from sktop.training.randomness import Use, derive, seeded, stream
from sktop.training.task import Hyperparameters, Loader, Task, chunks
from sktop.typing import Indices, Matrix


class CustomModel(TorchModel):
    """The user's fitted module. It scores on the device that it was trained on."""

    @property
    def n_members(self) -> int:
        return len(members_of(self.module))

    def batches(self, rows: Rows, indices: Indices) -> Iterator[Tensor]:
        workers = self.num_workers if len(indices) > self.batch_size else 0
        loader = ModuleLoader(rows, self.module, self.transform, workers)
        for job, ahead in loader.prefetch(chunks(indices[None], self.batch_size)):
            (inputs,), n_rows = loader.load(job, ahead)
            output = call(self.module, inputs)
            yield as_scores(output, n_rows, self.n_outputs, self.positive).cpu().double()

    def example(self, X: Matrix) -> Inputs | None:
        encoder = self.schema.encoder
        takes_integers = not input_dtype(self.module, integers=True).is_floating_point
        if encoder is not None and (encoder.names or not takes_integers):
            return None
        if X is None:
            raise ValueError(
                "Your module takes no plain table of numbers, so the export needs an example of "
                "its input. Pass some rows as in fit: to_onnx(path, X)."
            )
        rows = self.read(X)
        two_rows = np.arange(2)[None] % len(rows)  # torch takes a size of 1 to be fixed
        return ModuleLoader(rows, self.module, self.transform).reader[two_rows, 0][0]

    def state(self) -> dict[str, Any]:
        return {**super().state(), "members": members_of(self.module)}

    @classmethod
    def from_state(cls, owner: str, state: dict[str, Any]) -> Self:
        schema, module = Schema.from_state(state), joined(state["members"]).eval()
        fields = {key: state[key] for key in (*SAVED_FIELDS, "positive")}
        return cls(owner, schema, module, **fields)


_PATIENCE_EPOCHS = 10
_PROBE_ROWS = 8


class CustomLearner(TorchLearner):
    """Builds or copies the user's module for each member."""

    model_type = CustomModel
    min_epochs_for_two_stages = 6
    # With more cross-entropy in the loss, a large module goes on memorising noisy labels.
    tuned_objectives: ClassVar = {"smooth": {"cross_entropy": 0.1}}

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

    def hyper(self, task: Task, rows: Rows) -> Hyperparameters:
        n_training = len(task.folds.split(0)[0])
        batch_size = min(self.settings.batch_size or 128, n_training)
        steps = math.ceil(n_training / batch_size)
        stops = self.settings.early_stopping and task.validates
        return Hyperparameters(
            n_members=1,
            batch_size=batch_size,
            steps=steps,
            max_epochs=max(math.ceil(10_000 / steps), 200) if stops else 20,
            check_every=steps,
            patience=max(_PATIENCE_EPOCHS * steps, 100),
            optimizer={"lr": 1e-3},
            validation_batch=batch_size,
        )

    def build(
        self, task: Task, rows: Rows, hyper: Hyperparameters, objective: Objective
    ) -> TrainingSetup:
        settings = self.settings
        if self.earlier is None:
            module = joined([self._member(task, rows, m) for m in range(hyper.n_members)])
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
        self._check_batches = partial(_check_batch_independence, scorer, probe, task, hyper)
        self._check_batches(tolerance=0.02)
        loader_of = partial(ModuleLoader, module=module, num_workers=settings.num_workers)
        return TrainingSetup(
            module,
            Mixture([scorer]).to(settings.device),
            loader_of(rows, transform=settings.train_transform, reseed=True),
            partial(loader_of, transform=settings.eval_transform),
        )

    def finish(self, module: nn.Module) -> nn.Module:
        # A last layer that starts at zero hides the fault until now. The tolerance is wider, so
        # that a borderline module does not lose its training.
        self._check_batches(tolerance=0.2)
        return module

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
        return copy_module(built)


@torch.no_grad()
def _check_batch_independence(
    scorer: MemberScores, loader: Loader, task: Task, hyper: Hyperparameters, *, tolerance: float
) -> None:
    """Score some rows in two batches, and raise if they differ by `tolerance` of their spread."""
    size = min(_PROBE_ROWS, hyper.batch_size)
    skipped = size // 2
    rows = stream(task.seed, Use.SAMPLE).choice(task.split.training, size + skipped)
    scorer.eval()
    first, second = (
        scorer(loader.load((np.tile(batch, (hyper.n_members, 1)), 0), None)).cpu().double()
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
