from __future__ import annotations

from typing import Any

import numpy as np

from clquant import nn as device
from clquant.reference._operator import float32, int64, on_host, reference_of
from clquant.reference._quantize import rounded
from clquant.reference.nn._steps import as_codes, quantized, type_of


@reference_of(device.pad)
def pad(x: Any, widths: Any, value: float) -> Any:
    inner = np.asarray(on_host(x))
    before, after = np.broadcast_to(int64(widths) if inner.ndim else 0, (inner.ndim, 2)).T
    padded = np.full(before + int64(inner.shape) + after, value, type_of(x))
    padded[tuple(map(slice, before, before + int64(inner.shape)))] = inner
    return padded


@reference_of(device.transpose)
def transpose(x: Any, axes: Any) -> Any:
    return np.transpose(on_host(x), axes).astype(type_of(x), order="C")


@reference_of(device.concatenate)
def concatenate(
    arrays: Any,
    axis: int,
    x_scales: Any,
    x_zero_points: Any,
    out_scale: Any,
    out_zero_point: int,
    match: str,
) -> Any:
    parts = [on_host(each) for each in arrays]
    for index, scale in enumerate(() if x_scales is None else float32(x_scales)):
        codes, dtype = float32(parts[index]), type_of(parts[index])
        zero_point = float32(0 if x_zero_points is None else x_zero_points[index])
        if match == "onnxruntime":
            parts[index] = quantized((codes - zero_point) * scale, out_scale, out_zero_point, dtype)
            continue
        ratio = scale * np.reciprocal(float32(out_scale))
        steps = rounded(codes * ratio - zero_point * ratio, "half_away")
        parts[index] = as_codes(steps + int(out_zero_point), dtype)
    return np.concatenate(parts, axis)
