"""The columns that a torch model was fitted on, against which later input is checked."""

from dataclasses import dataclass

import numpy as np

from sktop.data import TableEncoder
from sktop.data.checks import warn
from sktop.data.dataset import Data
from sktop.data.kind import TrainingRows
from sktop.data.rows import Rows, as_rows, check_numbers, check_table
from sktop.data.table import Table, check_columns, column_names
from sktop.typing import Indices, State


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on, against which later input is checked.

    Attributes
    ----------
    n_features : int or None
        The length of X's second dimension, if it has one.
    names : list of str or None
    encoder : TableEncoder or None
        None where X is not a table, or goes to a transform as it is.
    """

    n_features: int | None
    names: list[str] | None
    encoder: TableEncoder | None

    @classmethod
    def of(cls, rows: Rows, encoder: TableEncoder | None) -> "Schema":
        return cls(rows.shape[1] if len(rows.shape) > 1 else None, column_names(rows), encoder)

    def read(self, data: Data, owner: str, *, transformed: bool) -> Rows:
        """Do as `apply` does for the X or X_val of a fit, whose rows of weight zero are ignored."""
        rows = as_rows(data.X) if self.encoder is None else _table_of(data)
        columns = data.table.columns if data.table else None
        if columns and not (self.encoder and self.encoder.allow_nan):
            raise ValueError(
                "columns is for the built-in network. With your own module, select and encode the "
                "columns in a Pipeline, and leave columns out."
            )
        if self.encoder and (columns or None) != (self.encoder.columns or None):
            raise ValueError(
                "A warm start reads the columns as the first fit did, so columns cannot change. "
                "Set it back, or set warm_start=False."
            )
        return self.apply(rows, owner, transformed=transformed)

    def apply(self, rows: Rows, owner: str, *, transformed: bool) -> Rows:
        """Check the rows' columns, and encode them if they are a table."""
        if self.encoder is not None:
            check_table(rows)
        names = column_names(rows)
        if self.n_features is not None and (self.encoder or (self.names and names)):
            check_columns(rows, self.names, self.n_features, owner)
        if (self.names is None) != (names is None):
            warn(
                f"X does not have valid feature names, but {owner} was fitted with feature names"
                if names is None
                else f"X has feature names, but {owner} was fitted without feature names"
            )
        if self.encoder is not None:
            return self.encoder.encode(rows)
        if not transformed:
            check_numbers(rows, None, allow_nan=False)
        return rows

    def attributes(self) -> dict[str, object]:
        names = None if self.names is None else np.array(self.names, dtype=object)
        optional = {"n_features_in_": self.n_features, "feature_names_in_": names}
        return {"encoder_": self.encoder, **{k: x for k, x in optional.items() if x is not None}}

    def state(self) -> State:
        encoder = None if self.encoder is None else self.encoder.state()
        return {"n_features": self.n_features, "feature_names": self.names, "encoder": encoder}

    @classmethod
    def from_state(cls, state: State) -> "Schema":
        encoder = None if state["encoder"] is None else TableEncoder.from_state(state["encoder"])
        return cls(state["n_features"], state["feature_names"], encoder)


def learn_encoder(data: Data, training: Indices, *, numbers_only: bool = False) -> TableEncoder:
    """Learn a table's columns from its training rows."""
    rows = TrainingRows(training, data.codes, data.groups)
    return TableEncoder.learn(_table_of(data), rows, numbers_only=numbers_only)


def _table_of(data: Data) -> Table:
    """Return the table that the fit's other steps have read, or else open X as one."""
    check_table(rows := data.table or as_rows(data.X))
    return (data.table or Table(rows)).only(data.active)
