from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from clquant import nn as device
from clquant._ops.conv import padding_widths
from clquant.nn._onnxruntime import fma, swaps_addends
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


def _fused_sum(a: Values, b: Values, scales: Values, zero_points: Values) -> Any:
    terms = list(zip((a, b), scales[:2] / scales[2], zero_points[:2], strict=True))
    if swaps_addends(a.shape, b.shape):
        terms.reverse()
    (outer, outer_ratio, outer_zero), (inner, inner_ratio, inner_zero) = terms
    addend = zero_points[2] - fma(outer_ratio, outer_zero, inner_ratio * inner_zero)
    return np.rint(fma(outer, outer_ratio, fma(inner, inner_ratio, addend)))


def _float_difference(a: Values, b: Values, scales: Values, zero_points: Values) -> Any:
    difference = (a - zero_points[0]) * scales[0] - (b - zero_points[1]) * scales[1]
    return np.rint(difference / scales[2]) + zero_points[2]


def _float_product(a: Values, b: Values, scales: Values, zero_points: Values) -> Any:
    ratio = scales[0] * scales[1] / scales[2]
    return np.rint((a - zero_points[0]) * (b - zero_points[1]) * ratio + zero_points[2])


def _wide_steps(name: str, a: Values, b: Values, scales: Values, match: str) -> Any:
    if name == "mul":
        return _product(a, b, scales, "reference")
    *steps, out_scale = scales.tolist()
    common = 2 * max(steps)
    terms = []
    for codes, step in zip((a, b), steps, strict=True):
        multiplier, shift = multiplier_of(step / common)
        if (name, match) == ("add", "xnnpack") and a.size == b.size == (a + b).size:
            codes, shift = codes * 2**15 // 2**-shift, 0
        else:
            codes = codes * 2**15
        terms.append(rounded_twice(codes, multiplier, shift))
    total = terms[0] + terms[1] if name == "add" else terms[0] - terms[1]
    return scaled(total, common / 2**15 / out_scale)


def _binary(
    operator: Callable[..., Any], combine: Callable[..., Any], in_floats: Callable[..., Any]
) -> OnHost:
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
        scales = float32([a_scale, b_scale, out_scale])
        if match == "onnxruntime":
            zero_points = float32([a_zero_point, b_zero_point, out_zero_point])
            codes = in_floats(float32(a), float32(b), scales, zero_points)
            return as_codes(codes, type_of(a), clamp)
        centred = int64(a) - int64(a_zero_point), int64(b) - int64(b_zero_point)
        if type_of(a) == np.int16:
            steps = _wide_steps(operator.__name__, *centred, scales, match)
        else:
            steps = combine(*centred, scales, match)
        return as_codes(steps + int64(out_zero_point), type_of(a), clamp)

    return as_reference(operator, arithmetic)


add = _binary(device.add, functools.partial(_sum, 1), _fused_sum)
sub = _binary(device.sub, functools.partial(_sum, -1), _float_difference)
mul = _binary(device.mul, _product, _float_product)


def _windows(x: Any, size: Any, stride: Any, padding: Any) -> tuple[Any, bool]:
    """[N, rows, columns, C, height, width], with NaN for padding, and whether one is all of x."""
    images, size = int64(x).astype(np.float64), np.broadcast_to(int64(size), 2)
    stride = size if stride is None else np.broadcast_to(int64(stride), 2)
    if isinstance(padding, str):
        lengths = np.array(images.shape[1:3])
        needed = np.maximum((-(-lengths // stride) - 1) * stride + size - lengths, 0)
        padding = np.transpose([needed // 2, (needed + 1) // 2]) if padding == "same" else 0
    widths = [(0, 0), *padding_widths(padding), (0, 0)]
    padded = np.pad(images, widths, constant_values=np.nan)
    windows = sliding_window_view(padded, size.tolist(), (1, 2))[:, :: stride[0], :: stride[1]]
    return windows, windows.shape[4:] == images.shape[1:3] == padded.shape[1:3]


def _scaled_mean(centred_sums: Any, count: int, before: Any, after: Any) -> Any:
    return np.rint(float32(centred_sums) * (before / (after * float32(count))))


@reference_of(device.average_pool2d)
def average_pool2d(
    x: Any,
    size: Any,
    stride: Any,
    padding: Any,
    clamp: Any,
    x_scale: float,
    x_zero_point: int,
    out_scale: float | None,
    out_zero_point: int | None,
    count_padding: bool,
    match: str,
) -> Any:
    windows, is_global = _windows(x, size, stride, padding)
    if match != "onnxruntime":
        means = np.nanmean(windows, axis=(4, 5))
        return as_codes(np.trunc(means + np.sign(means) / 2), type_of(x), clamp)
    before, after = float32([x_scale, x_scale if out_scale is None else out_scale])
    zero_point = int(x_zero_point if out_zero_point is None else out_zero_point)
    area = windows.shape[4] * windows.shape[5]
    centred = windows.reshape(*windows.shape[:4], area) - int(x_zero_point)
    if is_global:
        codes = _scaled_mean(centred.sum(-1), area, before, after) + zero_point
    else:
        sums = np.nancumsum(float32(centred) * before, -1)[..., -1]
        counts = area if count_padding else np.isfinite(centred).sum(-1)
        codes = np.rint(sums / float32(counts) / after + float32(zero_point))
    return as_codes(codes, type_of(x), clamp)


@reference_of(device.max_pool2d)
def max_pool2d(x: Any, size: Any, stride: Any, padding: Any, clamp: Any) -> Any:
    windows, _ = _windows(x, size, stride, padding)
    return as_codes(np.nanmax(windows, axis=(4, 5)), type_of(x), clamp)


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
    centred = sums - count * int(x_zero_point)
    if match == "onnxruntime":
        return as_codes(_scaled_mean(centred, count, before, after) + zero_point, type_of(x))
    if match == "xnnpack" and type_of(x) != np.int16:
        factor = before / after * np.reciprocal(float32(count))
        offset = float32(zero_point) - float32(count * int(x_zero_point)) * factor
        return as_codes(np.rint(float32(sums) * factor + offset), type_of(x))
    multiplier, shift = multiplier_of(float(before) / float(after))
    bits = min(int(np.log2(count)), shift + 31)
    steps = rounded_twice(centred, multiplier * 2**bits // count, shift - bits)
    return as_codes(steps + zero_point, type_of(x))
