"""These names now live in sktop.sampling."""

from sktop.sampling import BalancedSampler, ShuffledSampler  # noqa: F401
