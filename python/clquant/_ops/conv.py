"""Convolution of codes and of floats. docs/reference/arithmetic.md defines each result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from clquant._ops.accumulator import Accumulator, accumulator_arguments
from clquant._ops.epilogue import Activation, Dequantize, Requantize, stage_arguments
from clquant._ops.gemm import float_output_arguments
from clquant._ops.matmul_weights import Deferred
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Operand, Output
from clquant._runtime._array import Packed
from clquant._runtime._call import Call, operator

Pair: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[int] | Sequence[Sequence[int]]


class _Filters(NamedTuple):
    plain: Operand
    packed: Packed | None = None


def pair(value: Any, what: str, form: str = "(vertical, horizontal)") -> Sequence[Any]:
    """Two values, of which one number stands for both."""
    if not isinstance(value, tuple | list) and np.ndim(value) == 0:
        return value, value
    if len(value) != 2:
        raise ValueError(f"conv2d: {what} must be one integer or {form}, not {value!r:.60}")
    return value[0], value[1]


def _named(name: str, values: Sequence[Any], what: str) -> dict[str, int]:
    numbers = (_arguments.whole_number(value, f"conv2d: {what}") for value in values)
    return dict(zip((f"{name}_y", f"{name}_x"), numbers, strict=True))


def padding_widths(padding: Padding) -> list[Sequence[Any]]:
    """Before and after, for each axis. Both words give zeros."""
    form = '((top, bottom), (left, right)), "valid" or "same"'
    if isinstance(padding, str):
        if padding not in ("valid", "same"):
            raise ValueError(f"conv2d: padding must be one integer, {form}; not {padding!r}")
        padding = 0
    return [pair(axis, "padding", form) for axis in pair(padding, "padding", form)]


def _geometry(
    stride: Pair, padding: Padding, dilation: Pair, groups: int, layout: str
) -> dict[str, Any]:
    before, after = zip(*padding_widths(padding), strict=True)
    return {
        "layout": str(layout),
        "groups": _arguments.whole_number(groups, "conv2d: groups"),
        "same": isinstance(padding, str) and padding == "same",
        **_named("stride", pair(stride, "stride"), "stride"),
        **_named("dilation", pair(dilation, "dilation"), "dilation"),
        **_named("before", before, "padding"),
        **_named("after", after, "padding"),
    }


def _refuse(given: dict[str, bool], kind: str, cure: str) -> None:
    for name, is_given in given.items():
        if is_given:
            raise ValueError(f"conv2d: {name} does not apply to {kind}. {cure}")


def _filters(w: Input | Packed, layout: str, groups: int) -> _Filters:
    if not isinstance(w, Deferred):
        return _Filters(_arguments.operand(w))
    return _Filters(w.plain, w.as_filters(layout == "nchw") if groups == 1 else None)


@operator("conv2d")
def conv2d(
    x: Input,
    w: Input | Packed,
    *,
    stride: Pair = 1,
    padding: Padding = "valid",
    dilation: Pair = 1,
    groups: int = 1,
    layout: str = "nhwc",
    x_zero_point: Input = 0,
    w_zero_point: Input = 0,
    bias: Input | None = None,
    output: Requantize | Dequantize | None = None,
    accumulator: Accumulator | None = None,
    activation: Activation | str | None = None,
    algorithm: str = "auto",
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Convolve images with filters, in exact codes or in floats.

    Each result is what `matmul`, or for floats `gemm`, gives for the pixels under a filter. Filters
    are not flipped.

    Parameters
    ----------
    x : array_like or Array
        `[N, H, W, C]`: int8, uint8 or int16 codes, or float32 or float16.
    w : array_like, Array or Packed
        `[O, KH, KW, C / groups]`: 8-bit codes, which may be packed, or floats of x's type.
    stride : int or (int, int), default 1
        One step, or `(vertical, horizontal)`.
    padding : str, int or sequence, default "valid"
        "valid" for none; "same", where the odd pixel goes after; one width;
        `(vertical, horizontal)`; or `((top, bottom), (left, right))`.
    dilation : int or (int, int), default 1
        The distance between a filter's taps, in the forms of `stride`.
    groups : int, default 1
        How many separate convolutions share the channels. `groups=C` is depthwise.
    layout : str, default "nhwc"
        "nchw" takes PyTorch's order for `x`, `w` and the result, at the cost of two copies.
    x_zero_point : int or Array, default 0
        For codes: a scalar, which padded pixels hold.
    w_zero_point : int, array_like or Array, default 0
        For codes: a scalar or one per filter.
    bias : array_like or Array, optional
        One per filter: int32 for 8-bit codes, int64 for int16 ones, and floats for floats.
    output : Requantize or Dequantize, optional
        For codes, as in `matmul`. The stage's columns are the filters.
    accumulator : Accumulator, optional
        For codes, as in `matmul`.
    activation : Activation or str, optional
        For floats, as in `gemm`.
    algorithm : str, default "auto"
        "auto" and "direct" sum the products as they are. Floats may use the less accurate
        "winograd", "winograd_2x2" or "winograd_4x4", with a stride, dilation and `groups` of 1
        and filters whose sides are 1, 3, 5 or 7.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of the variants of `matmul` for codes, or of `gemm` for floats.

    Returns
    -------
    ndarray or Array
        `[N, H', W', O]`. Codes give the type that `matmul` would, and floats their own.

    Raises
    ------
    TypeError
        If `x` and `w` are not both such codes, or both floats of one type.
    ValueError
        If the shapes or the geometry do not fit, or an option for codes comes with floats, or the
        reverse.
    OverflowError
        If a bias does not fit the sums' type, or a sum does not and there is no `accumulator`.

    Notes
    -----
    A depthwise convolution has `O / C` as its multiplier. Groups of fewer than 16 inputs or filters
    have a kernel of their own, whatever the variant. An output stage's rows are `[N, H', W']`.

    Besides its operands and result, a call takes a workspace of about 4 MB on a CPU and 32 MB on a
    GPU, or the im2col rows of 128 pixels if that is more.

    "winograd" computes tiles of 4 outputs along each side of the filter that is above 1, or of 2
    for a side of 7, and its other two names choose the tile. It is not tuned for speed, so "auto"
    never picks it. docs/reference/arithmetic.md describes its error.

    Examples
    --------
    >>> x = np.uint8([[11, 12], [13, 14]]).reshape(1, 2, 2, 1)
    >>> w = np.arange(1, 10, dtype=np.int8).reshape(1, 3, 3, 1)
    >>> clq.conv2d(x, w, padding=1, x_zero_point=10)[0, ..., 0].tolist()
    [[77, 67], [47, 37]]
    """
    image = _arguments.float_data(x)
    arguments = {
        "x": image,
        **_geometry(stride, padding, dilation, groups, layout),
        "out": _arguments.destination(out, "conv2d: out"),
        "variant": variant,
    }
    if image.dtype.kind not in "iub":
        zero_points = {"x_zero_point": x_zero_point, "w_zero_point": w_zero_point}
        given = {name: _arguments.is_nonzero(value) for name, value in zero_points.items()}
        given |= {"output": output is not None, "accumulator": accumulator is not None}
        _refuse(given, "floats", "Pass integer codes, or leave it out")
        arguments |= {
            "w": w.plain if isinstance(w, Deferred) else _arguments.float_data(w),
            "bias": None if bias is None else _arguments.floats_like(bias, image, "conv2d: bias"),
            "algorithm": str(algorithm),
            **float_output_arguments(1, 1, activation, "conv2d"),
        }
        return Call("conv2d_float", arguments, "conv2d")

    _refuse(
        {"activation": activation is not None},
        "codes",
        "Use Requantize's clamp or Dequantize's activation",
    )
    _refuse(
        {f"algorithm={algorithm!r}": algorithm not in ("auto", "direct")},
        "codes, which are exact",
        'Use "auto"',
    )
    filters, packed = _filters(w, layout, groups)
    arguments |= {
        "w": filters,
        "packed": packed,
        "x_zero_point": _arguments.zero_points(x_zero_point, image, "conv2d: x_zero_point"),
        "w_zero_point": _arguments.zero_points(w_zero_point, filters, "conv2d: w_zero_point"),
        **accumulator_arguments(accumulator, "conv2d"),
    }
    if bias is not None:
        arguments["bias"] = _arguments.integer_bias(bias, image, "conv2d: bias")
    if output is not None:
        arguments.update(stage_arguments(output, "conv2d: output"))
    return Call("conv2d", arguments)
