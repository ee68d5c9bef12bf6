"""Operators between floats and codes. docs/reference/arithmetic.md defines each result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike

from clquant._base import _dtypes
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Output
from clquant._runtime._array import Array
from clquant._runtime._call import Call, operator, operator_giving
from clquant._runtime._results import Placed, generic_record

Values = TypeVar("Values", covariant=True)

if TYPE_CHECKING:  # a NamedTuple cannot be generic before Python 3.11

    class Params(NamedTuple, Generic[Values]):
        scale: Values
        zero_point: Values

    class QuantizedRows(NamedTuple, Generic[Values]):
        codes: Values
        scales: Values

    class FixedPoint(NamedTuple, Generic[Values]):
        multiplier: Values
        shift: Values

else:
    Params = generic_record("Params", "scale zero_point", __name__)
    QuantizedRows = generic_record("QuantizedRows", "codes scales", __name__)
    FixedPoint = generic_record("FixedPoint", "multiplier shift", __name__)


class _FixedPoints(Protocol):
    """One number gives ints. So does a host array with no axes, which its type does not show."""

    @overload
    def __call__(self, scale: Array, /, *args: Any, **kwargs: Any) -> FixedPoint[Array]: ...
    @overload
    def __call__(self, scale: float, /, *args: Any, **kwargs: Any) -> FixedPoint[int]: ...
    @overload
    def __call__(self, *args: Any, **kwargs: Any) -> FixedPoint[Any]: ...


@operator("scale_factor")
def scale_factor(x: Input, *, out: Output = None, variant: str | None = None) -> Call:
    """`max|x| / 127` along the last axis, as float32.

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
    """`(scale, zero_point)` that cover `x` and zero, for `quantize` with the same keywords.

    >>> scale, zero_point = clq.choose_params([-10.0, 500.0], dtype=np.uint8)
    >>> float(scale), int(zero_point)
    (2.0, 5)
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
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """The codes `clamp(round(x / scale) + zero_point)`.

    `axis` and `group_size` are ONNX's `axis` and `block_size`. `rounding` is "half_even",
    "half_away", "half_up", "floor" or "truncate". `bits` and `clamp` narrow the type's range.

    >>> clq.quantize([0.25, 0.75, 1e9], 0.5, 3).tolist()
    [3, 5, 127]
    """
    name = _dtypes.one_of(dtype, _dtypes.CODES, "quantize: dtype")
    codes = _arguments.code_range(name, bits, "quantize")
    low, high = _arguments.clamped(codes, clamp, "quantize")
    arguments = {
        "x": _arguments.float_data(x),
        "scale": _arguments.positive_scales(scale, "quantize: scale"),
        "zero_point": _arguments.integers(zero_point, name, "quantize: zero_point", codes),
        "dtype": name,
        "axis": axis,
        "group_size": group_size,
        "rounding": str(rounding),
        "low": low,
        "high": high,
        "out": _arguments.destination(out, "quantize: out"),
        "variant": variant,
    }
    return Call("quantize", arguments)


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
    """The floats `float32(q - zero_point) * scale`, rounded to `dtype`.

    >>> clq.dequantize(np.array([3, 5], np.int8), 0.5, 3).tolist()
    [0.0, 1.0]
    """
    codes = _arguments.operand(q)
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
    """`(codes, scales)`: each row's `scale_factor`, and its int8 codes from -127 to 127.

    >>> codes, scales = clq.quantize_rows([[-254, -6, 100]])
    >>> codes.tolist(), scales.tolist()
    ([[-127, -3, 50]], [2.0])
    """
    arguments = {"x": _arguments.float_data(x), "rounding": str(rounding), "variant": variant}
    return Call("quantize_rows", arguments)


@operator("quantize_bias")
def quantize_bias(bias: Input, scale: Input, *, variant: str | None = None) -> Call:
    """The float64 quotient `bias / scale` as int32, ties to even. OverflowError if it does not fit.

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


@operator_giving[_FixedPoints]("quantize_multiplier", record=FixedPoint)
def quantize_multiplier(scale: Input, *, variant: str | None = None) -> Call:
    """`(multiplier, shift)` with `scale = multiplier * 2**(shift - 31)`: ints, or int32 arrays.

    >>> clq.quantize_multiplier(0.1)
    FixedPoint(multiplier=1717986918, shift=-3)
    """
    scales = _arguments.fixed_point_scales(scale, "quantize_multiplier: scale", zero_allowed=True)
    return Call(
        "quantize_multiplier", {"scale": scales, "variant": variant}, present=ints_if_scalar
    )
