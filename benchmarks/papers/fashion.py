"""Fashion-MNIST, read from its four original files."""

import gzip
import struct
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from benchmarks.papers.splits import Rows

# The mean and standard deviation of the training pixels.
_MEAN, _DEVIATION = 72.9, 90.0


def read_idx(path: Path) -> NDArray[np.uint8]:
    """Read a gzipped IDX file of unsigned bytes."""
    raw = gzip.decompress(path.read_bytes())
    if raw[:3] != b"\0\0\x08":
        raise ValueError(f"{path} is not an IDX file of bytes.")
    shape = struct.unpack_from(f">{raw[3]}I", raw, 4)
    return np.frombuffer(raw, np.uint8, offset=4 + 4 * len(shape)).reshape(shape).copy()


def load_fashion(folder: Path) -> tuple[Rows, Rows]:
    """Return the training and the test images, as uint8 of shape (rows, 28, 28)."""
    if not (folder / "train-images-idx3-ubyte.gz").exists():
        raise FileNotFoundError(
            f"{folder} does not hold Fashion-MNIST. Name the folder of its four .gz files, which "
            "Debian's dataset-fashion-mnist puts in /usr/share/datasets/fashion-mnist."
        )
    train, test = (
        Rows(
            read_idx(folder / f"{part}-images-idx3-ubyte.gz"),
            read_idx(folder / f"{part}-labels-idx1-ubyte.gz").astype(np.int64),
        )
        for part in ("train", "t10k")
    )
    return train, test


def to_pixels(images: NDArray[np.uint8]) -> Tensor:
    """Turn a batch of images into standardised floats of shape (rows, 1, 28, 28)."""
    return torch.from_numpy(images)[:, None].float().sub_(_MEAN).div_(_DEVIATION)
