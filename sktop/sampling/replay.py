"""These names now live in sktop.sampling."""

from sktop.sampling import CarriedThresholdRow, PositiveBuffer  # noqa: F401
from sktop.sampling import ReplayBuffer as CarriedRows  # noqa: F401
