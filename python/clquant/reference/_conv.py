from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from clquant._ops import conv as device
from clquant._runtime import _arguments
from clquant.reference._accumulator import Terms, accumulated
from clquant.reference._gemm import float_output, operand_type
from clquant.reference._operator import Values, float32, int64, int64_or_zero, on_host, reference_of

__all__ = ["conv2d"]


def _taps(
    x: Values, w: Values, stride: Any, padding: Any, dilation: Any, groups: int
) -> Iterator[tuple[Values, Values]]:
    """Row by row, each tap's inputs `[N, H, W, group, C]` and weights `[group, O, C]`."""
    stride, dilation = (np.array(device.pair(each, "")) for each in (stride, dilation))
    size, reach = np.array(x.shape[1:3]), (np.array(w.shape[1:3]) - 1) * dilation + 1
    widths = np.array(device.padding_widths(padding))
    rows, columns = (size + widths.sum(axis=1) - reach) // stride + 1
    if isinstance(padding, str) and padding == "same":
        rows, columns = -(-size // stride)
        total = np.maximum((np.array([rows, columns]) - 1) * stride + reach - size, 0)
        widths = np.stack([total // 2, total - total // 2], axis=1)
    padded = np.pad(x, [(0, 0), *widths, (0, 0)])
    for down, across in np.ndindex(w.shape[1:3]):
        moved = padded[:, down * dilation[0] :: stride[0], across * dilation[1] :: stride[1]]
        yield (
            moved[:, :rows, :columns].reshape(len(x), rows, columns, groups, w.shape[3]),
            w[:, down, across].reshape(groups, len(w) // groups, w.shape[3]),
        )


def _joined(groups: Any) -> Any:
    return groups.reshape(*groups.shape[:3], groups.shape[3] * groups.shape[4])


def _sums(x: Values, w: Values, *geometry: Any) -> Any:
    """In float64, with the channels last."""
    taps = _taps(x, w, *geometry)
    return _joined(sum(np.einsum("nhwgc,goc->nhwgo", *tap, optimize=True) for tap in taps))


def _channels_last(array: Any, layout: str) -> Values:
    values = np.asarray(on_host(array))
    return np.moveaxis(values, 1, 3) if layout == "nchw" else values


def _in_layout(result: Values, layout: str) -> Values:
    return np.ascontiguousarray(np.moveaxis(result, 3, 1)) if layout == "nchw" else result


def conv2d_terms(
    x: Any,
    w: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    layout: str,
    x_zero_point: Any,
    w_zero_point: Any,
) -> Terms:
    is_wide = np.asarray(x).itemsize == 2
    x_zero, raw_w = int64_or_zero(x_zero_point).item(), _channels_last(w, layout)
    x = _channels_last(x, layout) - float(x_zero)
    w = raw_w - int64_or_zero(w_zero_point).reshape(-1, 1, 1, 1).astype(np.float64)
    operands = x, w, stride, padding, dilation, groups

    def products(filters: Values, added_to_x: int) -> Iterator[Values]:
        for inputs, weights in _taps(x, filters, *operands[2:]):
            for k in range(w.shape[3]):
                yield _joined(int64(inputs[..., k, None] + added_to_x) * int64(weights[..., k]))

    shape = (*next(_taps(*operands))[0].shape[:3], len(w))
    return Terms(
        "conv2d",
        lambda: int64(_sums(*operands)),
        products(w, 0),
        shape,
        lambda result: _in_layout(result, layout),
        products(raw_w, x_zero),
        is_wide,
    )


@reference_of(device.conv2d)
def conv2d(
    x: Any,
    w: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    layout: str,
    x_zero_point: Any,
    w_zero_point: Any,
    bias: Any,
    output: Any,
    accumulator: Any,
    activation: Any,
) -> Any:
    x, geometry = np.asarray(_arguments.float_data(x)), (stride, padding, dilation, groups)
    if x.dtype.kind != "f":
        terms = conv2d_terms(x, w, *geometry, layout, x_zero_point, w_zero_point)
        return accumulated(terms, bias, accumulator, output)
    image, filters = (float32(_channels_last(each, layout)).astype(np.float64) for each in (x, w))
    sums = _sums(image, filters, *geometry)
    return _in_layout(float_output(sums, bias, (1, 1), activation, operand_type(x)), layout)
