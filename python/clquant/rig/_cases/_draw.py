"""Data that follows from a case's id alone. It is SHAKE-128's output put through integer
arithmetic and exact float steps, so no NumPy release, C library or platform changes it.

No float32 is subnormal or small enough to give a subnormal, which a device may flush."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from clquant._base import _dtypes
from clquant.rig._case import Case, Values

Shape: TypeAlias = int | tuple[int, ...]


class Draw:
    def __init__(self, op: str, *name: object) -> None:
        self._op = op
        self._id = f"{op}/{'-'.join(map(str, name))}"
        self._draws = 0

    def case(
        self, *, quick: bool = False, place: str = "device", libm: bool = False, **arguments: Any
    ) -> Case:
        """`libm` marks a result that depends on the host's C library."""
        # Not every host has ml_dtypes.
        portable = not libm and not any(name in self._id for name in _dtypes.FROM_ML_DTYPES)
        return Case(self._id, self._op, arguments, place, quick, portable)

    def integers(self, shape: Shape, low: int, high: int, dtype: str = "int32") -> Values:
        """From `low` to `high`, both included."""
        sizes = (shape,) if isinstance(shape, int) else shape
        self._draws += 1
        stream = hashlib.shake_128(f"{self._id}#{self._draws}".encode())
        words = np.frombuffer(stream.digest(8 * math.prod(sizes)), "<u8")
        drawn = (words % np.uint64(high - low + 1)).astype(np.int64) + low
        return np.asarray(drawn, dtype).reshape(sizes)

    def sprinkled(self, values: Values, specials: Sequence[float], one_in: int) -> Values:
        picks = self.integers(values.shape, 0, len(specials) * one_in - 1)
        chosen = np.array(specials).astype(values.dtype)[picks % len(specials)]
        return np.where(picks < len(specials), chosen, values)

    def codes(self, shape: Shape, dtype: str = "int8") -> Values:
        low, high = _dtypes.limits(dtype)
        return self.sprinkled(self.integers(shape, low, high, dtype), [low, high, 0, 1], 4)

    def extreme_codes(self, shape: Shape, dtype: str) -> Values:
        """Runs of these saturate any sum of products that is narrower than it should be."""
        low, high = _dtypes.limits(dtype)
        farthest = np.full(shape, low or high, dtype)
        return self.sprinkled(farthest, [low, high], 8)

    def sums(self, shape: Shape) -> Values:
        """int32 of every size. Most end in zeros, and so are ties for some power of two."""
        sized = self.codes(shape, "int32") >> self.integers(shape, 0, 31)
        zeros = self.integers(shape, 0, 9)
        return self.sprinkled(sized >> zeros << zeros, _dtypes.limits("int32"), 16)

    def scales(self, shape: Shape, low: int = -7, high: int = -2) -> Values:
        """float32 with exponents from `low` to `high`. A quarter are powers of two."""
        fractions = self.sprinkled(self.integers(shape, 0, 2**23 - 1), [0], 4)
        bits = (self.integers(shape, low, high) + 127) << 23 | fractions
        return np.asarray(bits, np.int32).view(np.float32)  # NumPy 1 widens a scalar

    def floats(self, shape: Shape, dtype: str = "float32", low: int = -5, high: int = 3) -> Values:
        signs = self.sprinkled(self.integers(shape, 0, 1) * 2 - 1, [0], 16).astype(np.float32)
        return np.asarray(self.scales(shape, low, high) * signs).astype(_dtypes.named(dtype))

    def ties(self, shape: Shape, step: float, reach: int = 140) -> Values:
        """Halves of `step`, a power of two, and the floats on either side of them."""
        halves = self.integers(shape, -2 * reach, 2 * reach, "float32") * np.float32(step / 2)
        nudges = np.where(halves == 0, 0, self.integers(shape, -1, 1)).astype(np.int32)
        return np.asarray(halves.view(np.int32) + nudges).view(np.float32)

    def wild(self, values: Values, one_in: int = 12) -> Values:
        specials = [math.inf, -math.inf, math.nan, -0.0, 2.0**100, -(2.0**100), -(2.0**-60)]
        with np.errstate(over="ignore"):
            return self.sprinkled(values, specials, one_in)
