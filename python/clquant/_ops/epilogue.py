"""What becomes of a product's sums: activations, output stages and biases."""

from __future__ import annotations

import math
import numbers
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from clquant._base import _dtypes
from clquant._base._host import host_array
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Output
from clquant._runtime._array import Array, Described, Spec
from clquant._runtime._call import Call, operator, operator_giving
from clquant._runtime._results import InPlace

_FIXED_POINT_ROUNDINGS = ("double", "double_up", "single")
_ROUNDINGS = (*_FIXED_POINT_ROUNDINGS, "half_even", "half_away")
_ALL_ROUNDINGS = (*_ROUNDINGS, "float64")

# Each activation's parameters, with their usual values where there are any.
_ACTIVATIONS: dict[str, dict[str, float | None]] = {
    "identity": {},
    "linear": {"a": None, "b": None},
    "relu": {},
    "relu6": {},
    "bounded_relu": {"a": None},
    "lu_bounded_relu": {"a": None, "b": None},
    "leaky_relu": {"a": 0.01},
    "soft_relu": {},
    "elu": {"a": 1.0},
    "abs": {},
    "square": {},
    "sqrt": {},
    "logistic": {},
    "tanh": {"a": 1.0, "b": 1.0},
    "hard_swish": {},
    "swish": {"a": 1.0},
    "gelu": {},
    "gelu_tanh": {},
}


@dataclass(frozen=True)
class Activation:
    """A function to apply to float results.

    Wherever one is taken, its name alone works too. docs/reference/arithmetic.md defines each.

    Parameters
    ----------
    name : str
        These are exact: "identity", "linear", "relu", "relu6", "bounded_relu", "lu_bounded_relu",
        "leaky_relu", "abs", "square", "sqrt" and "hard_swish". The last bits of these vary with the
        device: "soft_relu", "elu", "logistic", "tanh", "swish", "gelu" and "gelu_tanh".
    a, b : float, optional
        The function's parameters, as in Arm Compute Library. "linear" is `a * x + b`, and "tanh" is
        `a * tanh(b * x)`. `a` is the top of both bounded forms, and `b` the bottom of
        "lu_bounded_relu". "leaky_relu", "elu" and "swish" take `a`. By default it is 0.01 for
        "leaky_relu", and parameters are 1 for "elu", "swish" and "tanh".

    Raises
    ------
    TypeError
        If a parameter is not a number.
    ValueError
        If the name is unknown, a parameter is missing, not taken or not finite in float32, or the
        top is below the bottom.

    Examples
    --------
    >>> clq.Activation("tanh")
    Activation(name='tanh', a=1.0, b=1.0)
    >>> clq.gemm([[9.0]], [[1.0, -1.0]], activation=clq.Activation("bounded_relu", 4)).tolist()
    [[4.0, 0.0]]
    """

    name: str
    a: float | None = None
    b: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name not in _ACTIVATIONS:
            raise ValueError(
                f"activation must be one of {', '.join(_ACTIVATIONS)}; not {self.name!r}"
            )
        usual = _ACTIVATIONS[self.name]
        for letter, given in (("a", self.a), ("b", self.b)):
            if letter not in usual:
                if given is not None:
                    raise ValueError(f"Activation: {self.name} has no parameter {letter}")
                continue
            value = usual[letter] if given is None else given
            if value is None:
                example = ", ".join(f"{each}=..." for each in usual)
                raise ValueError(
                    f"Activation: {self.name} needs {letter}, as in "
                    f'clq.Activation("{self.name}", {example})'
                )
            if not isinstance(value, numbers.Real):
                raise TypeError(f"Activation: {letter} must be a number, not {value!r}")
            if not math.fabs(value) <= float(np.finfo(np.float32).max):
                raise ValueError(f"Activation: {letter} must be finite in float32, not {value}")
            object.__setattr__(self, letter, float(value))
        if "bounded" in self.name and (self.a or 0.0) < (self.b or 0.0):
            raise ValueError(f"Activation: a is the top of {self.name}, but is below its bottom")


def activation_arguments(activation: Activation | str | None) -> dict[str, Any]:
    if activation is None:
        return {}
    if not isinstance(activation, Activation):
        activation = Activation(activation)
    return {
        "activation": activation.name,
        "activation_a": activation.a,
        "activation_b": activation.b,
    }


