"""Columns whose cells are vectors, such as the output of a sentence or image model."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sktop.data.column import Column
from sktop.data.kind import Content, Graph, Kind
from sktop.typing import Floats

_SEQUENCES = (list, tuple, np.ndarray)


@dataclass
class Vectors(Kind):
    """Lists or arrays of numbers, all of one length, which are the column's block."""

    tag, name = "vectors", "vector"

    length: int

    @classmethod
    def infer(cls, column: Column) -> Self | None:
        """Return the kind if the column starts with a list or an array."""
        first = column.values[0]
        return cls(max(len(first), 1)) if isinstance(first, _SEQUENCES) else None

    @property
    def content(self) -> Content:
        return "nothing"

    def encode(self, column: Column) -> Floats:
        """Return each vector's length, which is no feature, but shows the gaps."""
        return column.per_row(np.where(column.is_present, self.length, np.nan))

    def block_names(self) -> list[str]:
        return list(map(str, range(self.length)))

    def block(self, column: Column) -> Floats:
        """Return the vectors, with NaN throughout a missing one."""
        vectors = np.full((len(column.values) + 1, self.length), np.nan)
        for i in np.flatnonzero(column.is_present):
            vector = np.asarray(column.values[i])
            if vector.shape != (self.length,) or vector.dtype.kind not in "biuf":
                raise ValueError(
                    f"Column {column.name!r} holds vectors of {self.length} numbers, but also "
                    f"{column.values[i]!r:.60}, of shape {vector.shape}. Give each row a flat "
                    "vector of one length, or None. Join a list of strings into one string."
                )
            vectors[i] = vector
        return vectors[column.codes]

    def readable(self, column: Column) -> list[str]:
        return ["(vector)"] * len(column.values)

    def detail(self) -> str:
        return f"{self.length:,} numbers"

    def to_onnx(self, graph: Graph, name: str) -> None:
        graph.input(name, np.float64, self.length)

    def block_to_onnx(self, graph: Graph, name: str) -> str:
        return name
