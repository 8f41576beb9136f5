"""Fitting the built-in network: its features first, and then each kind of MLP over them."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import pairwise

from torch import nn

from sktop.data.dataset import Data
from sktop.data.rows import Rows, as_rows, check_table
from sktop.data.splits import Split
from sktop.goals.base import Goal
from sktop.learners.continuation import cannot_continue
from sktop.learners.table.defaults import (
    BOTH,
    CROSS_FIT_MEMBERS,
    TUNED_OBJECTIVES,
    TablePlan,
    make_plan,
)
from sktop.learners.table.features import FeatureLayer
from sktop.learners.table.learn_features import TrainingTable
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
    may_cross_fit = True
    cross_fit_folds = CROSS_FIT_MEMBERS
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
        return make_plan(self.settings, task, stages, self.schema.encoder)

    def build(self, plan: TablePlan) -> Net:
        task, cosine = plan.task, plan.stages[-1].cosine
        if cosine and not all(plan.networks[name].hidden_sizes for name in plan.kinds):
            raise ValueError(
                "An objective on cosines needs a hidden layer. Add one to hidden_sizes."
            )
        _check_size(plan, n_inputs=1)  # at once, before features are learnt
        assert self.schema.encoder is not None
        table = TrainingTable(task.rows, self.schema.encoder, task, plan.n_members)
        if self.earlier is None:
            layer = table.learn_layer(plan.n_bins, plan.supervised_bins, plan.rates)
        else:
            layer = self.earlier.module.encoding
        cross_fitted = table.count_targets(layer)
        self.features = FeatureLayer.from_state(cross_fitted.state())  # without the folds' tables
        mixture = self._mixture(plan, table)

        loader_of = partial(TableLoader, encoding=self.features, device=plan.device)
        # The training loader has each member's out-of-fold target encoding, for its own fold too.
        loader = validation_loader = TableLoader(task.rows, cross_fitted, plan.device)
        if task.split.validation is not None:
            validation_loader = loader_of(task.encoded_validation)
        trainer = Trainer(plan, mixture, loader, validation_loader)
        optimizer = plan.optimizer
        if optimizer is Muon:
            optimizer = partial(Muon, matrices=mixture.muon_matrices())
        return Net.around(trainer, mixture, optimizer, self.reader(loader_of))

    def _mixture(self, plan: TablePlan, table: TrainingTable) -> TrainableMixture:
        """Return new networks to train, or those of the earlier model."""
        if self.earlier is None:
            networks = self._new_networks(plan)
            shares = [1 / len(networks)] * len(networks)
        else:
            networks, shares = list(self.earlier.module.networks), self.earlier.module.shares
            if networks[0].cosine != plan.stages[-1].cosine:
                raise cannot_continue("whether the objective works on cosines")
        trainable, groups = [], self.features.groups()
        for plain in networks:
            config = plan.networks[plain.kind]
            readable = table.readable(self.features, significant_only=config.screened)
            trainable.append(TrainableNetwork(plain, config, groups, readable))
            if self.earlier is None and config.reads == BOTH:
                trainable[-1].set_gates(self.features.span("bins", "bins")[1], _BINS_BESIDE_SMOOTH)
        asinh_scale = _ASINH_SCALE if plan.task.goal.n_outputs == 1 else 0.0
        return TrainableMixture(trainable, shares, asinh_scale)

    def _new_networks(self, plan: TablePlan) -> list[TableNetwork]:
        features, networks = self.features, list[TableNetwork]()
        task, n_members = plan.task, plan.n_members
        _check_size(plan, features.n_dense + features.n_sparse)
        for name in plan.kinds:
            config = plan.networks[name]
            start, stop = features.span(*config.reads)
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
