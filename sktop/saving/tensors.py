"""Saving the user's torch modules with numpy arrays in place of their tensors.

Such a file opens without the device that the module was on, and skops can write it.
"""

import copy
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from sktop.data.arrays import to_numpy


class StoredTensor:
    """A tensor as it is saved.

    Its name and attributes are part of the format. A deep copy of it is the tensor again, so one
    deep copy of a saved module restores every reference to it, tied weights included.
    """

    __module__ = "sktop.persistence"  # the name in saved models

    def __init__(self, tensor: Tensor) -> None:
        self.dtype = str(tensor.dtype).removeprefix("torch.")
        self.array = to_numpy(tensor)
        self.is_parameter = isinstance(tensor, nn.Parameter)
        self.requires_grad = tensor.requires_grad

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        tensor = torch.from_numpy(self.array.copy(order="K")).to(getattr(torch, self.dtype))
        return nn.Parameter(tensor, self.requires_grad) if self.is_parameter else tensor


def pack(value: Any) -> Any:
    """Return a value with the tensors of any module in it as arrays, and all else as it is."""
    if type(value) is dict:
        return {key: pack(part) for key, part in value.items()}
    if type(value) is list and all(isinstance(part, nn.Module) for part in value):
        return [pack(part) for part in value]
    if not isinstance(value, nn.Module):
        return value
    attributes = (x for part in value.modules() for x in vars(part).values())
    tensors = [x for x in chain(value.parameters(), value.buffers(), attributes) if _is_plain(x)]
    try:
        # deepcopy takes the objects in its memo as the finished copies of those ids.
        return copy.deepcopy(value, {id(tensor): StoredTensor(tensor) for tensor in tensors})
    except (AttributeError, TypeError):  # the module computes with its tensors when it is copied
        return copy.deepcopy(value).cpu()


def _is_plain(value: Any) -> bool:
    """Return whether a value is a dense tensor that a numpy array can stand for."""
    if type(value) not in (Tensor, nn.Parameter):
        return False
    return value.layout == torch.strided and not (value.is_quantized or value.is_meta)


def unpack(value: Any) -> Any:
    """Undo `pack`. Modules come back on the CPU."""
    if type(value) is dict:
        return {key: unpack(part) for key, part in value.items()}
    if type(value) is list and all(isinstance(part, nn.Module) for part in value):
        return [unpack(part) for part in value]
    return copy.deepcopy(value) if isinstance(value, nn.Module) else value
