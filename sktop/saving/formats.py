"""Moved to `sktop.migrations`."""

from sktop.migrations import FORMAT_VERSION, stamp, upgrade

__all__ = ["FORMAT_VERSION", "stamp", "upgrade"]
