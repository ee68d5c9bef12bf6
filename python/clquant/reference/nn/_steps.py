"""The steps that several references share."""

from __future__ import annotations

from typing import Any

import numpy as np

from clquant.reference._operator import Values, float32, int64, on_host
from clquant.reference._quantize import code_limits, quantize_multiplier


def type_of(x: Any) -> np.dtype[Any]:
    return np.dtype(np.asarray(on_host(x)).dtype.name)


def as_codes(values: Any, dtype: Any, clamp: Any = None) -> Any:
    return np.clip(values, *code_limits(dtype, None, clamp)).astype(dtype)


def quantized(floats: Any, scale: Any, zero_point: Any, dtype: Any) -> Any:
    """As ONNX Runtime's QuantizeLinear, in which a NaN is the least code."""
    steps = np.where(np.isnan(floats), -np.inf, np.rint(floats / float32(scale)))
    return as_codes(steps + int(zero_point), dtype)


def ties_up(x: Any, exponent: int) -> Any:
    """x / 2**exponent."""
    return (x + 2**exponent // 2) // 2**exponent


def ties_away(x: Any, exponent: int) -> Any:
    return np.sign(x) * ties_up(np.abs(x), exponent)


def multiplier_of(scale: Any) -> tuple[int, int]:
    multiplier, shift = quantize_multiplier(abs(float(scale)))
    return int(np.sign(scale)) * int(multiplier), int(shift)


def rounded_twice(x: Values, multiplier: int, shift: int, second: Any = ties_away) -> Any:
    raised = np.clip(int64(x) * 2**shift, -(2**31), 2**31 - 1) if shift > 0 else int64(x)
    above, below = np.divmod(raised, 2**31)  # so that no product leaves int64
    return second(above * multiplier + ties_up(below * multiplier, 31), max(-shift, 0))


def scaled(x: Values, scale: Any) -> Any:
    return rounded_twice(x, *multiplier_of(scale))
