"""These names now live in sktop.training.callbacks.user."""

from sktop.training.callbacks.user import asks_to_stop, marking_ctrl_c  # noqa: F401
