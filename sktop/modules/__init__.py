"""Torch modules. :class:`CosineHead` is public; the others are the built-in network's parts."""

from sktop.modules.cosine import CosineHead

__all__ = ["CosineHead"]
