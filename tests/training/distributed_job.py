"""What each rank runs in ``test_distributed.py``. It also defines the fits for one process."""

import os
import pickle
import sys
from pathlib import Path

import torch
from skorch.callbacks import Callback, Checkpoint, LRScheduler, Unfreezer
from torch import nn

from sktop import RankRegClassifier, TopKClassifier
from tests.support import MLP, binary, multiclass, quick


class Gradients(Callback):
    """Keeps the first step's gradients."""

    first_ = None

    def on_grad_computed(self, net, named_parameters, **kwargs):
        if self.first_ is None:
            self.first_ = [p.grad.clone() for _, p in named_parameters if p.grad is not None]


class Die(Callback):
    def on_epoch_end(self, net, **kwargs):
        if os.environ["RANK"] == "1":
            os._exit(9)


def partly_frozen():
    module = MLP(4, 1)
    module.body.requires_grad_(False)
    return module


def with_batch_norm():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 1))


SGD = {"module": MLP, "optimizer": torch.optim.SGD, "lr": 0.05, "batch_size": 33, "max_epochs": 3}
# These have no dropout or batch statistics, so that two processes must match one.
EXACT = {
    "deep_top_push": {**SGD, "objective": "deep_top_push", "n_members": 2},
    "rank_reg": {**SGD, "cls": RankRegClassifier, "objective": "rank_reg"},
    "noised": {**SGD, "cls": TopKClassifier, "objective": "noised_balanced", "k": 2},
    "unfrozen": {**SGD, "module": partly_frozen, "callbacks": [Unfreezer("body.*", at=2)]},
}
OTHERS = {
    "built-in": {"random_state": None},
    "batch norm": {"module": with_batch_norm},
    "lazy": {"module": nn.LazyLinear(1)},
}


def fit(params, **more):
    X, y = multiclass() if params.get("cls") is TopKClassifier else binary()
    callbacks = [*params.get("callbacks", []), Gradients()]
    model = quick(**{**params, **more, "callbacks": callbacks}).fit(X, y)
    return {
        "gradients": model.net_.callbacks_[-1][1].first_,
        "decisions": model.decision_function(X),
        "threshold": getattr(model, "threshold_", 0.0),
    }


def main(folder):
    rank = int(os.environ["RANK"])
    results = {name: fit(params, distributed=True) for name, params in (EXACT | OTHERS).items()}
    # A plain fit on one rank alone would hang if it were caught up in the job.
    results["alone"] = fit(EXACT["rank_reg"]) if rank == 1 else None
    for epochs in (2, 3):
        more = {"checkpoint": folder / "fit.pt", "max_epochs": epochs}
        results["resumed"] = fit(EXACT["rank_reg"], distributed=True, **more)
    best = Checkpoint(lambda net: len(net.history) == 1, dirname=folder, load_best=True)
    results["best of one rank"] = fit({**SGD, "callbacks": [best][rank:]}, distributed=True)
    results["refusals"], schedule = [], [LRScheduler("StepLR", step_size=1)][rank:]
    for params, seed in [({}, rank), ({"lr": 0.1 + rank}, 0), ({"callbacks": schedule}, 0)]:
        try:
            quick(distributed=True, **params).fit(*binary(seed=seed))
        except ValueError as error:
            results["refusals"].append(str(error))
    (folder / f"{rank}.pkl").write_bytes(pickle.dumps(results))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    if sys.argv[1] == "die":
        quick(distributed=True, callbacks=[Die()]).fit(*binary())
    else:
        main(Path(sys.argv[1]))
