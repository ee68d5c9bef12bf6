"""Operators between floats and codes. docs/reference/arithmetic.md defines each result."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from clquant._base import _dtypes
from clquant._ops.quantize_results import FixedPoint, FixedPoints, Params, QuantizedRows
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Output
from clquant._runtime._array import Array
from clquant._runtime._call import Call, find_operator, operator, operator_giving
from clquant._runtime._results import Placed


@operator("scale_factor")
def scale_factor(x: Input, *, out: Output = None, variant: str | None = None) -> Call:
    """Find each row's symmetric int8 scale, `max|x| / 127`.

    Parameters
    ----------
    x : array_like or Array
        Floats, `[..., W]`. A row lies along the last axis.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        float32 `[...]`. A row of zeros gives 0, a row with a NaN gives NaN, and otherwise a row
        with an infinity gives infinity.

    Raises
    ------
    TypeError
        If `x` does not hold floats.
    ValueError
        If `x` has no axes.

    Examples
    --------
    >>> clq.scale_factor([[1.0, -254.0], [0.0, 0.0]]).tolist()
    [2.0, 0.0]
    """
    place = _arguments.destination(out, "scale_factor: out")
    return Call("scale_factor", {"x": _arguments.float_data(x), "out": place, "variant": variant})


@operator_giving[Placed[Params[np.ndarray], Params[Array]]]("choose_params", record=Params)
def choose_params(
    x: Input,
    *,
    dtype: DTypeLike = np.int8,
    bits: int | None = None,
    symmetric: bool = False,
    axis: int | None = None,
    group_size: int | None = None,
    variant: str | None = None,
) -> Call:
    """Choose the scale and zero point that cover `x` and zero.

    They are meant for `quantize` with the same keywords. For data that comes in batches, or to
    leave outliers out, use a `Calibrator`.

    Parameters
    ----------
    x : array_like or Array
        Floats of any shape.
    dtype : dtype, default np.int8
        The codes' type: int8, uint8, int16 or uint16.
    bits : int, optional
        Use only this many of the type's bits, from 2 up.
    symmetric : bool, default False
        Whether to put zero in the middle of the codes, instead of fitting both ends of the data.
    axis : int, optional
        With it, there is a scale and a zero point for each index along that axis. It is the `axis`
        of ONNX's QuantizeLinear.
    group_size : int, optional
        With it, each run of that many values along `axis` has its own, and the last run may be
        short. The scales then have the data's shape, but for that axis. It is ONNX's `block_size`.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    scale : ndarray or Array
        float32. One that comes out 0 becomes 1.
    zero_point : ndarray or Array
        Codes of `dtype`, in the scale's shape. The two come as a named tuple.

    Raises
    ------
    TypeError
        If `x` does not hold floats, or `dtype` is not a type of codes.
    ValueError
        If `bits`, `axis` or `group_size` is out of range, or host data gives a scale that is not
        finite. For an `Array` such a scale is returned, since a check would have to wait.

    Examples
    --------
    >>> scale, zero_point = clq.choose_params([-10.0, 500.0], dtype=np.uint8)
    >>> float(scale), int(zero_point)
    (2.0, 5)
    >>> clq.choose_params([[7.0, -1.0], [0.0, 14.0]], bits=4, symmetric=True, axis=0).scale.tolist()
    [1.0, 2.0]
    """
    name = _dtypes.one_of(dtype, _dtypes.CODES, "choose_params: dtype")
    low, high = _arguments.code_range(name, bits, "choose_params")
    arguments = {
        "x": _arguments.float_data(x),
        "dtype": name,
        "low": low,
        "high": high,
        "symmetric": bool(symmetric),
        "axis": axis,
        "group_size": group_size,
        "must_be_finite": not isinstance(x, Array),
        "variant": variant,
    }
    return Call("choose_params", arguments)


def _check_no_zero_point(zero_point: Input, dtype: str, label: str) -> None:
    if _arguments.is_nonzero(zero_point):
        raise ValueError(f"{label}: zero_point must be 0 for codes of {dtype}, as in ONNX")


@operator("quantize")
def quantize(
    x: Input,
    scale: Input,
    zero_point: Input = 0,
    *,
    dtype: DTypeLike = np.int8,
    bits: int | None = None,
    axis: int | None = None,
    group_size: int | None = None,
    rounding: str = "half_even",
    clamp: tuple[int, int] | None = None,
    saturate: bool = True,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Turn floats into the codes `clamp(round(x / scale) + zero_point)`.

    Infinities saturate, and a NaN counts as 0. With a small float as `dtype`, the codes are
    `cast(x / scale, dtype)`, as in ONNX.

    Parameters
    ----------
    x : array_like or Array
        Floats of any shape.
    scale : float, array_like or Array
        Positive and finite: a scalar, or as many as `axis` and `group_size` ask for.
    zero_point : int, array_like or Array, default 0
        The code that stands for 0: a scalar, or one for each scale. Float codes take only 0.
    dtype : dtype, default np.int8
        The codes' type: int8, uint8, int16, uint16, or one of ml_dtypes' signed small floats.
    bits : int, optional
        Use only this many of the type's bits, from 2 up.
    axis : int, optional
        With it, there is a scale and a zero point for each index along that axis. It is the `axis`
        of ONNX's QuantizeLinear.
    group_size : int, optional
        With it, each run of that many values along `axis` has its own, and the last run may be
        short. The scales then have the data's shape, but for that axis. It is ONNX's `block_size`.
    rounding : str, default "half_even"
        "half_even", "half_away", "half_up", "floor" or "truncate".
    clamp : (int, int), optional
        The least and the greatest code, which narrow the range further.
    saturate : bool, default True
        With False, float codes overflow to infinity or NaN, as in `cast`. Integers always saturate.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        Codes of `dtype`, in x's shape.

    Raises
    ------
    TypeError
        If `x` does not hold floats, or `dtype` is not a type of codes.
    ValueError
        If a scale is not positive and finite, a zero point is not one of the codes, their shapes
        do not suit `axis` and `group_size`, or another option is out of range.

    Examples
    --------
    >>> clq.quantize([0.25, 0.75, 1e9], 0.5, 3).tolist()
    [3, 5, 127]
    >>> clq.quantize([[1.0, 9.0], [1.0, 9.0]], [1.0, 3.0], axis=0, bits=4).tolist()
    [[1, 7], [0, 3]]
    """
    name = _dtypes.one_of(dtype, (*_dtypes.CODES, *_dtypes.SMALL_FLOATS), "quantize: dtype")
    if name in _dtypes.SMALL_FLOATS:
        if bits is not None or clamp is not None:
            raise ValueError(f"quantize: bits and clamp are for integer codes, not for {name}")
        _check_no_zero_point(zero_point, name, "quantize")
        of_codes: dict[str, Any] = {"overflows": not saturate}
    else:
        if not saturate:
            raise ValueError(
                f"quantize: saturate=False is for float codes, since {name} always does"
            )
        codes = _arguments.code_range(name, bits, "quantize")
        low, high = _arguments.clamped(codes, clamp, "quantize")
        zero_points = _arguments.integers(zero_point, name, "quantize: zero_point", codes)
        of_codes = {"zero_point": zero_points, "low": low, "high": high}
    arguments = {
        "x": _arguments.float_data(x),
        "scale": _arguments.positive_scales(scale, "quantize: scale"),
        **of_codes,
        "dtype": name,
        "axis": axis,
        "group_size": group_size,
        "rounding": str(rounding),
        "out": _arguments.destination(out, "quantize: out"),
        "variant": variant,
    }
    return Call("quantize", arguments)