def _copy_arrays(stage: Requantize | Dequantize, *names: str) -> None:
    """So that a stage stays the value that was checked."""
    for name in names:
        value = getattr(stage, name)
        if not isinstance(value, Described | numbers.Number | None):
            kept = np.array(host_array(value, f"{type(stage).__name__}: {name}"))
            kept.flags.writeable = False
            object.__setattr__(stage, name, kept)


@dataclass(frozen=True, eq=False)
class Requantize:
    """The output stage from integer sums to codes: scale, round, add the zero point, clamp.

    Pass it as the `output` of `matmul` or `conv2d`, or to `requantize`. It copies host arrays.

    Parameters
    ----------
    scale : float, array_like or Array, optional
        A scalar or one per column, usually `input_scale * weight_scale / output_scale`.
    multiplier, shift : int, array_like or Array, optional
        In the place of `scale`, its fixed-point form as `quantize_multiplier` returns it. Each is a
        scalar or one per column.
    zero_point : int, default 0
        The code that stands for 0.
    dtype : dtype, default np.int8
        int8, uint8 or int16.
    rounding : str, default "double"
        "double", "double_up" and "single" round in fixed point, and "half_even" and "half_away"
        round a float32 product. "float64" rounds a float64 product, with ties away from zero, and
        is slower. docs/reference/arithmetic.md defines each.
    clamp : (int, int), optional
        The least and the greatest code, which narrow the type's range.

    Raises
    ------
    TypeError
        If `dtype` is another type.
    ValueError
        If there is not exactly one form of the scale, a value is out of range, or `rounding` is
        unknown. A scale must be positive and finite, and except in float32 below 2**30.

    Examples
    --------
    >>> stage = clq.Requantize([0.25, 1.0], zero_point=10, dtype=np.uint8)
    >>> clq.requantize([[100, -100]], stage).tolist()
    [[35, 0]]
    """

    scale: Input | None = None
    _: KW_ONLY
    multiplier: Input | None = None
    shift: Input | None = None
    zero_point: int = 0
    dtype: DTypeLike = np.int8
    rounding: str = "double"
    clamp: tuple[int, int] | None = None
    _core_arguments: dict[str, Any] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        _copy_arrays(self, "scale", "multiplier", "shift", "zero_point")
        if self.rounding not in _ALL_ROUNDINGS:
            raise ValueError(
                f"Requantize: rounding must be one of {_ALL_ROUNDINGS}, not {self.rounding!r}"
            )
        dtype = _dtypes.one_of(self.dtype, ("int8", "uint8", "int16"), "Requantize: dtype")
        low, high = _arguments.clamped(_dtypes.limits(dtype), self.clamp, "Requantize")
        zero_point = np.asarray(
            _arguments.integers(self.zero_point, dtype, "Requantize: zero_point")
        )
        if zero_point.size != 1:
            raise ValueError(
                f"Requantize: zero_point must be a scalar, but has shape {zero_point.shape}"
            )
        codes = {"zero_point": zero_point.item(), "low": low, "high": high}
        arguments = {"dtype": dtype, "rounding": self.rounding, **codes, **self._scaling()}
        object.__setattr__(self, "_core_arguments", arguments)

    def _scaling(self) -> dict[str, Any]:
        if self.scale is None and self.multiplier is not None and self.shift is not None:
            return {
                "multiplier": _arguments.integers(
                    self.multiplier, "int32", "Requantize: multiplier", (0, 2**31 - 1)
                ),
                "shift": _arguments.integers(self.shift, "int32", "Requantize: shift", (-31, 30)),
            }
        if self.scale is None or self.multiplier is not None or self.shift is not None:
            raise ValueError("Requantize: give either scale, or both multiplier and shift")
        what = "Requantize: scale"
        if self.rounding in (*_FIXED_POINT_ROUNDINGS, "float64"):
            return {"scale": _arguments.fixed_point_scales(self.scale, what, zero_allowed=False)}
        return {"scale": _arguments.positive_scales(self.scale, what)}


