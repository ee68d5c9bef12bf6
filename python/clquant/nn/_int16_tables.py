"""The result for each of the 65536 int16 codes, least first, as LiteRT computes it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._ops.epilogue import Activation
from clquant.nn import _libm
from clquant.nn._codes import Coding
from clquant.nn._fixed_point import Integers, saturated, scaled, shifted_right, times
from clquant.nn._tables import FLOAT_FUNCTIONS, as_table, every_code, nearest

_F = np.float32
_ACTIVATIONS = ("abs", "gelu", "gelu_tanh", "leaky_relu", "logistic", "relu", "relu6", "tanh")
_STEPS = 512  # of an interpolated table


def power_of_two(scale: np.float32) -> int | None:
    """The exponent, if LiteRT takes the scale for a power of two."""
    exponent = _libm.apply("logf", scale) * (1 / np.log(_F(2)))
    return round(float(exponent)) if abs(exponent - nearest(exponent)) < _F(1e-3) else None


def _samples(function: Callable[[Any], Any], first: Any, last: Any, factor: Any) -> Integers:
    """Each is moved so that it shares the error of the straight line with the midpoint after it."""
    real = type(first)
    step = (last - first) / _STEPS
    places = first + np.arange(_STEPS + 1, dtype=real) * step
    values, midpoints = (function(each) * factor for each in (places, places[:-1] + step / 2))
    rounded = nearest(values[:-1]).astype(real)
    errors = nearest((values[1:] + rounded) / 2).astype(real) - nearest(midpoints).astype(real)
    end = nearest(function(np.array([last])) * factor)
    samples = np.concatenate([rounded - nearest(errors / 2).astype(real), end])
    return np.asarray(saturated(np.nan_to_num(samples), 16), np.int64)


@np.errstate(all="ignore")
def interpolated(function: Callable[[Any], Any], x: Coding, out: Coding) -> NDArray[np.int16]:
    """Straight lines between 513 samples of a function, which is computed in the scales' type."""
    real = type(x.scale)
    (first, last), (low, high) = (
        [each.scale * real(code - each.zero_point) for code in (-32768, 32767)] for each in (x, out)
    )
    samples = _samples(function, first, last, real(65536) / (high - low))
    slopes = np.diff(samples).astype(np.int16).astype(np.int64)
    lines = samples[:-1, None] + times(slopes[:, None], np.arange(128), 7)
    return as_table(lines.ravel().astype(np.int16), "int16")


@functools.cache
def _logistic_samples() -> Integers:
    """In steps of 1/24, with 16 bits of fraction, and moved as `_samples` moves them."""
    here, middle, after = (
        65536 / (1 + np.exp(-(np.arange(256) + part) / 24)) for part in (0, 0.5, 1)
    )
    samples: Integers = np.rint(here - ((here + after) / 2 - middle) / 2).astype(np.int64)
    samples[-1] = 65535
    return samples


def _sampled(is_tanh: bool, scale: np.float32, left_shift: int | None, wraps: bool) -> Any:
    multiplier, shift = float(scale) * 4096 * 3, 0
    while left_shift is None and multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = 2 * multiplier, shift + 1
    factor = min(int(multiplier), 2**31) if left_shift is None else 3 << left_shift
    x = every_code("int16") * factor + (1 << shift >> 1)
    x = (x.astype(np.int32).astype(np.int64) if wraps else x) >> shift
    bits = 8 if is_tanh else 9
    place, fraction = np.divmod(abs(x), 1 << bits)
    below, above = (_logistic_samples()[np.minimum(place + step, 255)] for step in (0, 1))
    greatest = 0xFFFF << 8 if is_tanh else 0x7FFF << 10
    level = np.where(place < 255, (below << bits) + fraction * (above - below), greatest)
    if is_tanh:
        return shifted_right(np.where(x < 0, -1, 1) * (level - (1 << 23)), 8)
    return np.where(x < 0, (1 << 25) - level + 511, level + 512) >> 10


