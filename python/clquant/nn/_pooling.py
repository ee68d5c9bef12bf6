"""Many codes to one: pooling over windows, and the mean over axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clquant._base import _dtypes
from clquant._ops.conv import Padding, Pair
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Output
from clquant._runtime._call import Call, operator
from clquant.nn import _codes, _onnxruntime
from clquant.nn._codes import Coding
from clquant.nn._fixed_point import split

_GREATEST, _AVERAGE, _MEAN, _FLOAT_AVERAGE = range(4)  # the core's methods


def _pair(value: Any, what: str) -> list[int]:
    return _codes.whole_numbers(value, (2,), "an integer or (vertical, horizontal)", what)


def _margins(
    padding: Any, shape: tuple[int, ...], sizes: list[int], strides: list[int], what: str
) -> list[int]:
    """Top, bottom, left and right."""
    forms = '"valid", "same", an integer or ((top, bottom), (left, right))'
    if not isinstance(padding, str):
        sides = padding if isinstance(padding, tuple | list) else np.asarray(padding).tolist()
        sides = sides if isinstance(sides, tuple | list) else (sides, sides)
        if len(sides) == 2:
            return [
                each for side in sides for each in _codes.whole_numbers(side, (2,), forms, what)
            ]
    if not isinstance(padding, str) or padding not in ("valid", "same"):
        raise ValueError(f"{what} must be {forms}, not {padding!r}")
    if padding == "valid" or len(shape) != 4 or min(*sizes, *strides) < 1:
        return [0] * 4  # the core refuses all but the first
    totals = [
        max(size - 1 - (length - 1) % stride, 0)
        for length, size, stride in zip(shape[1:3], sizes, strides, strict=True)
    ]
    return [width for total in totals for width in (total // 2, total - total // 2)]


def _windows(
    label: str, x: Input, size: Pair, stride: Pair | None, padding: Padding, clamp: Any
) -> tuple[dict[str, Any], str]:
    """The arguments that both pools have, and x's type."""
    codes, dtype = _codes.codes(x, f"{label}: x")
    sizes = _pair(size, f"{label}: size")
    strides = sizes if stride is None else _pair(stride, f"{label}: stride")
    options: dict[str, Any] = {"x": codes}
    options["height"], options["width"] = sizes
    options["row_stride"], options["column_stride"] = strides
    margins = _margins(padding, codes.shape, sizes, strides, f"{label}: padding")
    options["top"], options["bottom"], options["left"], options["right"] = margins
    options["low"], options["high"] = _arguments.clamped(_dtypes.limits(dtype), clamp, label)
    return options, dtype


def _float_average(
    windows: dict[str, Any], x: Coding, out: Coding, count_padding: bool
) -> dict[str, Any]:
    """ONNX Runtime takes a window that is the whole image for a global pool."""
    size = windows["height"], windows["width"]
    is_padded = any(windows[side] for side in ("top", "bottom", "left", "right"))
    area = min(max(math.prod(size), 1), 2**23)  # the core refuses others
    if windows["x"].shape[1:3] == size and not is_padded:
        return {"averages": _MEAN, **_onnxruntime.mean_constants(x, out, area)}
    constants = {"scale": x.scale, "out_scale": out.scale, "zero_point": out.zero_point}
    constants |= {"zero_sum": x.zero_point, "count": area if count_padding else 0}
    return {"averages": _FLOAT_AVERAGE, **constants}


