"""Small values that say how a product is summed and what becomes of its sums."""

from __future__ import annotations

import math
import numbers
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from clquant import _arguments, _dtypes
from clquant._arguments import Input
from clquant._array import Described

_FIXED_POINT_ROUNDINGS = ("double", "double_up", "single")
_ROUNDINGS = (*_FIXED_POINT_ROUNDINGS, "half_even", "half_away")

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
    """A function applied to float results. Wherever one is taken, its name alone works too.

    >>> clq.Activation("tanh")
    Activation(name='tanh', a=1.0, b=1.0)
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
            kept = np.array(value)
            kept.flags.writeable = False
            object.__setattr__(stage, name, kept)


@dataclass(frozen=True, eq=False)
class Requantize:
    """The output stage from int32 sums to codes: scale, round, add the zero point, clamp.

    Give `scale`, or `multiplier` and `shift` as `quantize_multiplier` returns them; each is a
    scalar or one per column. `rounding` is "double", "double_up", "single", "half_even" or
    "half_away". `dtype` is int8, uint8 or int16.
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
        if self.rounding not in _ROUNDINGS:
            raise ValueError(
                f"Requantize: rounding must be one of {_ROUNDINGS}, not {self.rounding!r}"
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
        if self.rounding in _FIXED_POINT_ROUNDINGS:
            return {"scale": _arguments.fixed_point_scales(self.scale, what, zero_allowed=False)}
        return {"scale": _arguments.positive_scales(self.scale, what)}


@dataclass(frozen=True, eq=False)
class Dequantize:
    """The output stage from int32 sums to floats: `float32(acc) * (row_scale * scale) + bias`.

    Each step is rounded to float32. Then come the activation and one rounding to `dtype`, which is
    float32, float16 or bfloat16. `scale` and `bias` are scalars or one per column; `row_scale` is a
    scalar or one per row.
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


@dataclass(frozen=True)
class Accumulator:
    """The register that `matmul` or `conv2d` sums in: 8 to 64 bits that "wrap" or "saturate".

    It starts from the bias and adds the products in order of k. With `block`, each run of that many
    is summed exactly first, and saturated to `block_bits` if given. Over 32 bits the result is
    int64 and takes no stage.

    >>> a, b = np.int8([127, 127, 127, -127, -127]), np.full(5, 127, np.int8)
    >>> int(clq.matmul(a, b, accumulator=clq.Accumulator(16, "wrap")))
    16129
    >>> int(clq.matmul(a, b, accumulator=clq.Accumulator(16, "saturate")))
    509
    """

    bits: int = 32
    overflow: str = "wrap"
    _: KW_ONLY
    block: int | None = None
    block_bits: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.overflow, str) or self.overflow not in ("wrap", "saturate"):
            raise ValueError(
                f'Accumulator: overflow must be "wrap" or "saturate", not {self.overflow!r}'
            )
        self._settle("bits", 8, 64)
        if self.block is not None:
            self._settle("block", 1, 2**31 - 1)
        if self.block_bits is not None:
            self._settle("block_bits", 8, 64)
            if self.block is None:
                raise ValueError(
                    "Accumulator: block_bits needs block, the number of products in a block. "
                    "block=1 saturates each product"
                )

    def _settle(self, name: str, low: int, high: int) -> None:
        value = _arguments.whole_number(getattr(self, name), f"Accumulator: {name}")
        if not low <= value <= high:
            raise ValueError(f"Accumulator: {name} must be from {low} to {high}, not {value}")
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        blocks = {"block": self.block, "block_bits": self.block_bits}
        given = "".join(f", {name}={value}" for name, value in blocks.items() if value)
        return f"Accumulator(bits={self.bits}, overflow={self.overflow!r}{given})"


def accumulator_arguments(accumulator: Accumulator | None, label: str) -> dict[str, Any]:
    if accumulator is None:
        return {"wraps": False}
    if not isinstance(accumulator, Accumulator):
        raise TypeError(f"{label}: accumulator must be a clq.Accumulator, not {accumulator!r:.60}")
    return {
        "wraps": accumulator.overflow == "wrap",
        "bits": accumulator.bits,
        "block": accumulator.block,
        "block_bits": accumulator.block_bits,
    }
