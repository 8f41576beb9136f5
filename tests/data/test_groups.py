import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from sktop.data.groups import check_groups


@pytest.mark.parametrize(
    "container", [list, np.array, pd.Series, pd.Categorical, pd.DataFrame, pl.Series, pa.array]
)
@pytest.mark.parametrize("ids", [["z", "a", "z", "m"], [2**60 + 1, 2**60, 2**60 + 1, -1]])
def test_groups_are_numbered_by_their_first_rows(container, ids):
    assert check_groups(container(ids), 4).tolist() == [0, 1, 0, 2]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["a", np.nan], "missing values: 1, the first in row 1"),
        (np.array([1, np.nan]), "missing"),
        (pd.Series(["a", None], dtype="string"), "missing"),
        (pd.to_datetime(["2024-01-01", None]), "missing"),
        (pl.Series([1, None]), "missing"),
        (np.ma.array([1, 2], mask=[0, 1]), "missing"),
        ([1, 2, 3], "each of 2 rows"),
        (np.eye(2), "Join several columns"),
        ("customer", "the column itself"),
        ([[1], [1, 2]], "a string or a number"),
    ],
)
def test_bad_groups(groups, message):
    with pytest.raises(ValueError, match=message):
        check_groups(groups, 2)
