import numpy as np
import torch
from scipy import sparse

from sktop.data.rows import Rows
from sktop.learners.table.bins import bin_edges
from sktop.learners.table.learn_features import learn_features


def learn(X, categories=None):
    n, d = X.shape
    rng = np.random.default_rng(0)
    return learn_features(
        Rows(X), np.arange(n), np.arange(n) % 2, categories or [None] * d, rng,
        n_bins=16, supervised_bins=True,
    )  # fmt: skip


def test_ramps_and_flags_worked_by_hand():
    X = np.array([[0.0, 0, 7], [10, 1, 7], [30, 1, 7], [np.nan, 1, 7]])
    encoding = learn(X, [None, ["a", "b"], None])
    features = encoding(torch.tensor([[20.0, 0, 8], [np.nan, -1, 7]])).dense
    # Ramps over 0-10 and 10-30, "is missing", "is a" and "is b", each minus its mean.
    expected = [[1 - 2 / 3, 0.5 - 1 / 3, -0.25, 0.75, -0.75], [0, 0, 0.75, -0.25, -0.75]]
    np.testing.assert_allclose(features, expected)
    assert encoding.group_sizes().tolist() == [2, 1, 1, 1]


def test_supervised_bins_put_a_step_where_the_class_changes():
    values = np.arange(1000.0)
    codes = ((values >= 137) & (values < 811)).astype(int)
    assert {136, 137, 810, 811} <= set(bin_edges(values, codes, 16, supervised=True))
    assert not {136, 137} & set(bin_edges(values, codes, 16, supervised=False))


def test_wide_tables_get_fewer_bins():
    assert learn(np.random.default_rng(0).normal(size=(200, 700))).n_dense == 700


def test_sparse_rows_stay_sparse_and_match_their_dense_form():
    rng = np.random.default_rng(0)
    X = sparse.hstack(
        [rng.normal(size=(80, 1)), sparse.random(80, 300, 0.01, random_state=0)]
    ).tocsr()
    encoding = learn(X)
    assert set(encoding.ramp_columns.tolist()) == {0}
    assert encoding.n_wide == len(set(X.indices)) - 1
    (dense, bag), expected = encoding.encode(X), encoding.encode(X.toarray())
    torch.testing.assert_close(dense, expected.dense)
    rebuilt = sparse.csr_array((bag.values, bag.columns, bag.starts), shape=expected.wide.shape)
    np.testing.assert_allclose(rebuilt.toarray(), expected.wide)
