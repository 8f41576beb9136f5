from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from skorch.callbacks import LRScheduler

from sktop.data.fingerprint import fingerprint
from sktop.data.rows import as_rows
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
    ],
)
def test_equal_content_gives_one_digest_and_other_content_another(make):
    assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))
