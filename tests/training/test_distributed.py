"""Fits and searches over several processes, all on the loopback interface."""

import pickle
import socket
import subprocess
import sys

import joblib
import numpy as np
import pytest
import torch
from dask.distributed import Client, LocalCluster
from sklearn.model_selection import GridSearchCV

from sktop.metrics import tpr_at_fpr_scorer
from tests.support import ENVIRONMENT, binary, python, quick
from tests.training import distributed_job as job

pytestmark = pytest.mark.slow

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def test_two_ranks_under_torchrun_match_one_process(tmp_path):
    address = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", "2", *address]
    python(*launch, job.__file__, tmp_path, env=LOOPBACK)
    first, second = (pickle.loads((tmp_path / f"{rank}.pkl").read_bytes()) for rank in (0, 1))
    for name in [*job.EXACT, *job.OTHERS, "resumed", "best of one rank"]:
        np.testing.assert_array_equal(first[name]["decisions"], second[name]["decisions"], name)
        assert first[name]["threshold"] == second[name]["threshold"]
    for name, params in job.EXACT.items():
        alone = job.fit(params)
        torch.testing.assert_close(first[name]["gradients"], alone["gradients"])
        np.testing.assert_allclose(first[name]["decisions"], alone["decisions"], atol=1e-4)
    np.testing.assert_array_equal(first["resumed"]["decisions"], first["rank_reg"]["decisions"])
    np.testing.assert_allclose(
        second["alone"]["decisions"], first["rank_reg"]["decisions"], atol=1e-4
    )
    assert first["refusals"] == second["refusals"]
    assert "different data" in first["refusals"][0]
    assert "different lr" in first["refusals"][1]
    assert "different callbacks" in first["refusals"][2]


def test_when_a_rank_dies_the_other_fails():
    # Without torchrun, which would kill the survivor itself.
    env = {**ENVIRONMENT, **LOOPBACK, "WORLD_SIZE": "2"}
    env.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port())
    command = [sys.executable, job.__file__, "die"]
    ranks = [subprocess.Popen(command, env={**env, "RANK": rank}) for rank in "01"]
    try:
        assert [rank.wait(timeout=120) for rank in ranks] == [1, 9]
    finally:
        for rank in ranks:
            rank.kill()


def test_a_search_on_a_dask_cluster_matches_one_process():
    X, y = binary()
    grid = {"module__hidden_sizes": [(4,), (8, 8)]}
    search = GridSearchCV(quick(), grid, scoring=tpr_at_fpr_scorer(0.1), cv=2, error_score="raise")
    expected = search.fit(X, y).cv_results_["mean_test_score"]
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            search.set_params(n_jobs=-1).fit(X, y)
        assert any(client.run(lambda: "sktop.training.loop" in sys.modules).values())
    np.testing.assert_array_equal(search.cv_results_["mean_test_score"], expected)
    assert np.ptp(expected) > 0
