"""Reading and splitting rows, columns and labels, without torch. Only `TableEncoder` is public."""

from sktop.data.encoder import TableEncoder

__all__ = ["TableEncoder"]
