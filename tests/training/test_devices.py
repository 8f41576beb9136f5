"""Devices and threads, as far as a CPU can show them."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from sktop import RankRegClassifier, TopKClassifier
from sktop.training.devices import torch_threads
from tests.support import MLP, binary, quick, table


@pytest.mark.parametrize(
    ("params", "make"),
    [
        ({}, table),
        ({"cls": TopKClassifier, "objective": "noised_balanced"}, binary),
        ({"cls": RankRegClassifier, "module": MLP}, binary),
    ],
    ids=["built-in", "top-k", "own"],
)
def test_the_default_device_has_no_say(params, make):
    X, y = make()
    expected = quick(**params).fit(X, y).decision_function(X)
    torch.set_default_device("meta")  # it stands for a GPU: any tensor made there is of no use
    try:
        model = quick(**params).fit(X, y)
        found = pickle.loads(pickle.dumps(model)).decision_function(X)
        assert torch.empty(1).is_meta
    finally:
        torch.set_default_device(None)
    np.testing.assert_array_equal(found, expected)


def test_a_thread_count_holds_for_one_thread_and_one_block():
    def counts():
        with ThreadPoolExecutor(1) as pool:
            return torch.get_num_threads(), pool.submit(torch.get_num_threads).result()

    own, default = counts()
    with torch_threads(3):
        with torch_threads(2):
            assert counts() == (2, default)
        assert counts() == (3, default)
    assert counts() == (own, default)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_fit_with_dropout_on_cuda_repeats_and_leaves_the_generator_alone():
    (X, y), before = binary(), torch.cuda.get_rng_state()
    model = quick(module=MLP, module_params={"dropout": 0.3}, device="cuda")
    first, again = (model.fit(X, y).score_samples(X) for _ in range(2))
    np.testing.assert_allclose(first, again, atol=1e-5)
    assert torch.equal(torch.cuda.get_rng_state(), before)


class FrozenLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.frozen = nn.Sequential(nn.BatchNorm1d(1), nn.LSTM(4, 1, batch_first=True))
        self.frozen.requires_grad_(False)

    def forward(self, x):
        norm, lstm = self.frozen
        assert lstm.training == torch.is_grad_enabled()  # as cuDNN demands
        assert not norm.training
        return self.frozen(self.first(x)[:, None])[0][:, 0]


def test_a_frozen_lstm_passes_gradients_in_training_mode():
    module = FrozenLSTM()
    fitted = quick(module=module).fit(*binary()).module_
    assert not torch.equal(fitted.first.weight, module.first.weight)
    torch.testing.assert_close(fitted.frozen.state_dict(), module.frozen.state_dict())


class LacksAnOperator(nn.Linear):
    def forward(self, x):
        raise NotImplementedError("'aten::_embedding_bag' is not implemented for the MPS device.")


def test_an_operator_that_mps_lacks_is_named_with_the_remedy():
    with pytest.raises(ValueError, match=r'device="cpu".*_embedding_bag'):
        quick(module=LacksAnOperator(4, 1)).fit(*binary())
