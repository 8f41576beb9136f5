"""These names now live in sktop.losses."""

from sktop.losses import ImbalancedNoisedTopKLoss, NoisedTopKLoss, noised_kth_largest  # noqa: F401
