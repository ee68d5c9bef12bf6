"""Many codes to one: pooling over windows, and the mean over axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clquant._base import _dtypes
from clquant._ops.conv import Padding, Pair
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Output
from clquant._runtime._call import Call, operator
from clquant.nn import _codes
from clquant.nn._codes import Coding
from clquant.nn._fixed_point import split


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


def _pooling(name: str, doc: str, *, averages: bool) -> Callable[..., Any]:
    label = f"nn.{name}"

    def describe(
        x: Input,
        size: Pair,
        *,
        stride: Pair | None = None,
        padding: Padding = "valid",
        clamp: tuple[int, int] | None = None,
        out: Output = None,
        variant: str | None = None,
    ) -> Call:
        codes, dtype = _codes.codes(x, f"{label}: x")
        sizes = _pair(size, f"{label}: size")
        strides = sizes if stride is None else _pair(stride, f"{label}: stride")
        options: dict[str, Any] = {"x": codes, "averages": int(averages)}
        options["height"], options["width"] = sizes
        options["row_stride"], options["column_stride"] = strides
        margins = _margins(padding, codes.shape, sizes, strides, f"{label}: padding")
        options["top"], options["bottom"], options["left"], options["right"] = margins
        options["low"], options["high"] = _arguments.clamped(_dtypes.limits(dtype), clamp, label)
        return _codes.call("nn_pool", label, out, variant, **options)

    return _codes.named_operator("nn_pool", name, doc, describe)


average_pool2d = _pooling(
    "average_pool2d",
    """The mean code of each window of `[N, H, W, C]`, with ties away from zero.

    `size` and `stride`, which is by default the size, are an int or `(vertical, horizontal)`.
    `padding` is as in `conv2d`, and padded pixels are not counted.
    The result has x's scale and zero point.

    >>> clq.nn.average_pool2d(np.int8([1, 2, 9]).reshape(1, 1, 3, 1), 2, padding="same").ravel()
    array([2, 9], dtype=int8)
    """,
    averages=True,
)
max_pool2d = _pooling(
    "max_pool2d",
    """The greatest code of each window of `[N, H, W, C]`. The arguments are `average_pool2d`'s.

    >>> clq.nn.max_pool2d(np.int8([1, 2, -9]).reshape(1, 1, 3, 1), 2, padding="same").ravel()
    array([ 2, -9], dtype=int8)
    """,
    averages=False,
)


def _mean_constants(x: Coding, out: Coding, count: int, xnnpack: bool) -> dict[str, Any]:
    if xnnpack:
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
    """The codes of the mean over one axis, several or all. An axis may be named twice.

    The result's scale and zero point are by default x's.

    >>> clq.nn.mean(np.int8([[1, 2], [3, 9]]), 1, x_scale=1, out_scale=0.5).tolist()
    [3, 12]
    """
    label = "nn.mean"
    codes, dtype = _codes.codes(x, f"{label}: x")
    named = range(codes.ndim) if axis is None else np.atleast_1d(np.array(axis, object))
    axes = {_codes.axis_of(each, codes.ndim, label) for each in named}
    before = _codes.coding(dtype, x_scale, x_zero_point, f"{label}: x")
    scale = x_scale if out_scale is None else out_scale
    zero_point = x_zero_point if out_zero_point is None else out_zero_point
    after = _codes.coding(dtype, scale, zero_point, f"{label}: out")
    _codes.check_ratio(before.scale, after, label)
    count = math.prod(codes.shape[each] for each in axes) or 1  # the core refuses 0
    options = _mean_constants(before, after, count, _codes.is_xnnpack(match, label))
    options["axes"] = sum(-(2**63) if each == 63 else 1 << each for each in axes)
    return _codes.call("nn_mean", label, out, variant, x=codes, keepdims=bool(keepdims), **options)
