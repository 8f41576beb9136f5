"""Learning the built-in network."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from torch import nn

from sktop.data.columns import TableEncoder
from sktop.data.dataset import Data
from sktop.data.numbers import check_table_shape
from sktop.data.rows import Indices, Rows, as_rows
from sktop.data.splits import Split
from sktop.goals.base import Goal
from sktop.learners.continuation import cannot_continue
from sktop.learners.table.defaults import TUNED_OBJECTIVES, Kind, choose_defaults
from sktop.learners.table.explain import Explainer
from sktop.learners.table.feed import TableLoader
from sktop.learners.table.learn_features import learn_features, with_rates
from sktop.learners.table.model import TableModel
from sktop.learners.table.network import MeanScore, TableNetwork
from sktop.learners.table.trainable import TrainableNetwork, initialize
from sktop.learners.torch_learner import TorchLearner, TrainingSetup
from sktop.learners.torch_model import Schema
from sktop.modules.mixture import Mixture
from sktop.modules.threads import threads
from sktop.training.callbacks.base import BuiltinCallback
from sktop.training.muon import Muon
from sktop.training.objectives import Objective
from sktop.training.randomness import Use, one_thread, stream
from sktop.training.task import Hyperparameters, Task

# Training takes about 30 bytes for each weight.
MOST_WEIGHTS = 500_000_000
# The learning rate falls along a cosine to this share of itself.
_SLOWEST_PACE = 0.1
# A number's many bins would drown its one smooth value, so their gate starts nearly shut.
_BINS_BESIDE_SMOOTH = 0.1
# Log odds beyond this count ever less in a mean. Those of several classes have no fixed zero.
_KNEE = 2.0


class Regularisers(BuiltinCallback):
    """Seeds the networks' dropout for each epoch, paces Muon, and takes the L1 step."""

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        position = len(net.history), net.steps.processes.rank
        for kind, network in enumerate(net.module_.members):
            network.rng = stream(net.steps.task.seed, Use.MODULE, *position, kind)
        self._set_pace(net, net.stopping.step)

    def on_batch_end(self, net: Any, training: bool, **kwargs: Any) -> None:
        if training:
            for kind in net.module_.running:
                net.module_.members[kind].shrink(self.pace * net.optimizer_.param_groups[-1]["lr"])
            self._set_pace(net, net.stopping.step + 1)

    def _set_pace(self, net: Any, step: int) -> None:
        done = min(step / net.steps.hyper.horizon, 1.0)
        self.pace = 1 - (1 - _SLOWEST_PACE) * math.sin(done * math.pi / 2) ** 2
        if isinstance(net.optimizer_, Muon):
            net.optimizer_.pace = self.pace


class TableLearner(TorchLearner):
    """Learns features from the training rows, and then a network over them."""

    model_type = TableModel
    is_cheap = True
    tuned_objectives = TUNED_OBJECTIVES
    earlier: TableModel | None

    @staticmethod
    def read(X: Any) -> Rows:
        rows = as_rows(X)
        check_table_shape(rows.shape)
        return rows

    @contextmanager
    def context(self) -> Iterator[None]:
        with (
            one_thread(),
            threads(self.settings.n_jobs if self.settings.device.type == "cpu" else 1),
        ):
            yield

    def fit(self, data: Data, split: Split, goal: Goal) -> TableModel:
        model = super().fit(data, split, goal)
        assert isinstance(model, TableModel)
        explainer, rows = Explainer(model.module, goal.flagged), self.rows[id(data.X)]
        return replace(model, summary=explainer.summarize(rows, split.training, data.codes))

    def learn_schema(self, rows: Rows, training: Indices) -> Schema:
        return Schema.of(rows, TableEncoder._learn(rows, training, numbers_only=False))

    def hyper(self, task: Task, rows: Rows) -> Hyperparameters:
        hyper, self.options = choose_defaults(self.settings, task, rows)
        return hyper

    def build(
        self, task: Task, rows: Rows, hyper: Hyperparameters, objective: Objective
    ) -> TrainingSetup:
        kinds: dict[str, Kind] = self.options["kinds"]
        encoder, n_members, cosine = self.schema.encoder, hyper.n_members, objective.cosine
        assert encoder is not None
        if cosine and not all(kind.hidden_sizes for kind in kinds.values()):
            raise ValueError(
                "An objective on cosines needs a hidden layer. Add one to hidden_sizes."
            )
        if self.earlier is None:
            self._check_size(task, n_members, n_inputs=1)  # at once, before features are learnt
            own = {key: self.options[key] for key in ("n_bins", "supervised_bins", "rates")}
            arrays = learn_features(rows, encoder, task, n_members, **own)
        else:
            arrays = self.earlier.module.encoding.arrays()
        self.features, rates = with_rates(arrays, rows, encoder, task, n_members)
        if self.earlier is None:
            networks = self._new_networks(task, n_members, cosine)
            shares = [1 / len(networks)] * len(networks)
        else:
            networks, shares = self.earlier.module.networks, self.earlier.module.shares
            if networks[0].cosine != cosine:
                raise cannot_continue("whether the objective works on cosines")
        trained, matrices = [], {}
        for plain in networks:
            kind = kinds.get(plain.kind) or next(iter(kinds.values()))
            trained.append(TrainableNetwork(plain, self.features.groups(), kind))
            if self.earlier is None and kind.bins and kind.smooth:
                trained[-1].start_gates(self.features.n_binned, _BINS_BESIDE_SMOOTH)
            hidden = [x for x in list(trained[-1].weights)[:-1] if kind.muon and x.numel()]
            matrices.update(dict.fromkeys(hidden, (kind.muon, kind.decay)))
        module = Mixture(trained, shares, _KNEE if task.goal.n_outputs == 1 else 0.0)
        loader_of = partial(TableLoader, encoding=self.features, device=self.settings.device)
        optimizer = partial(Muon, matrices=matrices)
        loader = loader_of(rows, rates=rates)
        return TrainingSetup(module, module, loader, loader_of, [Regularisers()], optimizer)

    def _check_size(self, task: Task, n_members: int, n_inputs: int) -> None:
        kinds, n_outputs = self.options["kinds"].values(), task.goal.n_outputs
        layers = (
            pair for kind in kinds for pair in pairwise([n_inputs, *kind.hidden_sizes, n_outputs])
        )
        if (size := n_members * sum(a * b for a, b in layers)) > MOST_WEIGHTS:
            raise ValueError(
                f"The built-in network would have {size:,} weights or more, and its limit is "
                f"{MOST_WEIGHTS:,}. Lower n_members or module__hidden_sizes, or drop columns."
            )

    def _new_networks(self, task: Task, n_members: int, cosine: bool) -> list[TableNetwork]:
        features, networks = self.features, list[TableNetwork]()
        self._check_size(task, n_members, features.n_dense + features.n_wide)
        for name, kind in self.options["kinds"].items():
            start, stop = features.span(bins=kind.bins, smooth=kind.smooth)
            shape = stop - start, features.n_wide, kind.hidden_sizes, task.goal.n_outputs, n_members
            network = TableNetwork(*shape, kind.activation, cosine, name, start)
            rngs = [stream(task.seed, Use.WEIGHTS, m, len(networks)) for m in range(n_members)]
            initialize(network, rngs)
            networks.append(network)
        return networks

    def finish(self, module: nn.Module) -> nn.Module:
        assert isinstance(module, Mixture)
        trained: Any = module.members
        networks = [network.plain() for network in trained]
        return MeanScore(self.features, networks, module.shares.tolist(), module.knee)
