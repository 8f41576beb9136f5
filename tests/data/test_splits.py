import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sktop.data.splits import Folds


@given(st.lists(st.integers(1, 40), min_size=2, max_size=5), st.floats(0.01, 0.99), st.booleans())
def test_every_member_divides_all_rows_and_trains_on_every_class(sizes, fraction, every_class):
    codes = np.repeat(np.arange(len(sizes)), sizes)
    rows = np.arange(len(codes))
    folds = Folds(rows, codes, fraction, np.random.default_rng(0), every_class=every_class)
    for member in range(4):
        training, validation = folds.split(member)
        assert sorted([*training, *validation]) == rows.tolist()
        assert set(codes[training]) == set(codes)
        if every_class:
            assert set(codes[validation]) == {c for c, size in enumerate(sizes) if size > 1}


def test_members_validate_on_different_rows_in_proportion():
    codes = np.repeat([0, 1], [80, 16])
    folds = Folds(np.arange(96), codes, 0.125, np.random.default_rng(0), every_class=True)
    validation = [folds.split(member)[1] for member in range(8)]
    assert all(np.bincount(codes[rows]).tolist() == [10, 2] for rows in validation)
    assert sorted(np.concatenate(validation)) == list(range(96))
