"""Set metrics under their saved path."""

from sktop.metrics.multiclass import set_coverage, set_size

__all__ = ["set_coverage", "set_size"]
