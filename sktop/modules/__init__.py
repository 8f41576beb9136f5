"""Torch modules. :class:`CosineHead` is public; the others are internal."""

from sktop.modules.cosine import CosineHead

__all__ = ["CosineHead"]
