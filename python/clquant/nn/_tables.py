"""The result for each code, least first, as each runtime computes it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes
from clquant._ops.epilogue import Activation
from clquant.nn import _libm
from clquant.nn._codes import BYTES, Coding
from clquant.nn._fixed_point import Integers, saturated, scaled, shifted_right, split, times

_F = np.float32
_Function = Callable[[Any, Any, Any], Any]


def _wide(function: Callable[[Any], Any], x: Any) -> Any:
    return function(x.astype(np.float64)).astype(_F)


def _gelu_tanh(x: Any, a: Any, b: Any) -> Any:
    inner = _F(math.sqrt(2 / math.pi)) * (x + _F(0.044715) * x * x * x)
    return x / 2 * (1 + _libm.apply("tanhf", inner))


FLOAT_FUNCTIONS: dict[str, _Function] = {
    "identity": lambda x, a, b: x,
    "linear": lambda x, a, b: x * a + b,
    "square": lambda x, a, b: np.square(x),
    "soft_relu": lambda x, a, b: _wide(lambda v: np.maximum(v, 0) + np.log1p(np.exp(-abs(v))), x),
    "swish": lambda x, a, b: _wide(lambda v: v / (1 + np.exp(-a * v)), x),
    "elu": lambda x, a, b: np.where(x < 0, _libm.apply("expm1f", x) * a, x),
    "tanh": lambda x, a, b: _libm.apply("tanhf", x * b) * a,
    "logistic": lambda x, a, b: 1 / (1 + _libm.apply("expf", -x)),
    "gelu": lambda x, a, b: x / 2 * _libm.apply("erfcf", x * -_F(math.sqrt(0.5))),
    "gelu_tanh": _gelu_tanh,
}


def every_code(dtype: str) -> Integers:
    low, high = _dtypes.limits(dtype)
    return np.arange(low, high + 1, dtype=np.int64)


def as_table(codes: Any, dtype: str) -> NDArray[Any]:
    table: NDArray[Any] = np.clip(codes, *_dtypes.limits(dtype)).astype(dtype)
    table.flags.writeable = False  # it is cached
    return table


def nearest(x: Any) -> Any:
    """Ties go away from zero."""
    return np.trunc(np.float64(x) + np.copysign(0.5, x))


def _times_inverse(values: Any, out: Coding) -> Any:
    """The least scales have no inverse."""
    return values * (_F(1) / out.scale) if out.scale > 2**-128 else values / out.scale


def _in_256ths(centred: Integers, ratio: np.float32) -> Any:
    return times(centred, round(256 * float(ratio)), 8)


def _leaky_relu(centred: Integers, slope: Any, x: Coding, out: Coding, xnnpack: bool) -> Any:
    above = x.scale / out.scale
    below = above * slope
    in_range = 2**-8 <= above <= 128 and 2**-8 - 128 <= below <= 128 and abs(below) >= 2**-8
    if xnnpack and in_range:
        return np.where(centred > 0, _in_256ths(centred, above), _in_256ths(centred, below))
    steep = np.clip(float(x.scale) * float(slope) / float(out.scale), -(2**29), 2**29)
    return np.where(centred >= 0, scaled(centred, x.ratio_to(out)), scaled(centred, steep))


def _split_to_16_bits(scale: np.float32) -> tuple[int, int]:
    multiplier, shift = split(scale)
    return min(times(multiplier, 1, 16), 2**15 - 1), shift


def _hard_swish(centred: Integers, x: Coding, out: Coding) -> Any:
    """In 16 bits: x on the result's scale, times a gate that goes from 0 to 1 over [-3, 3]."""
    fine, fine_scale = centred << 7, x.scale / _F(128)
    multiplier, shift = _split_to_16_bits(fine_scale / out.scale)
    gate_multiplier, gate_shift = _split_to_16_bits(fine_scale / _F(3 / 2**15))
    gate = times(saturated(fine << min(max(gate_shift - 1, 0), 16), 16), gate_multiplier, 15)
    gate = saturated(2 * gate, 16) if gate_shift > 0 else shifted_right(gate, -gate_shift)
    product = ((gate + 2**15) >> 1) * times(fine, multiplier, 15)
    truncated = np.sign(product) * (abs(product) >> 15)
    return shifted_right(truncated << max(shift, 0), -shift)


def _in_floats(floats: Any, activation: Activation, out: Coding, xnnpack: bool) -> Any:
    name = activation.name
    usual = name in ("logistic", "tanh", "elu") and activation == Activation(name)
    delegated = xnnpack and usual and (name, out.dtype) != ("elu", "uint8")
    if delegated and name == "logistic":
        values = _wide(lambda v: 1 / (1 + np.exp(-v)), floats)
    else:
        values = FLOAT_FUNCTIONS[name](floats, _F(activation.a or 0), _F(activation.b or 0))
    if delegated:
        return np.rint(_times_inverse(values, out) + _F(out.zero_point))
    return nearest(_times_inverse(values, out)) + out.zero_point


@functools.lru_cache(maxsize=256)
@np.errstate(over="ignore", under="ignore")
def activation_table(activation: Activation, x: Coding, out: Coding, xnnpack: bool) -> NDArray[Any]:
    name, a, b = activation.name, _F(activation.a or 0), _F(activation.b or 0)
    centred = every_code(x.dtype) - x.zero_point
    floats = centred.astype(_F) * x.scale
    if name in FLOAT_FUNCTIONS:
        return as_table(_in_floats(floats, activation, out, xnnpack), out.dtype)
    if name == "leaky_relu":
        steps = _leaky_relu(centred, a, x, out, xnnpack)
    elif name == "hard_swish":
        steps = _hard_swish(centred, x, out)
    elif name == "abs":
        steps = scaled(abs(centred), x.ratio_to(out))
    elif name == "sqrt":
        steps = np.trunc(np.sqrt(np.maximum(floats, 0)) / out.scale)
    else:
        top = {"relu": _F(np.inf), "relu6": _F(6)}.get(name, a)
        bounds = nearest(b / out.scale), nearest(top / out.scale)
        steps = np.clip(scaled(centred, x.ratio_to(out)), *bounds)
    return as_table(steps + out.zero_point, out.dtype)


def twice_rounded_table(x: Coding, out: Coding, *, ties_up: bool) -> NDArray[Any]:
    steps = scaled(every_code(x.dtype) - x.zero_point, x.ratio_to(out), ties_up=ties_up)
    return as_table(steps + out.zero_point, out.dtype)


@functools.lru_cache(maxsize=256)
def rescaling_table(x: Coding, out: Coding, xnnpack: bool) -> NDArray[Any]:
    ratio = x.scale / out.scale
    xnnpack = xnnpack and {x.dtype, out.dtype} <= set(BYTES)
    if not (xnnpack and x.dtype == out.dtype and 2**-8 <= ratio <= 128):
        return twice_rounded_table(x, out, ties_up=xnnpack)
    steps = _in_256ths(every_code(x.dtype) - x.zero_point, ratio)
    return as_table(steps + out.zero_point, out.dtype)


def joining_table(x: Coding, out: Coding) -> NDArray[Any]:
    ratio = _times_inverse(x.scale, out)
    floats = every_code(x.dtype).astype(_F) * ratio - _F(x.zero_point) * ratio
    return as_table(nearest(floats) + out.zero_point, out.dtype)
