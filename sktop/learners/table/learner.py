"""Fitting the built-in network: its features first, and then each kind of MLP over them."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from torch import nn

from sktop.data.dataset import Data
from sktop.data.rows import Rows, as_rows, check_table
from sktop.data.splits import Split
from sktop.goals.base import Goal
from sktop.learners.continuation import cannot_continue
from sktop.learners.table.defaults import CROSS_FIT_FOLDS, TUNED_OBJECTIVES, TablePlan, make_plan
from sktop.learners.table.learn_features import (
    TrainingTable,
    build_layer,
    learn_cycles,
    learn_features,
)
from sktop.learners.table.loader import TableLoader
from sktop.learners.table.model import TableModel
from sktop.learners.table.network import MeanScore, TableNetwork
from sktop.learners.table.trainable import TrainableMixture, TrainableNetwork, initialize
from sktop.learners.torch_learner import TorchLearner
from sktop.training.devices import one_thread
from sktop.training.muon import Muon
from sktop.training.net import Net
from sktop.training.objectives import Objective
from sktop.training.randomness import Use, stream
from sktop.training.task import Task
from sktop.training.trainer import Trainer
from sktop.typing import Matrix

# Training takes about 30 bytes for each weight.
_MAX_WEIGHTS = 500_000_000
# A number's many bins would drown its one smooth value, so their gate starts nearly shut.
_BINS_BESIDE_SMOOTH = 0.1
# Log odds beyond this count ever less in a mean. Those of several classes have no fixed zero.
_ASINH_SCALE = 2.0
# A column counts as used if it contributes this share of what the average column does.
_USED_SHARE = 0.1


class TableLearner(TorchLearner[TablePlan]):
    """Learns features from the training rows, and then a network over them."""

    model_type = TableModel
    is_cheap = True
    cross_fit_folds = CROSS_FIT_FOLDS
    tuned_objectives = TUNED_OBJECTIVES
    earlier: TableModel | None

    @staticmethod
    def read(X: Matrix) -> Rows:
        rows = as_rows(X)
        check_table(rows)
        return rows

    def context(self) -> AbstractContextManager[None]:
        return one_thread()

    def fit(self, data: Data, split: Split, goal: Goal) -> TableModel:
        model, rows = super().fit(data, split, goal), self.task.rows
        assert isinstance(model, TableModel)
        explainer = model.explainer(goal.flagged)
        summary = explainer.summarize(rows, split.training, data.codes)
        is_used = summary.sizes * len(summary.sizes) > _USED_SHARE * summary.sizes.sum()
        if self.earlier is None:
            explainer.encoder.watch_only(explainer.columns[is_used])
        return replace(model, summary=summary)

    def make_plan(self, task: Task, stages: list[Objective]) -> TablePlan:
        assert self.schema.encoder is not None
        return make_plan(self.settings, task, stages, len(self.schema.encoder.holding("nothing")))

    def build(self, plan: TablePlan) -> Net:
        task, cosine = plan.task, plan.stages[-1].cosine
        if cosine and not all(plan.networks[name].hidden_sizes for name in plan.kinds):
            raise ValueError(
                "An objective on cosines needs a hidden layer. Add one to hidden_sizes."
            )
        _check_size(plan, n_inputs=1)  # at once, before features are learnt
        table, arrays = self._features(plan)
        self.features, tables = build_layer(arrays, table)
        if self.earlier is None:
            networks = self._new_networks(plan)
            shares = [1 / len(networks)] * len(networks)
        else:
            networks, shares = self.earlier.module.networks, self.earlier.module.shares
            if networks[0].cosine != cosine:
                raise cannot_continue("whether the objective works on cosines")

        trainable, matrices = [], {}
        for plain in networks:
            config = plan.networks[plain.kind]
            allowed = table.screening.significant if config.screened else table.screening.kept
            allowed = allowed[:, self.features.sources()[:, 0]]
            trainable.append(TrainableNetwork(plain, config, self.features.groups(), allowed))
            if self.earlier is None and config.bins and config.smooth:
                trainable[-1].set_gates(self.features.n_binned, _BINS_BESIDE_SMOOTH)
            hidden = [x for x in list(trainable[-1].weights)[:-1] if config.muon and x.numel()]
            matrices.update(dict.fromkeys(hidden, (config.muon, config.decay)))
        mixture = TrainableMixture(
            trainable, shares, _ASINH_SCALE if task.goal.n_outputs == 1 else 0.0
        )
        optimizer = partial(Muon, matrices=matrices) if plan.optimizer is Muon else plan.optimizer

        loader_of = partial(TableLoader, encoding=self.features, device=plan.device)
        # The training loader has each member's out-of-fold target encoding, for its own fold too.
        loader = validation_loader = loader_of(task.rows, tables=tables)
        if task.split.validation is not None:
            validation_loader = loader_of(task.encoded_validation)
        trainer = Trainer(plan, mixture, loader, validation_loader)
        return Net.around(trainer, mixture, optimizer, self.reader(loader_of))

    def _features(self, plan: TablePlan) -> tuple[TrainingTable, dict[str, Any]]:
        """Return the training table and its features' arrays, which a warm start keeps."""
        task, rows, n_members = plan.task, plan.task.rows, plan.n_members
        encoder = self.schema.encoder
        assert encoder is not None
        if self.earlier is not None:
            arrays = self.earlier.module.encoding.arrays()
            cycles = {name: x for name, x in arrays.items() if name.startswith("cycle")}
            return TrainingTable(rows, encoder, task, n_members, cycles), arrays
        cycles = learn_cycles(rows, encoder.dates, task.split.training)
        table = TrainingTable(rows, encoder, task, n_members, cycles)
        return table, learn_features(
            table,
            n_bins=plan.n_bins,
            supervised_bins=plan.supervised_bins,
            target_encoding=plan.rates,
        )

    def _new_networks(self, plan: TablePlan) -> list[TableNetwork]:
        features, networks = self.features, list[TableNetwork]()
        task, n_members = plan.task, plan.n_members
        _check_size(plan, features.n_dense + features.n_sparse)
        for name in plan.kinds:
            config = plan.networks[name]
            start, stop = features.span(bins=config.bins, smooth=config.smooth)
            n_sparse = features.n_sparse if config.sparse else 0
            shape = stop - start, n_sparse, config.hidden_sizes, task.goal.n_outputs, n_members
            network = TableNetwork(*shape, config.activation, plan.stages[-1].cosine, name, start)
            rngs = [stream(task.seed, Use.WEIGHTS, m, len(networks)) for m in range(n_members)]
            initialize(network, rngs)
            networks.append(network)
        return networks

    def finish(self, module: nn.Module) -> nn.Module:
        assert isinstance(module, TrainableMixture)
        networks = [network.plain() for network in module.trainable()]
        return MeanScore(self.features, networks, module.shares.tolist(), module.asinh_scale)


def _check_size(plan: TablePlan, n_inputs: int) -> None:
    size = 0
    for name in plan.kinds:
        widths = [n_inputs, *plan.networks[name].hidden_sizes, plan.task.goal.n_outputs]
        size += plan.n_members * sum(a * b for a, b in pairwise(widths))
    if size > _MAX_WEIGHTS:
        raise ValueError(
            f"The built-in network would have {size:,} weights or more, and its limit is "
            f"{_MAX_WEIGHTS:,}. Lower n_members or module__hidden_sizes, or drop columns."
        )
