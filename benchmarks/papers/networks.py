"""The networks."""

import torch
from torch import nn

from sktop.modules import CosineHead


def mlp(n_features: int, n_outputs: int, width: int = 64, cosine: bool = False) -> nn.Module:
    """Return one hidden layer, for the embeddings."""
    head = (CosineHead if cosine else nn.Linear)(width, n_outputs)
    return nn.Sequential(nn.Linear(n_features, width), nn.ReLU(), head)


def deep_top_push_cnn(n_outputs: int) -> nn.Module:
    """Return the network of the DeepTopPush paper's appendix C, for Fashion-MNIST."""
    # Pooling before ReLU, with channels last, halves the time on a CPU.
    return nn.Sequential(
        *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(50 * 4 * 4, n_outputs)),
    ).to(memory_format=torch.channels_last)
