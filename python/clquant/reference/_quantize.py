from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from clquant._base import _dtypes
from clquant._ops import quantize as device
from clquant._ops.quantize_results import FixedPoint, Params, QuantizedRows
from clquant.reference._cast import cast
from clquant.reference._operator import (
    Values,
    float32,
    int64,
    int64_or_zero,
    on_host,
    reference_giving,
    reference_of,
)

__all__ = [
    "choose_params",
    "dequantize",
    "quantize",
    "quantize_bias",
    "quantize_multiplier",
    "quantize_rows",
    "scale_factor",
]

# Each takes float64 copies of float32 values, to which adding a half is exact where it matters.
ROUNDINGS: dict[str, Callable[[Values], Values]] = {
    "half_even": np.rint,
    "half_away": lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5),
    "half_up": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "truncate": np.trunc,
}


def rounded(x: Values, rounding: str) -> Values:
    return ROUNDINGS[rounding](np.where(np.isnan(x), 0, x).astype(np.float64))


def code_limits(dtype: Any, bits: int | None, clamp: Any = None) -> tuple[int, int]:
    info = np.iinfo(dtype)
    count = 2 ** int(bits or info.bits)
    low = -count // 2 if info.min else 0
    high = low + count - 1
    return (low, high) if clamp is None else (max(low, int(clamp[0])), min(high, int(clamp[1])))


def float_type(dtype: Any) -> np.dtype[Any]:
    return _dtypes.named(_dtypes.one_of(dtype, _dtypes.FLOATS, "dtype"))


def _spread(values: Values, shape: tuple[int, ...], axis: int | None, group: int | None) -> Values:
    """Scales or zero points, ready to broadcast against the elements that they belong to."""
    if values.size == 1 or axis is None:
        return values.reshape(())
    if group is None:
        return values.reshape(values.shape + (1,) * (len(shape) - 1 - axis % len(shape)))
    return np.take(values, np.arange(shape[axis]) // group, axis=axis)


@reference_of(device.scale_factor)
def scale_factor(x: Any) -> Any:
    return np.abs(float32(x)).max(axis=-1, initial=0) / np.float32(127)


def _greatest(x: Values, axis: int | None, group_size: int | None) -> Any:
    """max(x, 0) over each set of elements that shares a scale."""
    if axis is None:
        return x.max(initial=0)
    if group_size is None:
        return x.max(axis=tuple(i for i in range(x.ndim) if i != axis % x.ndim), initial=0)
    starts = np.arange(0, x.shape[axis], group_size)
    return np.maximum(np.maximum.reduceat(x, starts, axis=axis), np.float32(0))


@reference_giving[Callable[..., Params[np.ndarray]]].of(device.choose_params)
def choose_params(
    x: Any, dtype: Any, bits: int | None, symmetric: bool, axis: int | None, group_size: int | None
) -> tuple[Any, Any]:
    low, high = code_limits(dtype, bits)
    top, bottom = _greatest(float32(x), axis, group_size), -_greatest(-float32(x), axis, group_size)
    if symmetric:
        scale = np.maximum(top, -bottom) / np.float32((high - low) // 2)
    else:
        scale = (top - bottom) / np.float32(high - low)
    if not np.isfinite(scale).all():
        raise ValueError("choose_params: the data must be finite, and so must its range in float32")
    scale = np.where(scale == 0, np.float32(1), scale)
    if symmetric:
        return scale, np.full(scale.shape, (low + high + 1) // 2, dtype)
    return scale, (low + np.rint(np.clip(-bottom / scale, 0, high - low))).astype(dtype)


@reference_of(device.quantize)
def quantize(
    x: Any,
    scale: Any,
    zero_point: Any,
    dtype: Any,
    bits: int | None,
    axis: int | None,
    group_size: int | None,
    rounding: str,
    clamp: Any,
    saturate: bool,
) -> Any:
    x = float32(x)
    steps = np.copysign(x / _spread(float32(scale), x.shape, axis, group_size), x)
    if (name := _dtypes.one_of(dtype, _dtypes.STORABLE, "dtype")) in _dtypes.SMALL_FLOATS:
        if not name.startswith("float8"):  # ONNX adds the zero point to these
            steps = np.where(steps == 0, np.float32(0), steps)
        return cast(steps, dtype, rounding=rounding, saturate=saturate)
    codes = rounded(steps, rounding) + _spread(int64_or_zero(zero_point), x.shape, axis, group_size)
    return np.clip(codes, *code_limits(dtype, bits, clamp)).astype(dtype)


@reference_of(device.dequantize)
def dequantize(
    q: Any, scale: Any, zero_point: Any, dtype: Any, axis: int | None, group_size: int | None
) -> Any:
    q = np.asarray(on_host(q))
    if q.dtype.name not in _dtypes.SMALL_FLOATS:
        q = int64(q) - _spread(int64_or_zero(zero_point), q.shape, axis, group_size)
    steps = float32(q)
    return (steps * _spread(float32(scale), q.shape, axis, group_size)).astype(float_type(dtype))


def row_codes(steps: Values, scales: Values, rounding: str, dtype: Any = np.int8) -> Values:
    most = np.iinfo(dtype).max
    usable = ((scales > 0) & np.isfinite(scales))[..., None]
    return np.where(usable, np.clip(rounded(steps, rounding), -most, most), 0).astype(dtype)


@reference_giving[Callable[..., QuantizedRows[np.ndarray]]].of(device.quantize_rows)
def quantize_rows(x: Any, rounding: str) -> tuple[Values, Values]:
    scales = scale_factor(x)
    return row_codes(float32(x) / scales[..., None], scales, rounding), scales


def _float64(values: Any) -> Values:
    return np.asarray(on_host(values)).astype(np.float64)


@reference_of(device.quantize_bias)
def quantize_bias(bias: Any, scale: Any) -> Any:
    codes = np.rint(_float64(bias) / _float64(scale))
    if not np.all((codes >= -(2**31)) & (codes < 2**31)):
        raise OverflowError("quantize_bias: bias / scale does not fit int32")
    return codes.astype(np.int32)


@reference_giving[Callable[..., FixedPoint[Any]]].of(device.quantize_multiplier)
def quantize_multiplier(scale: Any) -> tuple[Any, Any]:
    fraction, shift = np.frexp(_float64(scale))
    multiplier = np.floor(fraction * 2**31 + 0.5)
    carries = multiplier == 2**31
    multiplier, shift = np.where(carries, 2**30, multiplier), shift + carries
    kept = shift >= -31
    return (multiplier * kept).astype(np.int32), (shift * kept).astype(np.int32)
