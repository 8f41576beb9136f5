"""What differs between the CPU, CUDA and MPS."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from the CPU. Only CUDA promises to read a temporary safely without being waited for."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def check_bfloat16(device: torch.device) -> None:
    """Refuse a GPU that would only emulate bfloat16, more slowly than it runs float32."""
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0):
        raise ValueError("mixed_precision needs bfloat16, which this GPU lacks. Unset it.")


@contextmanager
def naming_missing_operators() -> Iterator[None]:
    """Say what to do where MPS lacks an operator, as older releases lack that of sparse input."""
    try:
        yield
    except NotImplementedError as error:
        if "MPS" not in str(error):
            raise
        raise ValueError(
            f'torch {torch.__version__} cannot run this network on MPS. Use device="cpu", or a '
            f"newer torch. It says: {error}"
        ) from error
