"""These names now live in sktop.losses.rank_reg."""

from sktop.losses.rank_reg import blackbox_rank  # noqa: F401
