"""LibAUC's partial-AUC loss, as a peer. It needs each row's index, so it gets a plain loop."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from benchmarks.papers.fashion import to_pixels
from benchmarks.papers.networks import deep_top_push_cnn
from benchmarks.papers.splits import Rows
from benchmarks.papers.study import Config
from sktop.sampling import BalancedSampler

Scorer = Callable[[NDArray[np.uint8]], NDArray[np.float64]]


@torch.no_grad()
def _scores(module: nn.Module, images: NDArray[np.uint8]) -> NDArray[np.float64]:
    batches = to_pixels(images).split(128)
    return torch.cat([module(batch) for batch in batches]).ravel().double().numpy()


def fit_partial_auc(
    train: Rows, config: Config, seed: int, validate: Callable[[Scorer], float]
) -> Scorer:
    """Train with the estimators' batches and schedule, and keep the best epoch by `validate`."""
    from libauc.losses import pAUC_DRO_Loss

    torch.manual_seed(seed)
    module = deep_top_push_cnn(1)
    loss = pAUC_DRO_Loss(
        len(train.y), margin=config["margin"], Lambda=config["Lambda"], device="cpu"
    )
    optimizer = torch.optim.AdamW(module.parameters(), config["lr"], fused=True)
    steps = config["epochs"] * math.ceil(len(train.y) / config["batch_size"])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    sampler = BalancedSampler(train.y, config["batch_size"], seed=seed)
    best, best_score = module, -math.inf
    for epoch in range(config["epochs"]):
        for rows in sampler.batches(epoch).astype(np.int64):
            optimizer.zero_grad()
            # LibAUC's margins are meant for scores between 0 and 1.
            scores = module(to_pixels(train.X[rows])).sigmoid()
            loss(scores, torch.from_numpy(train.y[rows]), torch.from_numpy(rows)).backward()
            optimizer.step()
            schedule.step()
        score = validate(lambda images: _scores(module, images))
        if score >= best_score:
            best, best_score = copy.deepcopy(module), score
    return lambda images: _scores(best, images)
