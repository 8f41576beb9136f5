"""Batch samplers, and memories of rows that are carried from one batch to the next.

All of them hold only row indices, and have a ``state_dict``.
"""

from sktop.sampling.replay import CarriedThresholdRow, PositiveBuffer
from sktop.sampling.samplers import BalancedSampler, ShuffledSampler

__all__ = ["BalancedSampler", "CarriedThresholdRow", "PositiveBuffer", "ShuffledSampler"]
