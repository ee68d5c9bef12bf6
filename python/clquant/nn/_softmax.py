"""Softmax. A code's distance below its row's greatest picks its exponential from a table."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from clquant._base import _dtypes
from clquant._runtime._arguments import Input, Output
from clquant._runtime._call import Call, operator
from clquant.nn import _codes, _int16_tables, _libm, _onnxruntime
from clquant.nn._codes import Coding
from clquant.nn._fixed_point import Integers, shifted_right, split, times

_LABEL = "nn.softmax"
_QUARTER = 1 << 24


def _fraction(real: float) -> int:
    return round(real * 2**31)


def _exponentials(x: Integers) -> Any:
    """gemmlowp's exp, from x <= 0 with 26 fractional bits to 31: a series about -1/8 for what is
    left over by quarters, then a factor for each bit of the rest."""
    left_over = x % _QUARTER - _QUARTER
    t = (left_over << 5) + _fraction(1 / 8)
    square = times(t, t)
    higher = shifted_right(times(square, square), 2) + times(square, t)
    series = t + shifted_right(times(higher, _fraction(1 / 3)) + square, 1)
    centre = _fraction(math.exp(-1 / 8))
    result = centre + times(centre, series)
    for bit in range(7):
        factor = _fraction(math.exp(-(2.0**bit) / 4))
        result = np.where((left_over - x) & (_QUARTER << bit), times(result, factor), result)
    return np.where(x == 0, 2**31 - 1, result)


@functools.lru_cache(maxsize=64)
def _table(scale: np.float32, beta: np.float32, in_floats: bool) -> NDArray[Any]:
    distances = np.arange(256, dtype=np.int64)
    table: NDArray[Any]
    if in_floats:
        table = _libm.apply("expf", -scale * beta * distances.astype(np.float32))
    else:
        multiplier, shift = split(min(float(beta) * float(scale) * 2**26, 2**31 - 1))
        counted = distances << max(shift, 0) <= 31 << 26
        raised = np.where(counted, -distances << max(shift, 0), 0)
        exponents = shifted_right(times(raised, multiplier), -shift)
        table = np.where(counted, _exponentials(exponents), 0).astype(np.int32)
    table.flags.writeable = False
    return table


def softmax_arguments(x_scale: Any, beta: Any, out: Coding, in_floats: bool) -> dict[str, Any]:
    """Those of the core's operator, but for x. In fixed point, only `out`'s type counts."""
    scale = _codes.one_scale(x_scale, f"{_LABEL}: x_scale")
    table = _table(scale, _codes.one_scale(beta, f"{_LABEL}: beta"), in_floats)
    return {"table": table, **out._asdict()}


def _wide_tables(x_scale: Any, beta: Any) -> dict[str, Any]:
    scale = _codes.one_scale(x_scale, f"{_LABEL}: x_scale")
    table = _int16_tables.exponentials(scale, _codes.one_scale(beta, f"{_LABEL}: beta"))
    return {"table": table, "reciprocals": _int16_tables.reciprocals()}


def _onnxruntime_arguments(x_scale: Any, beta: Any, out: Coding, length: int) -> dict[str, Any]:
    scale = _codes.one_scale(x_scale, f"{_LABEL}: x_scale")
    table = _onnxruntime.softmax_table(scale * _codes.one_scale(beta, f"{_LABEL}: beta"), length)
    steps = out._replace(scale=np.floor(1 / out.scale))
    return {"table": table, "divides": True, **steps._asdict()}


@operator("nn_softmax", prefix="nn.")
def softmax(
    x: Input,
    *,
    x_scale: float,
    beta: float = 1.0,
    dtype: DTypeLike | None = None,
    out_scale: float | None = None,
    out_zero_point: int | None = None,
    match: str = "reference",
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Compute `exp(beta * x) / sum(exp(beta * x))` on codes, along the last axis.

    Parameters
    ----------
    x : array_like or Array
        int8, uint8 or int16 codes, `[..., classes]`.
    x_scale : float
        The value of one step of `x`. Its zero point has no effect, so none is taken.
    beta : float, optional
        A positive factor.
    dtype : dtype, optional
        int8, uint8 or int16. The default is x's type, and int16 codes give only that.
    out_scale : float, optional
        The value of one step of the result: by default 1/256, or 1/65536 for int16, or 1/32768 if
        `x` is int16 too. Only `match="onnxruntime"` takes another.
    out_zero_point : int, optional
        The code for zero in the result: by default the least, or 0 if `x` is int16. Only that
        `match` takes another.
    match : {"reference", "xnnpack", "onnxruntime"}, optional
        Whose bits to give: LiteRT's reference kernels, its default interpreter, or ONNX Runtime.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        Codes of x's shape.

    Raises
    ------
    TypeError
        If `x` or `dtype` is none of those types.
    ValueError
        If `x` has no axes, or a scale, the zero point or `beta` is out of range.

    Examples
    --------
    >>> clq.nn.softmax(np.uint8([10, 10, 20]), x_scale=0.1).tolist()
    [54, 54, 147]
    """
    codes, name = _codes.codes(x, f"{_LABEL}: x")
    is_wide = name == "int16"
    if dtype is not None:
        name = _dtypes.one_of(dtype, (name,) if is_wide else _codes.CODES, f"{_LABEL}: dtype")
    low, high = (0, 32767) if is_wide else _dtypes.limits(name)
    usual = Coding(name, np.float32(1 / (high - low + 1)), low)
    shares = _codes.result_coding(usual, out_scale, out_zero_point, _LABEL)
    match = _codes.runtime(match, _LABEL)
    if is_wide:
        _codes.check_wide(_LABEL, match, usual)
    if is_wide and shares == usual:
        return _codes.call(
            "nn_wide_softmax", _LABEL, out, variant, x=codes, **_wide_tables(x_scale, beta)
        )
    if match == "onnxruntime":
        arguments = _onnxruntime_arguments(x_scale, beta, shares, math.prod(codes.shape[-1:]))
    elif shares == usual:
        arguments = softmax_arguments(x_scale, beta, shares, match == "xnnpack")
    else:
        raise ValueError(
            f"{_LABEL}: LiteRT's {name} results have the scale 1/{high - low + 1} and the zero "
            f'point {low}. For others, use nn.rescale or match="onnxruntime"'
        )
    return _codes.call("nn_softmax", _LABEL, out, variant, x=codes, **arguments)
