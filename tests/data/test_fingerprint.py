from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import sparse
from skorch.callbacks import LRScheduler
from torch import nn

from sktop.data.fingerprint import fingerprint, saved_fingerprint
from sktop.data.rows import as_rows
from sktop.losses import BinaryLoss, RankRegLoss
from tests.support import MLP


def scaled(by):
    return lambda x: x * by


@pytest.mark.parametrize(
    "make",
    [
        lambda i: as_rows(np.array([[0.0, i]])),
        lambda i: as_rows(sparse.csr_array([[0.0, i]])),
        lambda i: as_rows(pd.DataFrame({"a": ["x", str(i)]})),
        lambda i: as_rows([{"size": i}, {"tags": [1, 2]}]),
        lambda i: MLP(4, i),
        lambda i: partial(MLP, width=i),
        lambda i: LRScheduler("StepLR", step_size=i),
        scaled,
        lambda i: scaled(torch.tensor(i)),
        lambda i: nn.BCEWithLogitsLoss(pos_weight=torch.tensor(float(i))),
        lambda i: nn.CrossEntropyLoss(label_smoothing=i / 10),
        lambda i: RankRegLoss(base=BinaryLoss("w_bce", (9, i))),
        lambda i: as_rows(
            pd.DataFrame({"a": pd.period_range("2024", periods=3, freq="M")[:: 3 - 2 * i]})
        ),
        lambda i: as_rows([pd.Timestamp(2024, 1, i), pd.Timestamp(2024, 1, 3 - i)]),
        lambda i: as_rows(pd.DataFrame({"a": [pd.Timestamp(0, tz=["UTC", "Asia/Tokyo"][i - 1])]})),
        lambda i: pd.Series([0, i]),
        lambda i: as_rows(pd.DataFrame({"a": [[0.0, i], None, np.ones(2)]})),
        lambda i: as_rows(pd.DataFrame({"a": [np.r_[np.zeros(2000), i, np.zeros(2000)], None]})),
        lambda i: as_rows(pl.DataFrame({"a": [[0.0, float(i)], None]})),
        lambda i: as_rows(pl.DataFrame({"a": [[0, i], None]}, {"a": pl.Array(pl.Int8, 2)})),
        lambda i: as_rows(pa.table({"a": [[0.0, i], None]})),
        lambda i: as_rows(pd.DataFrame({"a": pd.cut([0.5, i], [0, 1, 2])})),
        lambda i: as_rows(pl.DataFrame({"a": [2**100 + i, None]}, {"a": pl.Int128})),
    ],
)
def test_equal_content_gives_one_digest_and_other_content_another(make):
    assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))


def test_saved_digests_never_change():
    frame = pd.DataFrame({"a": [1.5, 2.5], "b": [pd.Period("2024-01"), pd.Period("2024-02")]})
    values = frame, np.arange(3, dtype=np.int8), None, {"width": 3, "layer": nn.ReLU()}, MLP
    assert saved_fingerprint(*values)[:16] == "a056681a7967985d"
