"""Windows: tuples of slices of a result."""

from __future__ import annotations

from collections.abc import Sequence
from types import EllipsisType
from typing import TypeAlias

Window: TypeAlias = Sequence[slice | EllipsisType] | slice | EllipsisType | None
Bounds: TypeAlias = tuple[tuple[int, int], ...]


def _one_slice_per_axis(window: Window, shape: tuple[int, ...], label: str) -> list[slice]:
    parts = list(window) if isinstance(window, tuple | list) else [window]
    slices = [part for part in parts if isinstance(part, slice)]
    gaps = [place for place, part in enumerate(parts) if part is ...]
    if len(slices) + min(len(gaps), 1) != len(parts):
        raise TypeError(
            f"{label}: window must be a tuple of slices, such as np.s_[0:8, :], not {window!r:.60}"
        )
    if len(slices) > len(shape):
        raise ValueError(
            f"{label}: window has {len(slices)} slices, but the result has shape {shape}"
        )
    gap = gaps[0] if gaps else len(slices)
    return [*slices[:gap], *[slice(None)] * (len(shape) - len(slices)), *slices[gap:]]


def bounds_of(window: Window, shape: tuple[int, ...], label: str) -> Bounds | None:
    """The start and stop along each axis, read as NumPy reads them. None for the whole result."""
    if window is None:
        return None
    bounds = []
    for part, size in zip(_one_slice_per_axis(window, shape, label), shape, strict=True):
        if part.step not in (None, 1):
            raise ValueError(f"{label}: a window's slices must have a step of 1, not {part.step}")
        start, stop, _ = part.indices(size)
        bounds.append((start, max(start, stop)))
    return None if bounds == [(0, size) for size in shape] else tuple(bounds)