@dataclass(frozen=True, eq=False)
class Dequantize:
    """The output stage from integer sums to floats: `float32(acc) * (row_scale * scale) + bias`.

    Each step is rounded to float32. Then come the activation and one rounding to `dtype`. Pass it
    as the `output` of `matmul` or `conv2d`, or to `requantize`. It copies host arrays.

    Parameters
    ----------
    scale : float, array_like or Array
        A scalar or one per column.
    row_scale : float, array_like or Array, optional
        A scalar or one per row, `[..., M]`, such as the scales of `quantize_rows`.
    bias : float, array_like or Array, optional
        A scalar or one per column.
    activation : Activation or str, optional
        A function to apply to the float32 results.
    dtype : dtype, default np.float32
        float32, float16 or bfloat16.

    Raises
    ------
    TypeError
        If `dtype` is another type.
    ValueError
        If a scale is negative, or the activation is unknown.

    Examples
    --------
    >>> stage = clq.Dequantize([0.5, 2.0], bias=1, activation="relu")
    >>> clq.requantize([[3, -3]], stage).tolist()
    [[2.5, 0.0]]
    """

    scale: Input
    _: KW_ONLY
    row_scale: Input | None = None
    bias: Input | None = None
    activation: Activation | str | None = None
    dtype: DTypeLike = np.float32
    _core_arguments: dict[str, Any] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        _copy_arrays(self, "scale", "row_scale", "bias")
        arguments: dict[str, Any] = {
            "dtype": _dtypes.one_of(self.dtype, _dtypes.FLOATS, "Dequantize: dtype"),
            "scale": _arguments.output_scales(self.scale, "Dequantize: scale"),
            **activation_arguments(self.activation),
        }
        if self.row_scale is not None:
            arguments["row_scale"] = _arguments.output_scales(
                self.row_scale, "Dequantize: row_scale"
            )
        if self.bias is not None:
            arguments["float_bias"] = _arguments.floats(self.bias, "Dequantize: bias")
        object.__setattr__(self, "_core_arguments", arguments)


def stage_arguments(stage: Requantize | Dequantize, what: str) -> dict[str, Any]:
    if not isinstance(stage, Requantize | Dequantize):
        raise TypeError(f"{what} must be a clq.Requantize or a clq.Dequantize, not {stage!r:.60}")
    return stage._core_arguments


@operator("requantize")
def requantize(
    acc: Input, stage: Requantize | Dequantize, *, out: Output = None, variant: str | None = None
) -> Call:
    """Apply an output stage to integer sums: the unfused form of `matmul`'s `output`.

    Parameters
    ----------
    acc : array_like or Array
        int32 or int64 sums, `[..., N]`. Python's own integers count as int32.
    stage : Requantize or Dequantize
        What to make of them. Its columns lie along the last axis.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        Codes or floats of the stage's `dtype`, in the sums' shape.

    Raises
    ------
    TypeError
        If `acc` is an array of another type, or `stage` is not a stage.
    ValueError
        If the stage's arrays do not fit the sums' shape.
    OverflowError
        If `acc` holds Python integers that do not fit int32.

    Examples
    --------
    >>> clq.requantize([5, -6, 10], clq.Requantize(0.25, rounding="half_even")).tolist()
    [1, -2, 2]
    """
    arguments = {
        "acc": _arguments.sums(acc, "requantize: acc"),
        **stage_arguments(stage, "requantize: stage"),
        "out": _arguments.destination(out, "requantize: out"),
        "variant": variant,
    }
    return Call("requantize", arguments)


@operator_giving[InPlace]("accumulate_biases")
def accumulate_biases(
    accum: NDArray[Any] | Array | Spec, biases: Input, *, variant: str | None = None
) -> Call:
    """Add biases to every row of a float array, in place.

    Parameters
    ----------
    accum : ndarray or Array
        float32 or float16, `[..., N]`.
    biases : array_like or Array
        `[N]`. They are rounded to accum's type, in which each addition is correctly rounded.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        `accum` itself.

    Raises
    ------
    TypeError
        If `accum` is not an array of one of those types.
    ValueError
        If `accum` is read-only, or there is not one bias per column.

    Examples
    --------
    >>> clq.accumulate_biases(np.ones((2, 2), np.float32), [0.5, -1]).tolist()
    [[1.5, 0.0], [1.5, 0.0]]
    """
    place = _arguments.writable(accum, "accumulate_biases: accum")
    addends = _arguments.floats_like(biases, place, "accumulate_biases: biases")
    arguments = {"accum": place, "biases": addends, "out": place, "variant": variant}
    return Call("accumulate_biases", arguments, in_place=True)
