"""What a fit asks of an accelerator, as far as a CPU can show it."""

from unittest import mock

import pytest
import torch
from torch import nn

from sktop.training.devices import check_bfloat16, to_device
from sktop.training.distributed import Processes
from sktop.training.randomness import seeded
from tests.support import ROOT, binary, quick

SECOND_GPU = torch.device("cuda:1")


@pytest.mark.parametrize(("kind", "expected"), [("cuda", True), ("mps", False)])
def test_only_a_copy_to_cuda_is_not_waited_for(kind, expected):
    tensor = mock.Mock()
    to_device(tensor, torch.device(kind))
    tensor.to.assert_called_once_with(torch.device(kind), non_blocking=expected)
    sources = (ROOT / "sktop").rglob("*.py")
    assert not [path for path in sources if "non_blocking=True" in path.read_text()]


def test_bfloat16_is_refused_where_it_would_be_emulated(monkeypatch):
    capabilities = [(8, 0), (7, 5)]  # an A100 and a T4
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda x: capabilities[x.index])
    check_bfloat16(torch.device("cuda:0"))
    with pytest.raises(ValueError, match="needs bfloat16"):
        check_bfloat16(SECOND_GPU)


def test_an_existing_process_group_gets_its_device():
    group = {"is_initialized": lambda: True, "get_rank": lambda: 1, "get_world_size": lambda: 2}
    with mock.patch.multiple(torch.distributed, **group), mock.patch("torch.cuda.set_device") as to:
        Processes(True, SECOND_GPU)
    to.assert_called_once_with(SECOND_GPU)


def test_every_gpu_is_seeded_and_put_back():
    with mock.patch("torch.cuda") as cuda, seeded(7):
        cuda.manual_seed_all.assert_called_once_with(7)
    cuda.set_rng_state_all.assert_called_once_with(cuda.get_rng_state_all.return_value)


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
