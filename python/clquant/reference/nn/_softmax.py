from __future__ import annotations

from typing import Any

import numpy as np

from clquant import nn as device
from clquant.nn import _libm
from clquant.reference._operator import Values, float32, int64, reference_of
from clquant.reference.nn import _int16
from clquant.reference.nn._steps import (
    as_codes,
    multiplier_of,
    rounded_twice,
    ties_away,
    ties_up,
    type_of,
)

_ONE = 2**31


def _product(a: Any, b: Any) -> Any:
    return ties_up(a * b, 31)


def _exp(depth: Values) -> Any:
    """exp(-depth / 2**26) * 2**31, as gemmlowp has it."""
    quarters, rest = np.divmod(depth - 1, 2**24)
    x = _ONE // 8 - 32 * (rest + 1)
    x2 = _product(x, x)
    x3, x4 = _product(x2, x), _product(x2, x2)
    tail = ties_away(_product(ties_away(x4, 2) + x3, 715827883) + x2, 1)
    value = 1895147668 + _product(1895147668, x + tail)
    for place, factor in enumerate(
        [1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242]
    ):
        value = np.where(quarters // 2**place % 2, _product(value, factor), value)
    return np.where(depth == 0, _ONE - 1, value)


def _fixed_point_shares(below: Values, scale: float, bits: int) -> Any:
    # A quarter of it, since quantize_multiplier stops at a shift of 30.
    multiplier, shift = multiplier_of(min(scale * 2**26, _ONE - 1) / 4)
    shift += 2 * bool(multiplier)
    near = below * 2.0**shift <= 31 * 2**26
    exps = near * _exp(-rounded_twice(-below * near, multiplier, shift))
    sums = ties_up(exps, 12).sum(-1, keepdims=True)
    fractions, exponents = np.frexp(sums)
    half = int64(fractions * _ONE)
    inverse = round(48 / 17 * 2**29) + _product(half, round(-32 / 17 * 2**29))
    for _ in range(3):
        inverse = inverse + 4 * _product(inverse, 2**29 - _product(half, inverse))
    shares = _product(np.minimum(2 * inverse, _ONE - 1), exps)
    return np.floor(shares / 2.0 ** (exponents + 11 - bits) + 0.5)


def _float_shares(below: Values, scale: Any, dtype: np.dtype[Any]) -> Any:
    exps = _libm.apply("expf", -scale * float32(below))
    sums = np.cumsum(exps, axis=-1)[..., -1:]
    shares = exps * (1 / (sums / 256**dtype.itemsize))
    return np.floor((shares if dtype == np.uint8 else shares.astype(np.float64)) + 0.5)


def _divided_shares(below: Values, scale: float, out_scale: Any) -> Any:
    top = _libm.apply("logf", np.finfo(np.float32).max / float32(max(below.shape[-1], 1)))
    exps = float32(np.exp(((float(top) - 5) / scale - below) * scale))
    sums = np.cumsum(exps, axis=-1)[..., -1:]
    return np.rint(exps.astype(np.float64) * np.floor(1 / float32(out_scale)) / sums)


@reference_of(device.softmax)
def softmax(
    x: Any,
    x_scale: float,
    beta: float,
    dtype: Any,
    out_scale: float | None,
    out_zero_point: int | None,
    match: str,
) -> Any:
    dtype = type_of(x) if dtype is None else np.dtype(dtype)
    below = int64(x).max(-1, keepdims=True, initial=-32768) - int64(x)
    if type_of(x) == np.int16:
        return _int16.shares(below, x_scale, beta)
    if match == "onnxruntime":
        scale = float(float32(x_scale) * float32(beta))
        shares = _divided_shares(below, scale, out_scale or 1 / 256**dtype.itemsize)
    elif match == "xnnpack":
        shares = _float_shares(below, float32(x_scale) * float32(beta), dtype)
    else:
        scale = float(float32(x_scale)) * float(float32(beta))
        shares = _fixed_point_shares(below, scale, 8 * dtype.itemsize)
    zero_point = np.iinfo(dtype).min if out_zero_point is None else int(out_zero_point)
    return as_codes(shares + zero_point, dtype)
