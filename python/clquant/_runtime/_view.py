"""An array as the core describes it."""

from __future__ import annotations

from typing import NamedTuple

from clquant import _core


class View(NamedTuple):
    buffer: _core.BufferHandle | None
    """None if the array is only described."""
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, as is the offset."""
    offset: int = 0
    layout: int = 0
    """Of packed weights, or 0 for a plain array."""
