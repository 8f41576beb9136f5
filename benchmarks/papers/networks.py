"""The networks. They keep channels last and pool before ReLU, which halves their time on a CPU."""

import torch
from torch import nn

from sktop.modules import CosineHead


def _channels_last(*layers: nn.Module) -> nn.Module:
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def _head(n_features: int, n_outputs: int, cosine: bool) -> nn.Module:
    return (CosineHead if cosine else nn.Linear)(n_features, n_outputs)


def deep_top_push_cnn(n_outputs: int) -> nn.Module:
    """Return the network of the DeepTopPush paper's appendix C."""
    return _channels_last(
        *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(50 * 4 * 4, n_outputs)),
    )


def small_cnn(n_outputs: int, width: int = 8, cosine: bool = False) -> nn.Module:
    """Return two strided convolutions and a dense layer, in place of the papers' large networks."""
    return _channels_last(
        *(nn.Conv2d(1, width, 5, stride=2, padding=2), nn.ReLU()),
        *(nn.Conv2d(width, 2 * width, 3, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(2 * width * 6 * 6, 16 * width), nn.ReLU()),
        _head(16 * width, n_outputs, cosine),
    )


def bag_of_words_mlp(
    n_features: int, n_outputs: int, dropout: float = 0.5, cosine: bool = False
) -> nn.Module:
    """Return one hidden layer over TF-IDF values."""
    hidden = (nn.Linear(n_features, 128), nn.ReLU(), nn.Dropout(dropout))
    return nn.Sequential(*hidden, _head(128, n_outputs, cosine))
