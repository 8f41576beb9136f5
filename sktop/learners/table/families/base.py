"""What every family of features has: its arrays, and the inputs that it reads."""

from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from sktop.learners.table.sample import Sample
from sktop.typing import Array, Indices, Mask

Form = Literal["bins", "common", "smooth", "vectors"]


class Inputs(NamedTuple):
    """The inputs of the feature layer for some rows.

    Attributes
    ----------
    values : Tensor of shape (members or 1, rows, inputs)
    dtype : torch.dtype
        That of the finished features. They are computed in the layer's own precision.
    rows : ndarray of shape (members or 1, rows), or None
        Where the rows are those of the fit, their indices.
    """

    values: Tensor
    dtype: torch.dtype
    rows: Indices | None = None

    def read(self, columns: Tensor) -> Tensor:
        return take_columns(self.values, columns)


def take_columns(x: Tensor, columns: Tensor) -> Tensor:
    """Return ``x[..., columns]``, in a quarter of the time that indexing takes."""
    return x.gather(-1, columns.expand(*x.shape[:-1], -1))


class Arrays(nn.Module):
    """A module that consists of named arrays, which are its buffers and its saved state."""

    def __init__(self, **arrays: ArrayLike) -> None:
        super().__init__()
        for name, values in arrays.items():
            array = np.asarray(values, order="C")
            dtype = torch.float64 if array.dtype.kind == "f" else torch.int64
            self.register_buffer(name, torch.tensor(array, dtype=dtype))

    def state(self) -> dict[str, Array]:
        """Return the arguments that build it again."""
        return {name: tensor.numpy(force=True) for name, tensor in self.named_buffers()}


class Family(Arrays):
    """Features of one type, which are about centred, and 0 for a missing number.

    ``forward`` maps a `Inputs` to a tensor of shape (members or 1, rows, features).

    Attributes
    ----------
    key : str
        Its name in saved models.
    form : str
        Which networks read it. All read the "common" features.
    columns : Tensor
        The input of each feature, or a row of inputs for each.
    """

    key: ClassVar[str]
    form: ClassVar[Form] = "common"
    columns: Tensor

    @classmethod
    def learn(cls, sample: Sample) -> Self | None:
        """Return the features that suit a table, or None if it calls for none of this type."""
        raise NotImplementedError

    @classmethod
    def from_records(
        cls, names: Sequence[str], records: Sequence[tuple[object, ...]]
    ) -> Self | None:
        """Build it from one tuple for each feature, or return None if there are none."""
        fields = map(np.array, zip(*records, strict=True))
        return cls(**dict(zip(names, fields, strict=True))) if records else None

    def names(self, inputs: Sequence[str]) -> list[str]:
        """Describe each feature, given the names of the layer's inputs."""
        raise NotImplementedError

    def sources(self) -> Indices:
        """Return the inputs of each feature, with shape (features, any number)."""
        return self.columns.numpy().reshape(len(self.columns), -1)

    def groups(self) -> Indices:
        """Number the features. Those of one number share a gate, and drop out together."""
        return np.arange(len(self.columns))

    @property
    def n_members(self) -> int:
        """For how many members it differs, which is 1 unless it is learnt from labels."""
        return 1


class DerivedColumns(Family):
    """Columns that are made of the table's. They become inputs, and get features as those do.

    Attributes
    ----------
    content : str
        What the new columns hold, as in `SampledColumn`.
    """

    content: ClassVar[str]

    def chosen_by(self, n_members: int) -> Mask:
        """Return the columns that each member may read, with shape (members, columns)."""
        return np.ones((n_members, len(self.columns)), dtype=bool)
