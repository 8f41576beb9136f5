"""Spot the eights among images of digits with your own CNN, at one false alarm in a hundred.

X stays an array of uint8 images. The two transforms turn a batch of them into the network's input.
"""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

from sktop import DeepTopPushClassifier


class DigitNet(nn.Sequential):
    """A small CNN. The estimator supplies `n_outputs`, and `module_params` the rest."""

    def __init__(self, n_outputs: int, width: int) -> None:
        super().__init__(
            nn.Conv2d(1, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, 2 * width, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(2 * width * 4 * 4, n_outputs),
        )


def to_pixels(images: NDArray[np.uint8]) -> Tensor:
    """Turn images (rows, 8, 8) with values up to 16 into floats (rows, 1, 8, 8) up to 1."""
    return torch.from_numpy(images)[:, None] / 16


def to_shifted_pixels(images: NDArray[np.uint8]) -> Tensor:
    """Also move the batch by up to a pixel. The estimator seeds torch for each batch."""
    top, left = torch.randint(3, (2,)).tolist()
    return F.pad(to_pixels(images), (1, 1, 1, 1))[..., top : top + 8, left : left + 8]


def main(small: bool = False) -> dict[str, float]:
    digits = load_digits()
    images, is_eight = digits.images.astype(np.uint8), digits.target == 8
    X_train, X_test, y_train, y_test = train_test_split(
        images, is_eight, test_size=0.3, stratify=is_eight, random_state=0
    )
    model = DeepTopPushClassifier(
        fpr=0.01,
        module=DigitNet,
        module_params={"width": 8 if small else 32},
        train_transform=to_shifted_pixels,
        eval_transform=to_pixels,
        lr=0.01 if small else 0.003,
        batch_size=32,
        early_stopping=5 if small else True,
        random_state=0,
    ).fit(X_train, y_train)

    flagged = model.predict(X_test)
    result = {
        "tpr": float(flagged[y_test].mean()),
        "fpr": float(flagged[~y_test].mean()),
        "tpr_at_fpr": model.score(X_test, y_test),
    }
    print(f"After {len(model.history_)} epochs, the weights of {model.objective_!r} were kept.")
    print(f"It flags {result['tpr']:.1%} of new eights and {result['fpr']:.1%} of other digits.")
    print(f"The best threshold for these rows would catch {result['tpr_at_fpr']:.1%} at 1% FPR.")
    return result


if __name__ == "__main__":
    main()
