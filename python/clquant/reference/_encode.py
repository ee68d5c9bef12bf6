"""Each block's scale by its format's rule, and the codes under it."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from clquant._base import _dtypes
from clquant._formats._elements import ELEMENTS
from clquant._formats._format import Format, as_format
from clquant._formats._parts import Parts, swapped
from clquant._ops import encoded as device
from clquant._runtime._arguments import Output
from clquant.reference._cast import float_codes, uniforms, whole
from clquant.reference._operator import (
    Values,
    as_reference,
    documented_as,
    float32,
    on_host,
    reference_of,
)
from clquant.reference._quantize import float_type

__all__ = ["Encoded", "encode", "fake_quantize"]

_ONE, _NAN = np.float32(1), np.float32(np.nan)
_FOR_ZERO: dict[str | None, float] = {"bitsandbytes": 0, "compressed-tensors": 2.0**-23}
_SCALE_LIMITS = {
    "float16": (2.0**-24, 65504),
    "bfloat16": (2.0**-126, 255 * 2.0**120),
    "float8_e4m3fn": (2.0**-9, 448),
}


class _Blocks(NamedTuple):
    scales: Values  # float32
    by: Values
    divides: bool = True
    zero_points: Values | None = None
    offsets: Values | None = None
    global_scale: Values | None = None


def _spans(format: Format, shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """Each axis that blocks span, and their length along it."""
    across = (-1, min(format.group_size or shape[-1], shape[-1]) or 1)
    return [across, (-2, min(format.group_rows, shape[-2]) or 1)] if len(shape) > 1 else [across]


def _greatest(x: Values, format: Format) -> Values:
    """max(x, 0) over each block."""
    if format.per_tensor or not x.size:
        return np.full(format._scales_shape(x.shape), x.max(initial=0))
    for axis, length in _spans(format, x.shape):
        x = np.maximum.reduceat(x, np.arange(0, x.shape[axis], length), axis=axis)
    return np.abs(np.maximum(x, np.float32(0)))


def spread(values: Values, format: Format, shape: tuple[int, ...]) -> Values:
    """From one for each block to one for each element."""
    for axis, length in [] if format.per_tensor else _spans(format, shape):
        values = np.take(values, np.arange(shape[axis]) // length, axis=axis)
    return values


def _stored(scales: Values, dtype: str) -> Values:
    if dtype in ELEMENTS:
        return float_codes(np.abs(scales), ELEMENTS[dtype], "half_even", None)
    return np.abs(scales).astype(_dtypes.named(dtype))


def _widened(stored: Values, dtype: str) -> Values:
    return np.asarray(ELEMENTS[dtype].values()[stored]) if dtype in ELEMENTS else float32(stored)


def _storable(scales: Values, dtype: str) -> Values:
    within = float32(np.clip(scales, *_SCALE_LIMITS.get(dtype, (0, np.inf))))
    return _widened(_stored(within, dtype), dtype)


def _powers_of_two(amax: Values, format: Format) -> _Blocks:
    element, rule = format.element, format.scale_rule
    largest = np.float32(element.largest)
    covered = amax / largest if rule == "rceil" else amax
    fractions, exponents = np.frexp(np.minimum(covered.astype(np.float64), 2.0**128))
    precision = element.mantissa_bits if element.kind == "float" else element.bits - 2
    if format.match == "compressed-tensors":
        precision = 3 if element.kind == "float" and element.bits == 6 else 1
    is_up = {"floor": False, "even": fractions >= 1 - 2.0 ** -(precision + 2)}
    exponents = exponents - 1 + is_up.get(str(rule), fractions > 0.5)
    if rule != "rceil":
        exponents -= np.frexp(largest)[1] - 1
    exponents = np.where((amax < 2.0**-126) | (covered == 0), -127, np.clip(exponents, -127, 127))
    scales = np.where(np.isnan(amax), _NAN, np.ldexp(_ONE, exponents))
    return _Blocks(scales, _ONE / scales, divides=False)


def _factors(scales: Values, global_scale: Values | None, format: Format) -> Values:
    if global_scale is None:
        return scales
    return scales / global_scale if format.match == "compressed-tensors" else global_scale * scales


def _two_levels(amax: Values, given: Any, format: Format) -> _Blocks:
    six, top = np.float32(format.element.largest), amax.max(initial=0)
    span = np.float32(448) * six
    t = _ONE / top * span if format.match == "compressed-tensors" else top / span
    t = _NAN if not np.isfinite(top) else _ONE if t == 0 or np.isinf(t) else t
    t = float32(t if given is None else given).reshape(())
    if format.match == "compressed-tensors":
        scales = t * (amax / six)
        scales = np.where(scales <= 2.0**-10, np.float32(0.125), scales)
    elif format.match == "modelopt":
        scales = amax / (six * t)
        scales = np.where(scales == 0, _ONE, scales)
    else:
        scales = np.maximum(amax / six / t, np.float32(2.0**-6))
    scales = _storable(scales, format.scale_dtype)
    if format.match == "torchao":
        return _Blocks(scales, _ONE / t / scales, divides=False, global_scale=t)
    return _Blocks(scales, _factors(scales, t, format), global_scale=t)


def _blocks(x: Values, format: Format, given: Any) -> _Blocks:
    amax, element = _greatest(np.abs(x), format), format.element
    if format._two_level:
        return _two_levels(amax, given, format)
    if given is not None:
        scale = float32(given).reshape(amax.shape)
        return _Blocks(scale, scale)
    if format.scale_rule:
        return _powers_of_two(amax, format)
    levels, below = np.float32(element.high - element.low), _greatest(-x, format)
    if format.symmetric:
        exact = amax / np.float32(levels / 2 if format.full_range else element.largest)
    else:
        exact = (_greatest(x, format) + below) / levels
    finite, for_zero = np.isfinite(exact), np.float32(_FOR_ZERO.get(format.match, 1))
    scales = np.where(exact == 0, for_zero, _storable(exact, format.scale_dtype))
    scales = np.where(finite, scales, _NAN)
    if format.match == "bitsandbytes":
        return _Blocks(scales, _ONE / np.maximum(scales, np.float32(1e-38)), divides=False)
    if format.offset == "float":
        return _Blocks(scales, scales, offsets=float32(np.where(finite, 0 - below, 0)))
    if format.offset == "zero_point":
        steps = np.where(finite, np.rint(np.minimum(below / scales, levels)), 0)
        return _Blocks(scales, scales, zero_points=(element.low + steps).astype(element.stored))
    return _Blocks(scales, scales)


def _table_codes(steps: Values, format: Format) -> Values:
    ordered, codes = np.unique(float32(format.element.table), return_index=True)
    if format.rounding != "stochastic":
        midpoints = (ordered[:-1] + ordered[1:]) / np.float32(2)
        return np.asarray(codes[np.searchsorted(midpoints, steps)])
    lower = np.searchsorted(ordered[1:], steps)
    upper = np.minimum(lower + 1, ordered.size - 1)
    share = (steps - ordered[lower]) / (ordered[upper] - ordered[lower])
    return np.asarray(codes[np.where(share > uniforms(format.seed, steps.shape), upper, lower)])


def _codes(steps: Values, zero_points: Any, format: Format) -> Values:
    element = format.element
    for_nan = _NAN if element.specials != "none" else np.float32(0)
    steps = np.where(np.isnan(steps), for_nan, steps)
    if element.kind == "float":
        return float_codes(steps, element, format.rounding, format.seed)
    if element.kind == "table":
        return _table_codes(steps, format)
    units = np.clip(steps.astype(np.float64) * 2**element.mantissa_bits, -512, 512)
    codes = whole(units, format.rounding, format.seed) + zero_points
    return np.asarray(np.clip(codes, element.low, element.high))


def _zero_points(stored: Values | None, format: Format, shape: tuple[int, ...]) -> Any:
    if stored is None:
        return 0 if format.offset else format.element.middle
    return float32(spread(stored, format, shape))


def _parts(x: Any, format: Format, global_scale: Any) -> Parts:
    x = float32(x)
    blocks = _blocks(x, format, global_scale)
    by = spread(blocks.by, format, x.shape)
    if blocks.offsets is not None:
        x = x - spread(blocks.offsets, format, x.shape)
    if format.match == "compressed-tensors":
        x = x + np.float32(0)
    steps = np.asarray(x / by if blocks.divides else x * by)
    codes = _codes(steps, _zero_points(blocks.zero_points, format, x.shape), format)
    codes = np.where(np.isnan(by), 0, codes).astype(format.element.stored)
    return Parts(codes, np.asarray(_stored(blocks.scales, format.scale_dtype)), *blocks[3:])


def core_results(parts: Parts) -> tuple[Values, Values]:
    """The two arrays in which the core gives the parts."""
    third = parts.global_scale if parts.shifts is None else parts.shifts
    if third is None:
        return parts.codes, parts.scales
    both = (third, parts.scales) if third.itemsize == 4 else (parts.scales, third)
    return parts.codes, np.concatenate([each.ravel().view(np.uint8) for each in both])


def element_values(encoded: device.Encoded) -> Values:
    """Each code's value less its zero point, as the parts lie."""
    format, parts = encoded.format, encoded._with_parts(on_host)._parts
    values = format.element.values()[parts.codes.view(np.uint8)]
    return float32(values - _zero_points(parts.zero_points, format, values.shape))


