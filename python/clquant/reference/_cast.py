"""Rounding to an element, by looking its values up in order."""

from __future__ import annotations

from typing import Any

import numpy as np

from clquant._base import _dtypes
from clquant._formats._elements import ELEMENTS, Element
from clquant._ops import cast as device
from clquant.reference._operator import Values, float32, reference_of

__all__ = ["cast"]

# The bits of a mantissa, and the least exponent of a normal value.
_HALVES = {"float16": (10, -14), "bfloat16": (7, -126)}


def _mixed(z: Values) -> Values:
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(z ^ z >> np.uint64(31))


def uniforms(seed: int | None, shape: tuple[int, ...]) -> Values:
    """The top 24 bits of SplitMix64's outputs, from a state that is the mixed seed."""
    counts = np.arange(1, np.prod(shape, dtype=np.int64) + 1).astype(np.uint64)
    states = _mixed(np.array([seed], np.uint64)) + counts * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray((_mixed(states) >> np.uint64(40)) / 2**24).reshape(shape)


def whole(x: Values, rounding: str, seed: int | None) -> Values:
    """Rounds float64 to whole numbers, and keeps its signs."""
    below = np.floor(np.abs(x))
    rest = np.abs(x) - below
    if rounding == "stochastic":
        return np.asarray(np.copysign(below + (rest > uniforms(seed, x.shape)), x))
    is_up = {
        "half_even": (rest > 0.5) | ((rest == 0.5) & (below % 2 == 1)),
        "half_away": rest >= 0.5,
        "half_up": (rest > 0.5) | ((rest == 0.5) & (x > 0)),
        "floor": (rest > 0) & (x < 0),
        "truncate": False,
    }[rounding]
    return np.asarray(np.copysign(below + is_up, x))


def _on_grid(x: Values, precision: int, least: int, rounding: str, seed: int | None) -> Values:
    unit = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, least) - precision)
    return np.asarray(whole(x / unit, rounding, seed) * unit)


def _e8m0_codes(x: Values, rounding: str, seed: int | None, saturate: bool) -> Values:
    significands, exponents = np.frexp(np.clip(np.abs(x), 2.0**-127, 2.0**128))
    codes = exponents + 125 + whole(2 * significands, rounding, seed)
    is_valid = x >= 0 if saturate else x > 0
    return np.where(is_valid, np.minimum(codes, 254 if saturate else 255), 255).astype(np.uint8)


def float_codes(
    x: Values, element: Element, rounding: str, seed: int | None, saturate: bool = True
) -> Values:
    negative, x = np.signbit(x), x.astype(np.float64)
    if element.specials == "unsigned":
        return _e8m0_codes(x, rounding, seed, saturate)
    sign = 1 << element.bits - 1
    ladder = element.values()[:sign]
    ladder = ladder[np.isfinite(ladder)]
    sizes = np.abs(_on_grid(x, element.mantissa_bits, 1 - element.bias, rounding, seed))
    # The code after the last finite one is infinity, or else NaN.
    codes = np.searchsorted(ladder, sizes)
    if saturate or element.specials == "none":
        codes = np.minimum(codes, ladder.size - 1)
    if element.specials == "none":  # ml_dtypes makes a NaN a zero of the other sign
        codes, negative = np.where(np.isnan(x), 0, codes), negative ^ np.isnan(x)
    else:
        quiet = 1 << element.mantissa_bits - 1 if element.specials == "ieee" else 0
        codes = np.where(np.isnan(x), ladder.size + quiet, codes)
    if element.specials == "zero_nan":
        negative &= codes != 0
    return np.asarray(codes | negative * sign).astype(np.uint8)


@reference_of(device.cast)
def cast(x: Any, dtype: Any, rounding: str, saturate: bool, seed: int | None) -> Any:
    name, values = _dtypes.one_of(dtype, device.TYPES, "dtype"), float32(x)
    if name in ELEMENTS:
        codes = float_codes(values, ELEMENTS[name], rounding, seed, saturate)
        return codes.view(_dtypes.named(name))
    if name in _HALVES:
        values = _on_grid(values.astype(np.float64), *_HALVES[name], rounding, seed)
    return values.astype(_dtypes.named(name))