def quantize_with_strays(x: Input, *pair: Input, strays: dict[str, float], **keywords: Any) -> Any:
    """`quantize`, with a runtime's own `stray` and `reach`: see csrc/ops/quantize/quantize.h."""
    call = find_operator("quantize").describe(x, *pair, **keywords)
    return Call(call.op, call.arguments | strays).run()


@operator("dequantize")
def dequantize(
    q: Input,
    scale: Input,
    zero_point: Input = 0,
    *,
    dtype: DTypeLike = np.float32,
    axis: int | None = None,
    group_size: int | None = None,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Turn codes into the floats `float32(q - zero_point) * scale`, rounded to `dtype`.

    Parameters
    ----------
    q : array_like or Array
        Integer codes of 8 or 16 bits, ml_dtypes' signed small floats, or int32 sums, of any shape.
    scale : float, array_like or Array
        A scalar, or as many as `axis` and `group_size` ask for. It may be 0, infinity or NaN, as
        `quantize_rows` can give.
    zero_point : int, array_like or Array, default 0
        The code that stands for 0: a scalar, or one for each scale.
    dtype : dtype, default np.float32
        float32, float16 or bfloat16.
    axis : int, optional
        With it, there is a scale and a zero point for each index along that axis. It is the `axis`
        of ONNX's QuantizeLinear.
    group_size : int, optional
        With it, each run of that many values along `axis` has its own, and the last run may be
        short. The scales then have the data's shape, but for that axis. It is ONNX's `block_size`.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        Floats of `dtype`, in q's shape.

    Raises
    ------
    TypeError
        If `q` or `dtype` has another type.
    ValueError
        If a scale is negative, a zero point does not fit q's type, or their shapes do not suit
        `axis` and `group_size`.

    Examples
    --------
    >>> clq.dequantize(np.array([3, 5], np.int8), 0.5, 3).tolist()
    [0.0, 1.0]
    """
    codes = _arguments.operand(q)
    if (name := _dtypes.name_of(codes.dtype)) in _dtypes.SMALL_FLOATS:
        _check_no_zero_point(zero_point, name, "dequantize")
    arguments = {
        "q": codes,
        "scale": _arguments.output_scales(scale, "dequantize: scale"),
        "zero_point": _arguments.zero_points(zero_point, codes, "dequantize: zero_point"),
        "dtype": _dtypes.one_of(dtype, _dtypes.FLOATS, "dequantize: dtype"),
        "axis": axis,
        "group_size": group_size,
        "out": _arguments.destination(out, "dequantize: out"),
        "variant": variant,
    }
    return Call("dequantize", arguments)


@operator_giving[Placed[QuantizedRows[np.ndarray], QuantizedRows[Array]]](
    "quantize_rows", record=QuantizedRows
)
def quantize_rows(x: Input, *, rounding: str = "half_even", variant: str | None = None) -> Call:
    """Quantize each row to int8 with its own `scale_factor`.

    Parameters
    ----------
    x : array_like or Array
        Floats, `[..., W]`.
    rounding : str, default "half_even"
        "half_even", "half_away", "half_up", "floor" or "truncate".
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    codes : ndarray or Array
        int8 from -127 to 127, in x's shape. A row whose scale is 0, infinity or NaN gets zeros.
    scales : ndarray or Array
        float32 `[...]`. The two come as a named tuple.

    Raises
    ------
    TypeError
        If `x` does not hold floats.
    ValueError
        If `x` has no axes, or `rounding` is unknown.

    Examples
    --------
    >>> codes, scales = clq.quantize_rows([[-254, -6, 100]])
    >>> codes.tolist(), scales.tolist()
    ([[-127, -3, 50]], [2.0])
    """
    arguments = {"x": _arguments.float_data(x), "rounding": str(rounding), "variant": variant}
    return Call("quantize_rows", arguments)


@operator("quantize_bias")
def quantize_bias(bias: Input, scale: Input, *, variant: str | None = None) -> Call:
    """Round the float64 quotient `bias / scale` to int32, with ties to even.

    Parameters
    ----------
    bias : array_like or Array
        A layer's float biases.
    scale : float, array_like or Array
        The scale of the layer's sums, which is the input's times the weight's. It broadcasts with
        `bias`.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        int32, for the `bias` of `matmul` or `conv2d`.

    Raises
    ------
    OverflowError
        If a quotient does not fit int32.
    ValueError
        If a bias is NaN, a scale is not positive and finite, or the shapes do not broadcast.

    Examples
    --------
    >>> clq.quantize_bias([1.25, -0.75], 0.5).tolist()
    [2, -2]
    """
    arguments = {
        "bias": _arguments.exact_floats(
            bias, "quantize_bias: bias", lambda values: ~np.isnan(values), "numbers"
        ),
        "scale": _arguments.exact_floats(
            scale,
            "quantize_bias: scale",
            lambda values: (values > 0) & (values < np.inf),
            "positive and finite",
        ),
        "variant": variant,
    }
    return Call("quantize_bias", arguments)


def ints_if_scalar(results: tuple[Any, ...]) -> tuple[Any, ...]:
    scalar = isinstance(results[0], np.ndarray) and results[0].ndim == 0
    return tuple(int(result) for result in results) if scalar else results


@operator_giving[FixedPoints]("quantize_multiplier", record=FixedPoint)
def quantize_multiplier(scale: Input, *, variant: str | None = None) -> Call:
    """Put a scale in fixed point, so that `scale = multiplier * 2**(shift - 31)`.

    Parameters
    ----------
    scale : float, array_like or Array
        From 0 to just below 2**30. It is read as float64.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    multiplier : int, ndarray or Array
        From 2**30 to 2**31 - 1, rounded with ties away from zero.
    shift : int, ndarray or Array
        From -31 to 30. A scale too small for that gives 0 for both. The two come as a named tuple:
        of ints for one number on the host, and otherwise of int32 arrays in the scale's shape.

    Raises
    ------
    ValueError
        If a scale is negative, NaN or too large.

    Examples
    --------
    >>> clq.quantize_multiplier(0.1)
    FixedPoint(multiplier=1717986918, shift=-3)
    """
    scales = _arguments.fixed_point_scales(scale, "quantize_multiplier: scale", zero_allowed=True)
    return Call(
        "quantize_multiplier", {"scale": scales, "variant": variant}, present=ints_if_scalar
    )
