"""Segments."""

from dataclasses import dataclass

from sktop.data.rows import Indices


@dataclass(frozen=True)
class Segments:
    """Each row's segment."""

    codes: Indices
