"""The training schedule that all methods of an experiment share."""

import math
from typing import Any

from skorch.callbacks import LRScheduler
from torch.optim.lr_scheduler import CosineAnnealingLR


def cosine_schedule(n_rows: int, epochs: int, batch_size: int) -> dict[str, Any]:
    """Return an estimator's arguments for a learning rate that falls to 0 along a cosine.

    Every epoch runs, and the weights of the best one on the validation rows are kept.
    """
    steps = epochs * math.ceil(n_rows / batch_size)
    return {
        "batch_size": batch_size,
        "max_epochs": epochs,
        "early_stopping": epochs,
        "callbacks": [LRScheduler(CosineAnnealingLR, T_max=steps, step_every="batch")],
    }