def block_scales(encoded: device.Encoded) -> Values:
    return _widened(on_host(encoded._parts.scales), encoded.format.scale_dtype)


def decode(encoded: device.Encoded, dtype: DTypeLike = np.float32) -> Values:
    format, parts = encoded.format, encoded._with_parts(on_host)._parts
    with np.errstate(all="ignore"):
        factors = _factors(block_scales(encoded), parts.global_scale, format)
        values = element_values(encoded) * spread(factors, format, parts.codes.shape)
        if parts.offsets is not None:
            values = values + spread(parts.offsets, format, values.shape)
        if parts.permutation is not None:
            values = values[..., np.argsort(parts.permutation)]
        rounded = np.asarray(values).astype(float_type(dtype))
    return np.asarray(swapped(rounded)) if encoded._transposed else rounded


@documented_as(device.Encoded)
class Encoded(device.Encoded):
    @documented_as(device.Encoded.decode)
    def decode(self, dtype: DTypeLike = np.float32, *, out: Output = None) -> Any:
        self._describe(dtype, out).check()
        if out is None:
            return decode(self, dtype)
        out[...] = decode(self, dtype)
        return out


def _results(x: Any, format: Any, global_scale: Any) -> tuple[Values, Values]:
    return core_results(_parts(x, as_format(format, "encode"), global_scale))


_encode: Any = as_reference(device.encode, _results)


@functools.wraps(_encode)
def encode(*args: Any, **kwargs: Any) -> Encoded:
    made = _encode(*args, **kwargs)
    return Encoded._of(made.format, made._parts)


@reference_of(device.fake_quantize)
def fake_quantize(x: Any, format: Any, global_scale: Any) -> Any:
    found, dtype = as_format(format, "fake_quantize"), np.asarray(on_host(x)).dtype
    values = decode(Encoded._of(found, _parts(x, found, global_scale)))
    return values.astype(np.float32 if dtype.kind == "i" else dtype.newbyteorder("="))
