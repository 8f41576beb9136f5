import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.exceptions import DataConversionWarning

from sktop.data.labels import check_labels, encode_labels, positive_index
from sktop.data.weights import check_weights

CONTAINERS = [
    list,
    tuple,
    np.array,
    lambda v: np.array(v, dtype=object),
    pd.Series,
    pd.Categorical,
    pd.array,
    lambda v: pd.Series(v).convert_dtypes(dtype_backend="pyarrow"),
    pl.Series,
    pa.array,
    lambda v: pa.chunked_array([v[:1], v[1:]]),
    lambda v: pa.array(v).dictionary_encode(),
]


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers_keep_values_and_types(container):
    for values in (["ok", "fraud", "ok"], [True, False, True], [7, 5, 7], [1.0, -1.0, 1.0]):
        classes, codes = encode_labels(container(values))
        assert classes.tolist() == sorted(set(values))
        assert codes.tolist() == [1, 0, 1]
        assert classes.dtype != object or isinstance(values[0], str)


@pytest.mark.parametrize("container", CONTAINERS)
def test_missing_labels_are_located(container):
    for values in (["a", None, "b"], [1, None, 0], [True, None, False]):
        with pytest.raises(ValueError, match=r"missing labels.*row 1"):
            check_labels(container(values))


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    assert check_labels(torch.tensor([1.0, 0.0], requires_grad=True)).tolist() == [1, 0]
    assert check_weights(torch.tensor([1, 2], dtype=torch.bfloat16), 2).tolist() == [1, 2]


def test_column_vector_warns():
    with pytest.warns(DataConversionWarning):
        assert check_labels(pd.DataFrame({"y": ["a", "b"]})).tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "y_val should be a 1d array"),
        ([], "no rows"),
        (np.eye(3), "argmax"),
        ([0, 0.5], r"continuous \(0.5 in row 1\)"),
        ([0, np.inf], "infinity"),
        (["a", float("nan")], "missing"),
        (np.ma.array([0, 1], mask=[0, 1]), "missing"),
        (["a", 1], "int and str"),
        (np.array(["2020-01-01"], dtype="datetime64[D]"), "Unknown label type"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        check_labels(labels, name="y_val")


def test_lookalikes_among_several_classes_warn_and_stay_apart():
    with pytest.warns(UserWarning, match=r"\['Fraud', 'fraud '\]"):
        assert len(encode_labels(["Fraud", "fraud ", "ok", "late"])[0]) == 4


@pytest.mark.parametrize("twin", ["Fraudé ", "fraudé.", "fraude\u0301", "FRAUDÉ"])
def test_another_spelling_of_the_positive_label_is_refused(twin):
    with pytest.raises(ValueError, match="one spelling"):
        encode_labels(["fraudé", twin, "ok"])
    classes = ["fraudé", twin, "ok", "late"]
    with pytest.raises(ValueError, match="one spelling"):
        positive_index(classes, "fraudé")
    assert positive_index(classes, "late") == 3


@pytest.mark.filterwarnings("error")
def test_letters_in_both_cases_are_different_classes():
    classes, _ = encode_labels(list("abcdefABCDEF"))
    assert (len(classes), positive_index(classes, "a")) == (12, 6)


@pytest.mark.filterwarnings("error")
def test_genotypes_are_three_classes():
    assert encode_labels(["aa", "Aa", "AA", "aa"])[0].tolist() == ["AA", "Aa", "aa"]


def test_one_long_label_does_not_pad_the_others():
    assert check_labels(["a"] * 99 + ["b" * 20_000]).nbytes == 100 * 8


@given(st.lists(st.integers(-(2**62), 2**62), min_size=1))
def test_codes_restore_the_labels(labels):
    classes, codes = encode_labels(labels)
    assert classes[codes].tolist() == labels


@pytest.mark.parametrize(("n_classes", "dtype"), [(128, np.int8), (129, np.int16)])
def test_long_labels_get_small_codes(n_classes, dtype):
    labels = np.sort(np.arange(600_000) % n_classes)
    codes = encode_labels(3.0 * labels)[1]
    assert codes.dtype == dtype
    assert_array_equal(codes, labels)


@pytest.mark.parametrize("container", [pd.Series, pd.Categorical, pl.Series, pa.array])
def test_long_text_columns_share_their_strings(container, monkeypatch):
    monkeypatch.setattr("sktop.data.labels._CHUNK", 100)
    values = ["ok", "fraud", "ok"] * 90
    labels = check_labels(container(values))
    assert labels.tolist() == values
    assert labels[0] is labels[-1]
    with pytest.raises(ValueError, match="row 270"):
        check_labels(container([*values, None]))


def test_weights_are_a_copy():
    weights = np.array([1.0, 0.0])
    assert not np.shares_memory(check_weights(weights, 2), weights)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], "row 1 has -1"),
        ([np.nan, 1], "row 0 has nan"),
        ([1, np.inf], "finite"),
        ([0, 0], "zero"),
        ([1, 1, 1], r"shape \(2,\)"),
        ([[1], [1]], r"shape \(2,\)"),
        (["a", "b"], "number"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        check_weights(weights, 2)


@pytest.mark.parametrize(
    ("classes", "pos_label", "counts", "expected"),
    [
        ([0, 1], None, [1, 9], 1),
        ([-1.0, 1.0], None, None, 1),
        ([False, True], None, [1, 9], 1),
        ([0, 1], 0, None, 0),
        ([1, 2], None, [9, 1], 1),
        (["fraud", "ok"], None, [1, 9], 0),
        (["fraud", "ok"], None, [5, 5], 1),
        (["a", "b", "c"], "c", None, 2),
    ],
)
def test_positive_class(classes, pos_label, counts, expected):
    assert positive_index(np.array(classes), pos_label, counts) == expected


@pytest.mark.parametrize(
    ("classes", "pos_label", "counts", "message"),
    [
        ([1, 2], None, None, "Name it with pos_label"),
        ([0, 1, 2], None, [1, 2, 3], "Name it with pos_label"),
        ([0, 1], "1", None, "'1' is not among"),
        ([1], None, [3], "one class"),
    ],
)
def test_no_positive_class(classes, pos_label, counts, message):
    with pytest.raises(ValueError, match=message):
        positive_index(classes, pos_label, counts)
