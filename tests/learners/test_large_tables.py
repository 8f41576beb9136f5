"""What the built-in network does otherwise on large tables, here with the limits lowered."""

import pytest
import torch
from skorch.callbacks import Callback

from sktop.learners.table import defaults
from tests.support import binary, quick


class Threads(Callback):
    def on_epoch_end(self, net, **_):
        net.history.record("threads", torch.get_num_threads())


@pytest.mark.parametrize(
    ("limits", "n_networks", "n_members", "n_threads"),
    [((5000, 100, 200), 3, 2, 1), ((2000, 100, 5000), 3, 1, 2), ((2000, 100, 200), 1, 1, 2)],
    ids=["ordinary", "large", "very large"],
)
def test_a_large_table_gets_fewer_networks_and_the_threads_of_n_jobs(
    limits, n_networks, n_members, n_threads, monkeypatch
):
    names = "_LARGE_ROWS", "_LARGE_RARE_ROWS", "_VERY_LARGE_RARE_ROWS"
    for name, limit in zip(names, limits, strict=True):
        monkeypatch.setattr(defaults, name, limit)
    model = quick(n_members=None, n_jobs=2, max_epochs=1, cross_fit=False, callbacks=[Threads()])
    networks = model.fit(*binary(3000)).module_.networks
    assert [network.n_members for network in networks] == [n_members] * n_networks
    assert model.history_[0]["threads"] == n_threads
