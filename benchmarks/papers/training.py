"""The optimizers, each with its schedule, and a fit of an estimator with one of them."""

import math
from typing import Any

from skorch.callbacks import LRScheduler
from torch.optim import SGD, AdamW, Optimizer
from torch.optim.lr_scheduler import CosineAnnealingLR, MultiStepLR

from benchmarks.papers.splits import Split
from benchmarks.papers.study import Config


def recipe(name: str, epochs: int) -> tuple[type[Optimizer], Config, Any, Config]:
    """Return an optimizer and a schedule over the epochs, each with its arguments."""
    nesterov = {"momentum": 0.9, "nesterov": True}
    return {
        "sgd": (SGD, {}, MultiStepLR, {"milestones": []}),
        "nesterov": (SGD, nesterov, MultiStepLR, {"milestones": [epochs // 2, 3 * epochs // 4]}),
        "adamw": (AdamW, {}, CosineAnnealingLR, {"T_max": epochs}),
    }[name]


def train(model: Any, split: Split, config: Config, seed: int) -> Any:
    """Run every epoch, and by default keep the best one on the validation rows."""
    own = {"early_stopping": config["max_epochs"], **config}
    # A schedule starts afresh in the second of the two stages that share the epochs of "auto".
    epochs = math.ceil(own["max_epochs"] / (2 if own["objective"] == "auto" else 1))
    optimizer, arguments, schedule, timing = recipe(own.pop("optimizer"), epochs)
    model.set_params(
        optimizer=optimizer,
        optimizer_params=arguments | {"fused": True},
        callbacks=[LRScheduler(schedule, **timing)],
        random_state=seed,
        **own,
    )
    return model.fit(*split.train, X_val=split.valid.X, y_val=split.valid.y)
