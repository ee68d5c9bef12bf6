from __future__ import annotations

from typing import Any

import numpy as np

from clquant._ops import hadamard as device
from clquant.reference._operator import Values, float32, reference_of

__all__ = ["hadamard"]


def _transformed(blocks: Values, inverse: bool) -> Values:
    size = blocks.shape[-1]
    signs = float32([(-1) ** (place & place >> 1).bit_count() for place in range(size)])
    values = (blocks if inverse else blocks * signs) * np.float32(size**-0.5)
    for stage in range(size.bit_length() - 1):
        lower, upper = values.reshape(-1, 2, 2**stage).swapaxes(0, 1)
        values = np.stack([lower + upper, lower - upper], axis=1).reshape(blocks.shape)
    return np.asarray(values * signs if inverse else values)


@reference_of(device.hadamard)
def hadamard(x: Any, block_size: int, inverse: bool) -> Values:
    values = float32(x)
    if not values.size:
        return values
    width = values.shape[-1]
    size = 2 ** (int(min(width, block_size)).bit_length() - 1)
    whole = width // size * size
    turns = [np.s_[..., :whole]] if whole == width else [np.s_[..., :whole], np.s_[..., -size:]]
    for turn in turns[::-1] if inverse else turns:
        blocks = values[turn].reshape(-1, size)
        values[turn] = _transformed(blocks, inverse).reshape(values[turn].shape)
    return values
