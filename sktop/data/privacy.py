"""Which values a saved model may hold. It must not name individuals."""

import re

import numpy as np

from sktop.typing import Indices, Mask

# A value is stored only if so many rows share it. Where there are many groups, each is taken for
# an individual, and groups are counted in place of rows.
MIN_COUNT = 3
_MANY_GROUPS = 50
# An email, or a phrase with a card or phone number.
PERSONAL_VALUE = re.compile(r"^[^@\s]+@[^@\s]+$|\s\W?\d{7}|\d{7}\W?\s")
PERSONAL_WORD = re.compile(r"(\d\D*){7}")


def count_individuals(codes: Indices, n_values: int, groups: Indices | None) -> Indices:
    """Return in how many rows each code occurs, or in how many groups if there are many."""
    if groups is not None and np.count_nonzero(np.bincount(groups)) >= _MANY_GROUPS:
        pairs = np.unique(groups.astype(np.int64) * (n_values + 1) + codes + 1)
        codes = pairs % (n_values + 1) - 1
    return np.bincount(codes + 1, minlength=n_values + 1)[1:]


def is_storable(codes: Indices, n_values: int, groups: Indices | None) -> Mask:
    """Return whether each value is common enough to be saved, given each row's code or -1."""
    return count_individuals(codes, n_values, groups) >= MIN_COUNT
