"""What every kind of column offers the encoder, and the two kinds that give it nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse

from sktop.data.column import Column
from sktop.typing import Array, Floats, Indices

# What a column of the encoder's output holds, where that is neither a plain number nor a word.
Content = Literal["codes", "times", "vectors", "nothing"]


@dataclass(frozen=True)
class TrainingRows:
    """The positions of the rows to learn from, and the class codes and groups of all rows."""

    rows: Indices
    all_labels: Indices | None = None
    all_groups: Indices | None = None

    @property
    def groups(self) -> Indices | None:
        return None if self.all_groups is None else self.all_groups[self.rows]


class Graph(Protocol):
    """A builder of an ONNX graph. Each method returns the name of its result."""

    def input(self, name: str, dtype: DTypeLike, *shape: int) -> str: ...

    def op(self, kind: str, *inputs: str, name: str | None = None) -> str: ...

    def constant(self, values: ArrayLike) -> str: ...

    def cast(self, values: str, dtype: DTypeLike) -> str: ...

    def look_up(self, text: str, numbers: Mapping[str, float], default: float) -> str: ...

    def count_tokens(self, text: str, pattern: str, positions: Mapping[str, int]) -> str: ...


@dataclass
class Kind:
    """How one column is read. Subclasses are dataclasses, whose fields are their saved state.

    A column becomes one number for each row. A kind may add a block of further output, which is
    dense or sparse, and of any width.
    """

    tag: ClassVar[str]  # in saved models
    name: ClassVar[str]  # as users write and see it
    takes_strings: ClassVar[bool] = False  # in an ONNX file
    has_sparse_block: ClassVar[bool] = False

    @property
    def content(self) -> Content | None:
        """What the column's one number is, or None for a plain number."""
        return None

    def encode(self, column: Column) -> Floats:
        """Return each row's one number, or NaN where the cell is missing."""
        return np.full(len(column.codes), np.nan)

    def block_names(self) -> list[str]:
        """Return a name for each column of the block."""
        return []

    def block(self, column: Column) -> Floats | sparse.csr_array:
        """Return the block, of a kind that has `block_names`."""
        raise NotImplementedError

    def identify(self, values: Array) -> Floats:
        """Return the number that tells each value from all others, or NaN if there is none."""
        return np.full(len(values), np.nan)

    def readable(self, column: Column) -> list[str]:
        """Return each of a column's values as text for a plot."""
        return column.texts

    def detail(self) -> str:
        """Return what a user should know of how the column is read."""
        return ""

    def is_usable(self) -> bool:
        """Return whether a model can learn from the values."""
        return True

    def to_onnx(self, graph: Graph, name: str) -> str | None:
        """Add the column's input and the work of `encode`. None stands for NaN in every row."""
        return None

    def block_to_onnx(self, graph: Graph, name: str) -> str:
        """Add the work of `block` on the input `name`, as a dense matrix."""
        raise NotImplementedError


@dataclass
class Dropped(Kind):
    """A column that the user has dropped. It is no input of an ONNX file, except as the segment."""

    tag, name, takes_strings = "dropped", "drop", True

    @property
    def content(self) -> Content:
        return "nothing"

    def detail(self) -> str:
        return "dropped by columns"

    def is_usable(self) -> bool:
        return False


@dataclass
class Empty(Dropped):
    """A column without a value in the training rows. Whatever it holds later counts as missing."""

    tag, takes_strings = "empty", False

    is_text: bool = False

    def detail(self) -> str:
        return "empty in fit"

    def to_onnx(self, graph: Graph, name: str) -> None:
        graph.input(name, object if self.is_text else np.float64)
