"""Learning the built-in network's features from the training rows, one family after another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from sktop.data.encoder import TableEncoder
from sktop.data.rows import Rows, column_ranges
from sktop.learners.table.families import DERIVED, FAMILIES
from sktop.learners.table.families.base import Inputs
from sktop.learners.table.families.sparse import SparseFeatures
from sktop.learners.table.families.target_encoding import TargetEncoding
from sktop.learners.table.features import FeatureLayer
from sktop.learners.table.sample import (
    Sample,
    SampledColumn,
    dense_blocks,
    draw_rows,
    training_masks,
)
from sktop.learners.table.screening import Screening, screen
from sktop.training.task import Task
from sktop.typing import Array, Indices, Mask

# Bins are placed on a sample of the rows, and classes are counted on a larger one.
_SAMPLE_ROWS = 50_000
_COUNTED_ROWS = 500_000


@dataclass(frozen=True)
class TrainingTable:
    """The encoded rows of a fit, from which its feature layer is learnt."""

    rows: Rows
    encoder: TableEncoder
    task: Task
    n_members: int

    def learn_layer(
        self, n_bins: int, supervised_bins: bool, target_encoding: bool
    ) -> FeatureLayer:
        """Return the features, of which the target encoding is still to be counted."""
        dense, sparse = self._dense_and_sparse
        columns = dense[self._screening.kept[:, dense].any(axis=0)]
        rows = draw_rows(self.task, _SAMPLE_ROWS, len(columns))
        x, done = np.empty((len(rows), len(columns)), order="F"), 0  # each column in one piece
        for block in dense_blocks(self.rows, rows, columns):
            x[done : done + len(block)] = block
            done += len(block)
        sample = Sample(
            self.task,
            rows,
            training_masks(self.task, rows, self.n_members),
            self._describe(columns, x),
            n_bins,
            supervised_bins,
            target_encoding,
        )
        derived = [part for family in DERIVED if (part := family.learn(sample))]
        for part in derived:
            values = part(Inputs(torch.from_numpy(x), torch.float64))
            sample = sample.with_columns(part.content, values.numpy())
        families = [found for family in FAMILIES if (found := family.learn(sample))]
        return FeatureLayer(columns, derived, families, sparse)

    def count_targets(self, layer: FeatureLayer) -> FeatureLayer:
        """Return a layer for training, whose target encoding is cross-fitted on this fit's rows."""
        families = list(layer.families)
        for i, family in enumerate(families):
            if isinstance(family, TargetEncoding):
                inputs = np.unique(family.sources())
                rows = draw_rows(self.task, _COUNTED_ROWS, len(inputs))
                blocks = dense_blocks(self.rows, rows, layer.columns.numpy())
                x = torch.cat(
                    [layer.inputs(torch.from_numpy(block))[:, inputs] for block in blocks]
                )
                values = dict(zip(inputs.tolist(), x.T.contiguous(), strict=True))
                categories = np.flatnonzero(self._contents[layer.columns.numpy()] == "codes")
                families[i] = family.counted(values, categories, rows, self.task, self.n_members)
        return FeatureLayer(layer.columns.numpy(), layer.derived, families, layer.sparse)

    def readable(self, layer: FeatureLayer, *, significant_only: bool) -> Mask:
        """Return the dense features that each member may read, as (members, features)."""
        passed = self._screening.significant if significant_only else self._screening.kept
        chosen = [part.chosen_by(self.n_members) for part in layer.derived]
        return np.hstack([passed[:, layer.columns.numpy()], *chosen])[:, layer.first_inputs()]

    @cached_property
    def _contents(self) -> Array:
        """What each dense column of the encoder's output holds."""
        contents = np.full(self.rows.shape[1], "numbers")
        for content in ("codes", "times", "vectors", "nothing"):
            contents[self.encoder.holding(content)] = content
        return contents

    @cached_property
    def _dense_and_sparse(self) -> tuple[Indices, SparseFeatures | None]:
        """The columns to treat as dense, and the features of the others."""
        rows, training = self.rows, self.task.split.training
        if rows.is_sparse:
            sparse, dense = SparseFeatures.of_matrix(rows, training)
            return dense, sparse if len(sparse.columns) else None
        dense = np.flatnonzero(self._contents != "nothing")
        return dense, None if rows.sparse is None else SparseFeatures.of_blocks(rows, training)

    @cached_property
    def _screening(self) -> Screening:
        dense, rows = self._dense_and_sparse[0], draw_rows(self.task, _SAMPLE_ROWS, n_columns=1)
        numbers = dense[self._contents[dense] == "numbers"]
        members = training_masks(self.task, rows, self.n_members)
        return screen(self.rows, numbers, rows, self.task.data.codes[rows], members)

    def _describe(self, columns: Indices, sampled: Array) -> list[SampledColumn]:
        """Return the sampled columns, with their ends and gaps among all training rows."""
        blocks = dense_blocks(self.rows, self.task.split.training, columns)
        lows, highs, n_gaps = column_ranges(blocks, len(columns))
        contents, sources = self._contents[columns].tolist(), self.encoder.sources(columns)
        facts = zip(contents, sampled.T, lows, highs, n_gaps > 0, sources, strict=True)
        return [SampledColumn(position, *x) for position, x in enumerate(facts)]
