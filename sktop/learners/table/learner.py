"""Learning the built-in network."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from torch import nn

from sktop.data.columns import TableEncoder
from sktop.data.numbers import check_table_shape
from sktop.data.rows import Indices, Rows, as_rows
from sktop.learners.continuation import cannot_continue
from sktop.learners.schema import Schema
from sktop.learners.table.defaults import TUNED_OBJECTIVES, choose_defaults
from sktop.learners.table.feed import TableFeed
from sktop.learners.table.learn_features import learn_features
from sktop.learners.table.model import TableModel
from sktop.learners.table.network import MeanScore, TableNetwork, TrainableTableNetwork, initialize
from sktop.learners.torch_learner import TorchLearner, Trainee
from sktop.training.callbacks.base import OwnCallback
from sktop.training.objectives import Objective
from sktop.training.randomness import Use, one_thread, stream
from sktop.training.recipe import Recipe
from sktop.training.task import Task


class Regularisers(OwnCallback):
    """Seeds the network's dropout for each epoch, and takes its L1 step."""

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        position = len(net.history), net.steps.processes.rank
        net.module_.rng = stream(net.steps.task.seed, Use.MODULE, *position)

    def on_batch_end(self, net: Any, training: bool, **kwargs: Any) -> None:
        if training:
            net.module_.shrink(net.optimizer_.param_groups[-1]["lr"])


class TableLearner(TorchLearner):
    """Learns features from the training rows, and then a network over them."""

    model_type = TableModel
    tuned_objectives = TUNED_OBJECTIVES
    earlier: TableModel | None

    @staticmethod
    def read(X: Any) -> Rows:
        rows = as_rows(X)
        check_table_shape(rows.shape)
        return rows

    def context(self) -> AbstractContextManager[Any]:
        return one_thread()

    def learn_schema(self, rows: Rows, training: Indices) -> Schema:
        return Schema.of(rows, TableEncoder._learn(rows, training, numbers_only=False))

    def recipe(self, task: Task, rows: Rows) -> Recipe:
        recipe, self.options = choose_defaults(self.settings, task, rows)
        return recipe

    def build(self, task: Task, rows: Rows, recipe: Recipe, objective: Objective) -> Trainee:
        options, cosine = self.options, objective.cosine
        if cosine and not options["hidden_sizes"]:
            raise ValueError(
                "An objective on cosines needs a hidden layer. Add one to hidden_sizes."
            )
        if self.earlier is None:
            plain = self._new_network(task, rows, recipe.n_members, cosine)
        else:
            self.features, plain = self.earlier.module.encoding, self.earlier.module.network
            if plain.cosine != cosine:
                raise cannot_continue("whether the objective works on cosines")
        regularisers = {key: options[key] for key in ("dropout", "column_dropout", "gates", "l1")}
        module = TrainableTableNetwork(plain, self.features.group_sizes(), **regularisers)
        feed_of = partial(TableFeed, encoding=self.features, device=self.settings.device)
        return Trainee(module, module, feed_of(rows), feed_of, [Regularisers()])

    def _new_network(self, task: Task, rows: Rows, n_members: int, cosine: bool) -> TableNetwork:
        options = self.options
        assert self.schema.encoder is not None
        self.features = learn_features(
            rows,
            task.split.training,
            task.data.codes,
            self.schema.encoder.categories,
            stream(task.seed, Use.ENCODING),
            n_bins=options["n_bins"],
            supervised_bins=options["supervised_bins"],
        )
        network = TableNetwork(
            self.features.n_dense,
            self.features.n_wide,
            options["hidden_sizes"],
            task.goal.n_outputs,
            n_members,
            options["activation"],
            cosine,
        )
        initialize(network, [stream(task.seed, Use.WEIGHTS, m) for m in range(n_members)])
        return network

    def finish(self, module: nn.Module) -> nn.Module:
        assert isinstance(module, TrainableTableNetwork)
        return MeanScore(self.features, module.plain())
