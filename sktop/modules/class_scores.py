"""The scores that PredictionSetClassifier takes from a neural estimator, for export."""

import torch
from torch import Tensor, nn


class ClassScores(nn.Module):
    """An estimator's decision values, with one column for each class even if there are two."""

    casts_its_input = True

    def __init__(self, decider: nn.Module) -> None:
        super().__init__()
        self.decider = decider

    def forward(self, *args: Tensor, **kwargs: Tensor) -> Tensor:
        values = self.decider(kwargs or args[0])
        return torch.stack([-values, values], dim=1) if values.ndim == 1 else values
