"""LiteRT's fixed-point steps on the host, for multipliers and tables alone."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Integers: TypeAlias = NDArray[np.int64]


def split(scale: float | np.float32) -> tuple[int, int]:
    """(multiplier, shift), with scale = multiplier * 2**(shift - 31). The scale may be negative."""
    fraction, shift = math.frexp(scale)
    multiplier = int(fraction * 2**31 + math.copysign(0.5, fraction))
    if multiplier == 2**31:
        multiplier, shift = 2**30, shift + 1
    return (0, 0) if shift < -31 else (multiplier, shift)


def saturated(x: Any, bits: int) -> Any:
    return np.clip(x, -(1 << bits - 1), (1 << bits - 1) - 1)


def times(a: Any, b: Any, fraction_bits: int = 31) -> Any:
    """Ties go up."""
    return (a * b + (1 << fraction_bits - 1)) >> fraction_bits


def shifted_right(x: Any, shift: int) -> Any:
    """Ties go away from zero."""
    return (x + (1 << shift - 1) - (x < 0)) >> shift if shift > 0 else x


def scaled(x: Integers, scale: float | np.float32, *, ties_up: bool = False) -> Any:
    """Requantize's "double" rounding, or "double_up"."""
    multiplier, shift = split(scale)
    high = times(saturated(x << max(shift, 0), 32), multiplier)
    return times(high, 1, -shift) if ties_up and shift < 0 else shifted_right(high, -shift)


def shortened(multiplier: int) -> int:
    """For int64 sums LiteRT keeps 16 bits of a multiplier, and then rounds as "single" does."""
    return min((multiplier + (1 << 15)) >> 16, 0x7FFF) << 16
