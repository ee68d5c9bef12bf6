from __future__ import annotations

from typing import Any

import numpy as np

from clquant import _arguments, _convolution
from clquant.reference._floats import real_output, real_type
from clquant.reference._products import fitting
from clquant.reference._stages import apply_stage
from clquant.reference._twin import Values, float32, int64, on_host, twin_of


def _sums(x: Values, w: Values, stride: Any, padding: Any, dilation: Any, groups: int) -> Values:
    """In float64, with the channels last."""
    stride, dilation = (np.array(_convolution.pair(each, "")) for each in (stride, dilation))
    size, reach = np.array(x.shape[1:3]), (np.array(w.shape[1:3]) - 1) * dilation + 1
    widths = np.array(_convolution.padding_widths(padding))
    rows, columns = (size + widths.sum(axis=1) - reach) // stride + 1
    if isinstance(padding, str) and padding == "same":
        rows, columns = -(-size // stride)
        total = np.maximum((np.array([rows, columns]) - 1) * stride + reach - size, 0)
        widths = np.stack([total // 2, total - total // 2], axis=1)
    padded = np.pad(x, [(0, 0), *widths, (0, 0)])
    sums = np.zeros((len(x), rows, columns, groups, len(w) // groups))
    for down, across in np.ndindex(w.shape[1:3]):
        moved = padded[:, down * dilation[0] :: stride[0], across * dilation[1] :: stride[1]]
        inputs = moved[:, :rows, :columns].reshape(*sums.shape[:4], w.shape[3])
        taps = w[:, down, across].reshape(*sums.shape[3:], w.shape[3])
        sums += np.einsum("nhwgc,goc->nhwgo", inputs, taps, optimize=True)
    return sums.reshape(*sums.shape[:3], len(w))


@twin_of(_convolution.conv2d)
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
    x, w = np.asarray(_arguments.reals(x)), np.asarray(on_host(w))
    if layout == "nchw":
        x, w = np.moveaxis(x, 1, 3), np.moveaxis(w, 1, 3)
    geometry = stride, padding, dilation, groups
    if x.dtype.kind == "f":
        sums = _sums(float32(x).astype(np.float64), float32(w).astype(np.float64), *geometry)
        result = real_output(sums, bias, (1, 1), activation, real_type(x))
    else:
        centred = (
            x - float(int64(x_zero_point).item()),
            w - int64(w_zero_point).reshape(-1, 1, 1, 1).astype(np.float64),
        )
        sums = int64(_sums(*centred, *geometry))
        if accumulator is None:
            fitting(sums, "conv2d")
        result = apply_stage(
            int64((sums + int64(0 if bias is None else bias)).astype(np.int32)), output
        )
    return np.ascontiguousarray(np.moveaxis(result, 3, 1)) if layout == "nchw" else result
