"""LibAUC's partial-AUC loss, as a peer. It needs each row's index, so it gets a plain loop."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from benchmarks.papers.networks import mlp
from benchmarks.papers.splits import Rows
from benchmarks.papers.study import Config
from benchmarks.papers.training import recipe
from sktop.sampling import BalancedSampler

Scorer = Callable[[Any], NDArray[np.float64]]


@torch.no_grad()
def _scores(module: nn.Module, X: NDArray[np.float32]) -> NDArray[np.float64]:
    return module(torch.from_numpy(X)).ravel().double().numpy()


def fit_partial_auc(
    train: Rows, config: Config, seed: int, validate: Callable[[Scorer], float]
) -> Scorer:
    """Train with the estimators' batches and schedule, and keep the best epoch by `validate`."""
    from libauc.losses import pAUC_DRO_Loss

    torch.manual_seed(seed)
    X, y = map(torch.from_numpy, train)
    module = mlp(X.shape[1], 1)
    loss = pAUC_DRO_Loss(len(y), margin=1.0, Lambda=config["Lambda"], device="cpu")
    kind, arguments, schedule, timing = recipe(config["optimizer"], config["max_epochs"])
    rates = {name: config[name] for name in ("lr", "weight_decay")}
    optimizer = kind(module.parameters(), fused=True, **rates, **arguments)
    scheduler = schedule(optimizer, **timing)
    sampler = BalancedSampler(train.y, config["batch_size"], seed=seed)
    best, best_score = module, -math.inf
    for epoch in range(config["max_epochs"]):
        for rows in torch.from_numpy(sampler.batches(epoch)).long():
            optimizer.zero_grad()
            # LibAUC's margins are meant for scores between 0 and 1.
            loss(module(X[rows]).sigmoid(), y[rows], rows).backward()
            optimizer.step()
        scheduler.step()
        if (score := validate(partial(_scores, module))) >= best_score:
            best, best_score = copy.deepcopy(module), score
    return partial(_scores, best)
