"""Some training rows, from which features are learnt."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from sktop.data.dataset import Floats
from sktop.data.rows import Indices, Rows
from sktop.learners.table.features import with_cycles
from sktop.training.randomness import Use, stream
from sktop.training.task import Task

_MOST_VALUES = 10_000_000
BLOCK_VALUES = 1 << 17


@dataclass(frozen=True)
class Sample:
    """Columns are numbered as in the feature layer, with the dates' cycles in front.

    Attributes
    ----------
    rows : ndarray of int
    members : ndarray of bool, of shape (members, rows)
        Which of the rows each member trains on, and so may learn from the labels of.
    columns : ndarray of int
        The sorted columns that `values` has.
    """

    rows: Indices
    members: NDArray[np.bool_]
    columns: Indices
    values: Floats

    @classmethod
    def draw(
        cls, table: "Table", columns: Indices, task: Task, n_members: int, most_rows: int
    ) -> Self:
        training = task.split.training
        size = min(len(training), most_rows, max(1000, _MOST_VALUES // max(len(columns), 1)))
        rows = np.sort(stream(task.seed, Use.ENCODING).choice(training, size, replace=False))
        values, done = np.empty((size, len(columns)), order="F"), 0
        for block in table.blocks(rows, columns):
            values[done : done + len(block)] = block
            done += len(block)
        members = [np.isin(rows, task.folds.split(member)[0]) for member in range(n_members)]
        return cls(rows, np.array(members), columns, values)

    def column(self, column: int) -> Floats:
        return self.values[:, np.searchsorted(self.columns, column)]


@dataclass(frozen=True)
class Table:
    """Checked rows, with the arrays that describe their dates' cycles."""

    rows: Rows
    cycles: dict[str, NDArray[np.generic]]

    def blocks(self, indices: Indices, columns: Indices) -> Iterator[Floats]:
        """Yield some columns of some rows, in dense blocks of bounded size."""
        rows = self.rows
        size = max(BLOCK_VALUES // max(len(columns) if rows.is_sparse else rows.shape[1], 1), 16)
        cycles = [torch.tensor(array) for array in self.cycles.values()]
        for start in range(0, len(indices) if len(columns) else 0, size):
            block = rows.take(indices[start : start + size])
            if rows.is_sparse:
                yield block[:, columns].toarray().astype(np.float64)
            else:
                x = torch.from_numpy(block.astype(np.float64, copy=False))
                yield with_cycles(x, *cycles).numpy()[:, columns]
