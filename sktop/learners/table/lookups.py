"""Finding a value, or a pair of values, in a sorted table, by operations that ONNX has."""

import torch
from torch import Tensor

_MISSING = -(2.0**30)
_PAIR_BASE = 2.0**-20  # every category's code becomes a fraction


def keys_of(first: Tensor, second: Tensor, is_pair: Tensor) -> Tensor:
    """Return one number for each value, or pair of categories' codes.

    Fractions are rounded to float32, so that a table which passes through it keeps its keys.
    """
    first = torch.where(first == first.floor(), first, first.float().to(first.dtype))
    pairs = first.nan_to_num(-2.0) + _PAIR_BASE * second.nan_to_num(-2.0)
    return torch.where(is_pair, pairs, first.nan_to_num(_MISSING))


def find(keys: Tensor, known: Tensor, bounds: Tensor, most: int) -> Tensor:
    """Return the positions in `known` of keys (..., lookups), or its length where one is absent.

    Lookup j's keys are ``known[bounds[j]:bounds[j + 1]]``: sorted, and from 1 to `most` of them.
    """
    position, last = bounds[:-1].expand(keys.shape), bounds[1:] - 1
    for power in reversed(range((most - 1).bit_length())):
        further = torch.minimum(position + 2**power, last)
        position = torch.where(known[further] <= keys, further, position)
    return torch.where(known[position] == keys, position, known.shape[0])