@operator("nn_pool", prefix="nn.")
def average_pool2d(
    x: Input,
    size: Pair,
    *,
    stride: Pair | None = None,
    padding: Padding = "valid",
    clamp: tuple[int, int] | None = None,
    x_scale: float = 1.0,
    x_zero_point: int = 0,
    out_scale: float | None = None,
    out_zero_point: int | None = None,
    count_padding: bool = False,
    match: str = "reference",
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Take the mean code of each window.

    Parameters
    ----------
    x : array_like or Array
        int8, uint8 or int16 codes, `[N, H, W, C]`.
    size : int or (int, int)
        The window's height and width. It has 2**23 pixels at most.
    stride : int or (int, int), optional
        The vertical and horizontal steps. The default is `size`.
    padding : str, int or pairs of int, optional
        `"valid"`, `"same"` or `((top, bottom), (left, right))`, as in `clq.conv2d`.
    clamp : (int, int), optional
        The least and greatest codes of the result, as a fused activation sets them.
    x_scale, out_scale : float, optional
        The value of one step of `x`, and of the result. By default they are the same.
    x_zero_point, out_zero_point : int, optional
        The code for zero in `x`, and in the result. By default they are the same.
    count_padding : bool, optional
        Whether padded pixels count, as zeros. By default they take no part.
    match : {"reference", "xnnpack", "onnxruntime"}, optional
        Whose bits to give. LiteRT, for either of the first two, rounds ties away from zero. Only
        ONNX Runtime changes the scale or the zero point, or counts padding.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        `[N, rows, columns, C]`, of x's type.

    Raises
    ------
    TypeError
        If `x` is not int8, uint8 or int16.
    ValueError
        If `x` does not have four axes, the window, the padding or `clamp` does not fit, or a scale
        or a zero point is out of range.

    Examples
    --------
    >>> clq.nn.average_pool2d(np.int8([1, 2, 9]).reshape(1, 1, 3, 1), 2, padding="same").ravel()
    array([2, 9], dtype=int8)
    """
    label = "nn.average_pool2d"
    options, dtype = _windows(label, x, size, stride, padding, clamp)
    before = _codes.coding(dtype, x_scale, x_zero_point, f"{label}: x")
    after = _codes.result_coding(before, out_scale, out_zero_point, label)
    _codes.check_wide(label, _codes.runtime(match, label), before, symmetric=False)
    if match == "onnxruntime":
        options |= _float_average(options, before, after, count_padding)
    elif after == before and not count_padding:
        options["averages"] = _AVERAGE
    else:
        raise ValueError(
            f"{label}: LiteRT keeps x's scale and zero point, and does not count padding. Use "
            'nn.rescale and nn.pad, or match="onnxruntime"'
        )
    return _codes.call("nn_pool", label, out, variant, **options)


@operator("nn_pool", prefix="nn.")
def max_pool2d(
    x: Input,
    size: Pair,
    *,
    stride: Pair | None = None,
    padding: Padding = "valid",
    clamp: tuple[int, int] | None = None,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Take the greatest code of each window.

    Parameters
    ----------
    x : array_like or Array
        int8, uint8 or int16 codes, `[N, H, W, C]`.
    size : int or (int, int)
        The window's height and width. It has 2**23 pixels at most.
    stride : int or (int, int), optional
        The vertical and horizontal steps. The default is `size`.
    padding : str, int or pairs of int, optional
        `"valid"`, `"same"` or `((top, bottom), (left, right))`, as in `clq.conv2d`. Padded pixels
        are not counted.
    clamp : (int, int), optional
        The least and greatest codes of the result, as a fused activation sets them.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        `[N, rows, columns, C]`, with x's type, scale and zero point.

    Raises
    ------
    TypeError
        If `x` is not int8, uint8 or int16.
    ValueError
        If `x` does not have four axes, or the window, the padding or `clamp` does not fit.

    Examples
    --------
    >>> clq.nn.max_pool2d(np.int8([1, 2, -9]).reshape(1, 1, 3, 1), 2, padding="same").ravel()
    array([ 2, -9], dtype=int8)
    """
    label = "nn.max_pool2d"
    options, _ = _windows(label, x, size, stride, padding, clamp)
    return _codes.call("nn_pool", label, out, variant, averages=_GREATEST, **options)


def _mean_constants(x: Coding, out: Coding, count: int, match: str) -> dict[str, Any]:
    if match == "onnxruntime":
        return _onnxruntime.mean_constants(x, out, count)
    if match == "xnnpack":
        scale = x.scale / out.scale * (np.float32(1) / np.float32(count))
        zero_sum = np.float32(count) * np.float32(x.zero_point)
        return {"scale": scale, "offset": np.float32(out.zero_point) - zero_sum * scale}
    multiplier, shift = split(x.ratio_to(out))
    headroom = min(count.bit_length() - 1, 31 + shift)
    return {
        "multiplier": (multiplier << headroom) // count,
        "shift": shift - headroom,
        "zero_sum": count * x.zero_point,
        "zero_point": out.zero_point,
    }


@operator("nn_mean", prefix="nn.")
def mean(
    x: Input,
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: bool = False,
    x_scale: float = 1.0,
    x_zero_point: int = 0,
    out_scale: float | None = None,
    out_zero_point: int | None = None,
    match: str = "reference",
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Take the mean of codes over one axis, several or all.

    Parameters
    ----------
    x : array_like or Array
        int8, uint8 or int16 codes.
    axis : int or sequence of int, optional
        The default is all axes. An axis may be named twice.
    keepdims : bool, optional
        Whether those axes stay, with a size of 1.
    x_scale, out_scale : float, optional
        The value of one step of `x`, and of the result. By default they are the same.
    x_zero_point, out_zero_point : int, optional
        The code for zero in `x`, and in the result. By default they are the same.
    match : {"reference", "xnnpack", "onnxruntime"}, optional
        Whose bits to give: LiteRT's reference kernels, its default interpreter, or ONNX Runtime.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        Codes of x's type.

    Raises
    ------
    TypeError
        If `x` is not int8, uint8 or int16.
    ValueError
        If there is no such axis, a mean would be of no codes or of more than 2**23, or a scale or a
        zero point is out of range.

    Examples
    --------
    >>> clq.nn.mean(np.int8([[1, 2], [3, 9]]), 1, x_scale=1, out_scale=0.5).tolist()
    [3, 12]
    """
    label = "nn.mean"
    codes, dtype = _codes.codes(x, f"{label}: x")
    named = range(codes.ndim) if axis is None else np.atleast_1d(np.array(axis, object))
    axes = {_codes.axis_of(each, codes.ndim, label) for each in named}
    before = _codes.coding(dtype, x_scale, x_zero_point, f"{label}: x")
    after = _codes.result_coding(before, out_scale, out_zero_point, label)
    count = math.prod(codes.shape[each] for each in axes) or 1  # the core refuses 0
    _codes.check_wide(label, _codes.runtime(match, label), before, after)
    options = _mean_constants(before, after, count, "reference" if dtype == "int16" else match)
    options["axes"] = sum(-(2**63) if each == 63 else 1 << each for each in axes)
    return _codes.call("nn_mean", label, out, variant, x=codes, keepdims=bool(keepdims), **options)
