"""Labels and decisions of a log, in the forms in which people store them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from sktop.metrics.logs import read_log

nan = np.nan


@pytest.mark.parametrize(
    ("y_true", "y_pred", "pos_label"),
    [
        ([1, 0, None, 1], [None, 1, 1, 0], None),
        (np.array([1, -1, nan, 1]), np.array([nan, 1, 1, 0]), None),
        ([0, 1, None, 0], [None, 0, 0, 1], 0),
        ([0, 1, None, 0], [None, True, True, False], 0),
        ([False, True, None, False], [None, False, False, True], False),
        (["bad", "ok", nan, "bad"], [nan, "bad", "bad", "ok"], "bad"),
        (np.array(["bad", "ok", nan, "bad"]), [nan, 1, 1, 0], "bad"),
        (np.array(["bad", "ok", "", "bad"]), [nan, 1.0, 1.0, 0.0], "bad"),
        (pd.array(["bad", "ok", pd.NA, "bad"]), pd.array([pd.NA, True, True, False]), "bad"),
        (pd.Series(["bad", "ok", None, "bad"], dtype="category"), pd.array([None, 1, 1, 0]), "bad"),
        (pl.Series(["bad", "ok", None, "bad"]), pl.Series([None, True, True, False]), "bad"),
        (np.ma.masked_equal([1, 0, 9, 1], 9), np.ma.masked_equal([9, 1, 1, 0], 9), None),
    ],
)
def test_every_form_of_a_log_reads_alike(y_true, y_pred, pos_label):
    log = read_log(y_true, y_pred, pos_label)
    expected = [[1, 0, 0, 1], [1, 1, 0, 1], [0, 1, 1, 0], [0, 1, 1, 1]]
    assert np.array_equal(log[:4], expected)


def test_a_third_label_is_a_class_if_the_decisions_hold_it():
    assert read_log(list("abc"), list("acb"), "a").is_positive.tolist() == [True, False, False]


def test_a_young_log_may_lack_positives_labels_or_decisions():
    assert not read_log(["ok", None], ["ok", "ok"], "bad").is_positive.any()
    assert read_log(None, ["ok", "bad"], "bad").is_flagged.tolist() == [False, True]
    assert not read_log(["ok", "bad"], [None, None], "bad").is_decided.any()
    assert not read_log(["bad", None], ["ok", "ok"], "bad").is_flagged.any()


@pytest.mark.parametrize(
    ("y_true", "y_pred", "pos_label", "message"),
    [
        ([], [], None, "log is empty"),
        ([0, 1], [0], None, "2 rows, but y_pred has 1"),
        (["bad", "ok"], [True, False], None, "Name it with pos_label"),
        (["bad", "ok"], [True, False], "fraud", "not among the labels"),
        (["Bad ", None], [True, False], "bad", "one spelling"),
        ([0, 0], [0, 0], "fraud", "not among the labels"),
        (["bad", "ok"], ["review", "ok"], "bad", "True for an alert"),
        (["bad", "ok", "pending"], [True, False, True], "bad", "Write None or NaN"),
        (["bad", "ok", "NaN"], ["bad", "ok", "bad"], "bad", "Write None or NaN"),
        ([1, 0, -1], [1, 0, 1], None, "Write None or NaN"),
        ([1, 0, -1], [1, 0, 1], 1, "Write None or NaN"),
        ([0, 1], [0.2, 0.7], None, "continuous"),
    ],
)
def test_an_unclear_log_is_refused(y_true, y_pred, pos_label, message):
    with pytest.raises(ValueError, match=message):
        read_log(y_true, y_pred, pos_label)
