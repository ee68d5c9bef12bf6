from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from clquant import nn as device
from clquant._ops.conv import padding_widths
from clquant.reference._operator import OnHost, Values, as_reference, float32, int64, reference_of
from clquant.reference.nn._steps import (
    as_codes,
    multiplier_of,
    rounded_twice,
    scaled,
    ties_up,
    type_of,
)


def _sum(sign: int, a: Values, b: Values, scales: Values, match: str) -> Any:
    ratios = scales[:2] / scales[2]
    if match == "xnnpack" and ratios.min() >= 1 / 1024 and ratios.max() < 256:
        bits = 20 - int(np.floor(np.log2(float(ratios.max()))))
        weights = int64(np.rint(ratios * 2.0**bits))
        return ties_up(a * weights[0] + sign * b * weights[1], bits)
    a_scale, b_scale, out_scale = scales.tolist()
    common = 2 * max(a_scale, b_scale)
    total = scaled(a * 2**20, a_scale / common) + sign * scaled(b * 2**20, b_scale / common)
    return scaled(total, common / 2**20 / out_scale)


def _product(a: Values, b: Values, scales: Values, match: str) -> Any:
    ratio = scales[0] * scales[1] / scales[2]
    if match == "xnnpack" and 1 / 65536 <= ratio < 256:
        return np.rint(float32(a * b) * ratio)
    a_scale, b_scale, out_scale = scales.tolist()
    return scaled(a * b, a_scale * b_scale / out_scale)


def _binary(operator: Callable[..., Any], combine: Callable[..., Any]) -> OnHost:
    def arithmetic(
        a: Any,
        b: Any,
        a_scale: float,
        b_scale: float,
        out_scale: float,
        a_zero_point: int,
        b_zero_point: int,
        out_zero_point: int,
        clamp: Any,
        match: str,
    ) -> Any:
        centred = int64(a) - int64(a_zero_point), int64(b) - int64(b_zero_point)
        steps = combine(*centred, float32([a_scale, b_scale, out_scale]), match)
        return as_codes(steps + int64(out_zero_point), type_of(a), clamp)

    return as_reference(operator, arithmetic)


add = _binary(device.add, functools.partial(_sum, 1))
sub = _binary(device.sub, functools.partial(_sum, -1))
mul = _binary(device.mul, _product)


def _windows(x: Any, size: Any, stride: Any, padding: Any) -> Any:
    """[N, rows, columns, C, height, width], with NaN for padding."""
    images, size = int64(x).astype(np.float64), np.broadcast_to(int64(size), 2)
    stride = size if stride is None else np.broadcast_to(int64(stride), 2)
    if isinstance(padding, str):
        lengths = np.array(images.shape[1:3])
        needed = np.maximum((-(-lengths // stride) - 1) * stride + size - lengths, 0)
        padding = np.transpose([needed // 2, (needed + 1) // 2]) if padding == "same" else 0
    widths = [(0, 0), *padding_widths(padding), (0, 0)]
    padded = np.pad(images, widths, constant_values=np.nan)
    return sliding_window_view(padded, size.tolist(), (1, 2))[:, :: stride[0], :: stride[1]]


@reference_of(device.average_pool2d)
def average_pool2d(x: Any, size: Any, stride: Any, padding: Any, clamp: Any) -> Any:
    means = np.nanmean(_windows(x, size, stride, padding), axis=(4, 5))
    return as_codes(np.trunc(means + np.sign(means) / 2), type_of(x), clamp)


@reference_of(device.max_pool2d)
def max_pool2d(x: Any, size: Any, stride: Any, padding: Any, clamp: Any) -> Any:
    return as_codes(np.nanmax(_windows(x, size, stride, padding), axis=(4, 5)), type_of(x), clamp)


@reference_of(device.mean)
def mean(
    x: Any,
    axis: Any,
    keepdims: bool,
    x_scale: float,
    x_zero_point: int,
    out_scale: float | None,
    out_zero_point: int | None,
    match: str,
) -> Any:
    codes = int64(x)
    axes = None if axis is None else tuple({each % codes.ndim for each in int64(axis).flat})
    sums = codes.sum(axes, keepdims=bool(keepdims))
    count = codes.size // sums.size if sums.size else 1
    before, after = float32([x_scale, x_scale if out_scale is None else out_scale])
    zero_point = int(x_zero_point if out_zero_point is None else out_zero_point)
    if match == "xnnpack":
        factor = before / after * np.reciprocal(float32(count))
        offset = float32(zero_point) - float32(count * int(x_zero_point)) * factor
        return as_codes(np.rint(float32(sums) * factor + offset), type_of(x))
    multiplier, shift = multiplier_of(float(before) / float(after))
    bits = min(int(np.log2(count)), shift + 31)
    centred = sums - count * int(x_zero_point)
    steps = rounded_twice(centred, multiplier * 2**bits // count, shift - bits)
    return as_codes(steps + zero_point, type_of(x))
