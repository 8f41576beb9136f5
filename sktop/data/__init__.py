"""Labels, columns, splits and row sources, free of torch. Only `TableEncoder` is public."""

from sktop.data.columns import TableEncoder

__all__ = ["TableEncoder"]