def _by_series(is_tanh: bool, left_shift: int) -> Any:
    """gemmlowp's functions of 12 bits of fraction, as in `QLSTM`."""
    x = saturated(every_code("int16") << left_shift, 16)
    size = np.maximum(abs(x), 1) << is_tanh
    quarters = (size - 1) >> 10
    t = 4096 - 8 * (size - (quarters << 10))
    square = times(t, t, 15)
    tail = times(shifted_right(times(square, square, 15), 2) + times(square, t, 15), 10923, 15)
    power = saturated(28918 + times(28918, t + shifted_right(tail + square, 1), 15), 16)
    for bit in range(6):
        factor = round(2**15 * math.exp(-(2**bit) / 4))
        power = np.where(quarters >> bit & 1, times(power, factor, 15), power)
    half = (power + 32768) >> 1
    quotient = 23130 + times(half, -15420, 15)
    for _ in range(3):
        quotient = quotient + 4 * times(quotient, 8192 - times(half, quotient, 15), 15)
    if is_tanh:
        return np.sign(x) * saturated(4 * (quotient - 8192), 16)
    above = saturated(2 * quotient, 16)
    return np.select([x > 0, x < 0], [above, 32767 - above], 16384)


def squashing_table(
    name: str, x: Coding, out: Coding, optimized: bool, label: str, wraps: bool = False
) -> NDArray[Any]:
    """With `wraps`, a code times its multiplier overflows int32 as in LiteRT: beyond 174762."""
    if power_of_two(out.scale) != -15:
        raise ValueError(
            f"{label}: the {name} of int16 codes has the scale 1/32768, not {out.scale}"
        )
    is_tanh = name == "tanh"
    shifts: dict[int | None, int] = {-12: 0, -11: 1} if is_tanh else {-12: 0}
    left_shift = shifts.get(power_of_two(x.scale))
    if optimized and left_shift is not None:
        return as_table(_by_series(is_tanh, left_shift), "int16")
    return as_table(_sampled(is_tanh, x.scale, left_shift, wraps), "int16")


@functools.lru_cache(maxsize=64)
@np.errstate(over="ignore", under="ignore")
def activation_table(
    activation: Activation, x: Coding, out: Coding, optimized: bool, label: str
) -> NDArray[Any]:
    name, codes, ratio = activation.name, every_code("int16"), x.ratio_to(out)
    if name not in _ACTIVATIONS or (name == "tanh" and activation != Activation(name)):
        raise ValueError(
            f"{label}: int16 codes take only {', '.join(_ACTIVATIONS)}, not {activation}. Pass "
            "another function's table to nn.lookup"
        )
    if name.startswith("gelu"):
        return interpolated(lambda floats: FLOAT_FUNCTIONS[name](floats, 0, 0), x, out)
    if name in ("logistic", "tanh"):
        return squashing_table(name, x, out, optimized, label)
    if name == "leaky_relu":
        steep = np.clip(
            float(x.scale) * float(_F(activation.a or 0)) / float(out.scale), -(2**29), 2**29
        )
        steps = np.where(codes >= 0, scaled(codes, ratio), scaled(codes, steep))
    elif name == "abs":
        steps = scaled(abs(codes), ratio)
    else:
        top = nearest(_F(6) / out.scale) if name == "relu6" else np.inf
        steps = np.clip(scaled(codes, ratio), 0, top)
    return as_table(steps, "int16")


def _in_float64(function: Callable[[Any], Any], span: float, zero_point: int) -> Any:
    scales: Any = np.array([span, 2.0]) / 65535
    return interpolated(
        function, Coding("int16", scales[0], zero_point), Coding("int16", scales[1], 0)
    )


@functools.cache
def reciprocals() -> Any:
    """1 / (1 + f), for f from 0 to 1."""
    return _in_float64(lambda f: 1 / (1 + f), 1, -32768)


@functools.lru_cache(maxsize=16)
def exponentials(scale: np.float32, beta: np.float32) -> NDArray[Any]:
    """By the distance below the greatest code. Exponents below -10 count as -10."""
    factor = min(float(scale) * float(beta) / (10 / 65535), 2.0**29)
    places = np.maximum(scaled(-np.arange(65536), factor) + 65535, 0)
    return as_table(_in_float64(np.exp, 10, 32767)[places], "int16")
