"""What X looked like in fit, and so must look like later."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sktop.data.columns import TableEncoder
from sktop.data.frames import check_columns, column_names
from sktop.data.numbers import check_numbers, check_table_shape
from sktop.data.rows import Rows
from sktop.data.warn import warn


@dataclass(frozen=True)
class Schema:
    """The columns of a fit.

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

    def apply(
        self, rows: Rows, owner: str, *, transformed: bool, is_validation: bool = False
    ) -> Rows:
        """Return the rows as the module's feed takes them."""
        if self.encoder is not None:
            check_table_shape(rows.shape)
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
            return self.encoder._encode(rows, is_validation=is_validation)
        if not transformed:
            check_numbers(rows, None, allow_nan=False)
        return rows

    def attributes(self) -> dict[str, Any]:
        names = None if self.names is None else np.array(self.names, dtype=object)
        optional = {"n_features_in_": self.n_features, "feature_names_in_": names}
        return {"encoder_": self.encoder, **{k: x for k, x in optional.items() if x is not None}}

    def state(self) -> dict[str, Any]:
        encoder = None if self.encoder is None else self.encoder.__getstate__()
        return {"n_features": self.n_features, "feature_names": self.names, "encoder": encoder}

    @classmethod
    def from_state(cls, state: dict[str, Any], *, allow_nan: bool) -> "Schema":
        names, encoder = state["feature_names"], None
        if state.get("categories") is not None:  # format 1
            encoder = TableEncoder(names, state["categories"], allow_nan)
        elif state.get("encoder") is not None:
            encoder = TableEncoder(names, [], allow_nan)
            encoder.__setstate__(state["encoder"])
        return cls(state["n_features"], names, encoder)
