import pytest
import torch

from sktop.losses import _arrays, base, smooth_top_k, top_k_hinges


@pytest.fixture(autouse=True)
def _seed():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture(params=["numpy", "torch"])
def backend(request, monkeypatch):
    """Run a test on the CPU's fast paths, and again on the code that accelerators run."""
    if request.param == "torch":
        for module in (_arrays, base, top_k_hinges, smooth_top_k):
            monkeypatch.setattr(module, "uses_numpy", lambda tensor: False)
    return request.param
