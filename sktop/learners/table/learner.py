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
from sktop.learners.table.defaults import TUNED_OBJECTIVES, choose_preset, default_hyperparameters
from sktop.learners.table.learn_features import (
    TrainingTable,
    build_layer,
    learn_cycles,
    learn_features,
)
from sktop.learners.table.loader import TableLoader
from sktop.learners.table.model import TableModel
from sktop.learners.table.network import MeanScore, TableNetwork
from sktop.learners.table.trainable import Regularisers, TrainableNetwork, initialize
from sktop.learners.torch_learner import TorchLearner, TrainingSetup
from sktop.modules.mixture import Mixture
from sktop.training.devices import one_thread
from sktop.training.muon import Muon
from sktop.training.objectives import Objective
from sktop.training.randomness import Use, stream
from sktop.training.task import Hyperparameters, Task
from sktop.typing import Matrix

# Training takes about 30 bytes for each weight.
_MAX_WEIGHTS = 500_000_000
# A number's many bins would drown its one smooth value, so their gate starts nearly shut.
_BINS_BESIDE_SMOOTH = 0.1
# Log odds beyond this count ever less in a mean. Those of several classes have no fixed zero.
_ASINH_SCALE = 2.0
# A column counts as used if it contributes this share of what the average column does.
_USED_SHARE = 0.1


class TableLearner(TorchLearner):
    """Learns features from the training rows, and then a network over them."""

    model_type = TableModel
    is_cheap = True
    cross_fit_folds = 4
    tuned_objectives = TUNED_OBJECTIVES
    earlier: TableModel | None

    @staticmethod
    def read(X: Matrix) -> Rows:
        rows = as_rows(X)
        check_table(rows)
        return rows

    def context(self) -> AbstractContextManager[Any]:
        return one_thread()

    def fit(self, data: Data, split: Split, goal: Goal) -> TableModel:
        model, rows = super().fit(data, split, goal), self.task.data.encoded
        assert isinstance(model, TableModel)
        assert rows is not None
        explainer = model.explainer(goal.flagged)
        summary = explainer.summarize(rows, split.training, data.codes)
        is_used = summary.sizes * len(summary.sizes) > _USED_SHARE * summary.sizes.sum()
        if self.earlier is None:
            explainer.encoder.watch_only(explainer.columns[is_used])
        return replace(model, summary=summary)

    def hyper(self, task: Task, rows: Rows) -> Hyperparameters:
        assert self.schema.encoder is not None
        self.preset = choose_preset(
            self.settings, task, rows, len(self.schema.encoder.holding("nothing"))
        )
        return default_hyperparameters(self.preset, self.settings, task, rows)

    def build(
        self, task: Task, rows: Rows, hyper: Hyperparameters, objective: Objective
    ) -> TrainingSetup:
        preset, n_members, cosine = self.preset, hyper.n_members, objective.cosine
        if cosine and not all(preset.networks[name].hidden_sizes for name in preset.kinds):
            raise ValueError(
                "An objective on cosines needs a hidden layer. Add one to hidden_sizes."
            )
        self._check_size(task, n_members, n_inputs=1)  # at once, before features are learnt
        table, arrays = self._features(task, rows, n_members)
        self.features, tables = build_layer(arrays, table)
        if self.earlier is None:
            networks = self._new_networks(task, n_members, cosine)
            shares = [1 / len(networks)] * len(networks)
        else:
            networks, shares = self.earlier.module.networks, self.earlier.module.shares
            if networks[0].cosine != cosine:
                raise cannot_continue("whether the objective works on cosines")

        trainable, matrices = [], {}
        for plain in networks:
            kind = preset.networks[plain.kind]
            allowed = table.screening.significant if kind.screened else table.screening.kept
            allowed = allowed[:, self.features.sources()[:, 0]]
            trainable.append(TrainableNetwork(plain, kind, self.features.groups(), allowed))
            if self.earlier is None and kind.bins and kind.smooth:
                trainable[-1].set_gates(self.features.n_binned, _BINS_BESIDE_SMOOTH)
            hidden = [x for x in list(trainable[-1].weights)[:-1] if kind.muon and x.numel()]
            matrices.update(dict.fromkeys(hidden, (kind.muon, kind.decay)))
        module = Mixture(trainable, shares, _ASINH_SCALE if task.goal.n_outputs == 1 else 0.0)
        loader_of = partial(TableLoader, encoding=self.features, device=self.settings.device)
        loader, optimizer = loader_of(rows, tables=tables), partial(Muon, matrices=matrices)
        return TrainingSetup(module, module, loader, loader_of, [Regularisers()], optimizer)

    def _features(
        self, task: Task, rows: Rows, n_members: int
    ) -> tuple[TrainingTable, dict[str, Any]]:
        """Return the training table and its features' arrays, which a warm start keeps."""
        encoder, preset = self.schema.encoder, self.preset
        assert encoder is not None
        if self.earlier is not None:
            arrays = self.earlier.module.encoding.arrays()
            cycles = {name: x for name, x in arrays.items() if name.startswith("cycle")}
            return TrainingTable(rows, encoder, task, n_members, cycles), arrays
        cycles = learn_cycles(rows, encoder.dates, task.split.training)
        table = TrainingTable(rows, encoder, task, n_members, cycles)
        return table, learn_features(
            table,
            n_bins=preset.n_bins,
            supervised_bins=preset.supervised_bins,
            target_encoding=preset.rates,
        )

    def _check_size(self, task: Task, n_members: int, n_inputs: int) -> None:
        size = 0
        for name in self.preset.kinds:
            widths = [n_inputs, *self.preset.networks[name].hidden_sizes, task.goal.n_outputs]
            size += n_members * sum(a * b for a, b in pairwise(widths))
        if size > _MAX_WEIGHTS:
            raise ValueError(
                f"The built-in network would have {size:,} weights or more, and its limit is "
                f"{_MAX_WEIGHTS:,}. Lower n_members or module__hidden_sizes, or drop columns."
            )

    def _new_networks(self, task: Task, n_members: int, cosine: bool) -> list[TableNetwork]:
        features, networks = self.features, list[TableNetwork]()
        self._check_size(task, n_members, features.n_dense + features.n_sparse)
        for name in dict.fromkeys(self.preset.kinds):
            kind = self.preset.networks[name]
            start, stop = features.span(bins=kind.bins, smooth=kind.smooth)
            n_sparse = features.n_sparse if kind.sparse else 0
            shape = stop - start, n_sparse, kind.hidden_sizes, task.goal.n_outputs, n_members
            network = TableNetwork(*shape, kind.activation, cosine, name, start)
            rngs = [stream(task.seed, Use.WEIGHTS, m, len(networks)) for m in range(n_members)]
            initialize(network, rngs)
            networks.append(network)
        return networks

    def finish(self, module: nn.Module) -> nn.Module:
        assert isinstance(module, Mixture)
        trained: Any = module.members
        networks = [network.plain() for network in trained]
        return MeanScore(self.features, networks, module.shares.tolist(), module.asinh_scale)
