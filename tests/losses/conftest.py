import pytest
import torch

from sktop.losses import accuracy_at_top, base, smooth_top_k, top_k_hinges


@pytest.fixture(autouse=True)
def _seed():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture(params=["cpu", "accelerator"])
def backend(request, monkeypatch):
    """Run a test on the CPU's fast paths, and again on the code that accelerators run."""
    if request.param == "accelerator":
        for module in (accuracy_at_top, base, top_k_hinges, smooth_top_k):
            monkeypatch.setattr(module, "may_read", lambda tensor: False)
    return request.param
