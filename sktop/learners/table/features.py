"""The built-in network's input layer: features of a bounded size, whatever the columns' scales."""

from collections.abc import Sequence
from typing import NamedTuple, Self, get_args

import numpy as np
import torch
from scipy.sparse import csr_array, eye_array, issparse, vstack
from torch import Tensor, nn

from sktop.learners.table.families import DERIVED, FAMILIES
from sktop.learners.table.families.base import DerivedColumns, Family, Form, Inputs, take_columns
from sktop.learners.table.families.sparse import Bag, SparseFeatures, select_columns
from sktop.migrations import stamp, upgrade
from sktop.typing import Array, Indices, State


class Features(NamedTuple):
    """The encoded rows: dense features (members or 1, rows, features), and the sparse ones."""

    dense: Tensor
    sparse: Bag | Tensor | None


class FeatureLayer(nn.Module):
    """The fixed layer from the encoder's output to the features. It computes in float64.

    Its *inputs* are some dense columns of that output, followed by the columns that are derived
    from them. Each family turns inputs into dense features.

    Parameters
    ----------
    columns : ndarray of int
        The sorted dense columns that it reads.
    derived : sequence of DerivedColumns
    families : sequence of Family
        In the order of `FAMILIES`.
    sparse : SparseFeatures or None
    """

    columns: Tensor
    precision: Tensor

    def __init__(
        self,
        columns: Indices,
        derived: Sequence[DerivedColumns],
        families: Sequence[Family],
        sparse: SparseFeatures | None,
    ) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.int64))
        # Its dtype is the layer's, also once the user has cast the module.
        self.register_buffer("precision", torch.empty(0, dtype=torch.float64))
        self.derived, self.families, self.sparse = tuple(derived), tuple(families), sparse
        self.parts = nn.ModuleList([*derived, *families])
        self.n_members = max((family.n_members for family in families), default=1)
        self.n_dense = sum(len(family.sources()) for family in families)
        self.n_sparse = 0 if sparse is None else len(sparse.columns)

    def state(self) -> State:
        """Return the arrays of each part, from which `from_state` builds this layer again."""
        parts = {part.key: part.state() for part in (*self.derived, *self.families)}
        sparse = None if self.sparse is None else self.sparse.state()
        return {"columns": self.columns.numpy(force=True), "sparse": sparse, **parts}

    @classmethod
    def from_state(cls, state: State) -> Self:
        derived = [family(**state[family.key]) for family in DERIVED if family.key in state]
        families = [family(**state[family.key]) for family in FAMILIES if family.key in state]
        sparse = state["sparse"] and SparseFeatures(**state["sparse"])
        return cls(state["columns"], derived, families, sparse)

    def __getstate__(self) -> State:
        like = self.precision
        return stamp({"layer": self.state(), "dtype": like.dtype, "device": like.device})

    def __setstate__(self, state: State) -> None:
        state = upgrade(state, "feature_layer")
        layer = self.from_state(state["layer"]).to(state["device"], state["dtype"])
        super().__setstate__(vars(layer.eval()))

    # Computing the features

    def forward(self, x: Tensor) -> Features:
        """Encode a dense batch of shape (rows, the encoder's outputs)."""
        dense = self.dense(take_columns(x, self.columns)[None], self.precision.dtype)
        return Features(dense, None if self.sparse is None else self.sparse(x))

    def encode(
        self,
        batch: Array | csr_array,
        blocks: csr_array | None = None,
        dtype: torch.dtype = torch.float64,
        rows: Indices | None = None,
    ) -> Features:
        """Encode an array with any sparse `blocks` beside it, or a CSR matrix, which stays sparse.

        `rows` has the rows' indices in the fit, as (members or 1, rows). The batch then holds each
        member's rows in turn.
        """
        if self.sparse is not None and blocks is None:
            batch = csr_array(batch)
            batch.sum_duplicates()
            blocks = select_columns(batch, self.sparse.columns.numpy())
        if issparse(batch):
            values = select_columns(batch, self.columns.numpy()).toarray()
        else:
            values = batch.take(self.columns.numpy(), axis=1)
        shape = (1, len(values)) if rows is None else rows.shape
        x = torch.from_numpy(values.astype(np.float64, copy=False)).view(*shape, len(self.columns))
        bag = None if self.sparse is None else self.sparse.bag(blocks)
        return Features(self.dense(x, dtype, rows), bag)

    def inputs(self, x: Tensor) -> Tensor:
        """Return the values of `columns`, followed by those of the derived columns."""
        x = x.to(torch.promote_types(x.dtype, self.precision.dtype))
        return torch.cat([x, *(part(Inputs(x, x.dtype)) for part in self.derived)], dim=-1)

    def dense(self, x: Tensor, dtype: torch.dtype, rows: Indices | None = None) -> Tensor:
        """Return the dense features of the values of `columns`, which are (members or 1, rows)."""
        batch, size = Inputs(self.inputs(x), dtype, rows), max(self.n_members, x.shape[0])
        parts = [family(batch) for family in self.families] or [x[..., :0].to(dtype)]
        return torch.cat([part.expand(size, -1, -1) for part in parts], dim=-1)

    # Describing the dense features

    def names(self, outputs: Sequence[str]) -> list[str]:
        """Describe each dense feature, given the names of the encoder's outputs."""
        inputs = [outputs[j] for j in self.columns]
        inputs += [name for part in self.derived for name in part.names(inputs)]
        return [name for family in self.families for name in family.names(inputs)]

    def first_inputs(self) -> Indices:
        """Return the first input of each dense feature."""
        return np.concatenate([[], *(x.sources()[:, 0] for x in self.families)]).astype(np.intp)

    def credit(self) -> csr_array:
        """Return the share of each of `columns` in each dense feature, as (features, columns)."""
        n_columns = len(self.columns)
        of_inputs = vstack([eye_array(n_columns), _equal_shares(self.derived, n_columns)], "csr")
        return _equal_shares(self.families, of_inputs.shape[0]) @ of_inputs

    def groups(self) -> Indices:
        """Number the dense features, so that those which share a gate have one number."""
        # A number's bins of both families are one group.
        keys = [
            ("bins" if family.form == "bins" else family.key, group)
            for family in self.families
            for group in family.groups().tolist()
        ]
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        return np.array([numbers[key] for key in keys], dtype=np.intp)

    def span(self, first: Form, last: Form) -> tuple[int, int]:
        """Return the range of the dense features from one form to another."""
        order = get_args(Form)
        sizes = [sum(len(x.sources()) for x in self.families if x.form == form) for form in order]
        return sum(sizes[: order.index(first)]), sum(sizes[: order.index(last) + 1])


def _equal_shares(families: Sequence[Family], n_inputs: int) -> csr_array:
    """Return a matrix (features, inputs) in which each feature's sources share 1 equally."""
    blocks = [csr_array((0, n_inputs))]
    for sources in (family.sources() for family in families):
        starts = np.arange(0, sources.size + 1, sources.shape[1])
        shares = np.full(sources.size, 1 / sources.shape[1])
        blocks.append(csr_array((shares, sources.ravel(), starts), (len(sources), n_inputs)))
    return vstack(blocks, "csr")
