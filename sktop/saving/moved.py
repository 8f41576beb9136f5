"""Moved to `sktop.migrations`."""

from sktop.migrations import register_old_paths as keep_saved_paths

__all__ = ["keep_saved_paths"]
