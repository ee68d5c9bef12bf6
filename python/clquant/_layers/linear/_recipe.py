"""What a layer is besides its weight, checked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes
from clquant._base._host import host_array
from clquant._formats._format import Format
from clquant._formats._keywords import input_format, input_name
from clquant._ops.epilogue import Activation, activation_arguments
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Output
from clquant._runtime._array import Spec
from clquant._runtime._call import Call

FLOATS = (*_dtypes.FLOATS, "float64")


def linear_call(op: str, x: Input, out: Output, arguments: dict[str, Any]) -> Call:
    floats = _arguments.float_data(x)
    dtype = _dtypes.one_of(floats.dtype, FLOATS, "Linear: x")
    place = _arguments.destination(out, "Linear: out")
    return Call(op, {"x": floats, "dtype": dtype, "out": place, **arguments}, "Linear")


@dataclass(frozen=True, eq=False)
class Recipe:
    shape: tuple[int, int]
    weights: Format
    inputs: Format | None  # None for floats that stay as they are
    activation: Activation | None
    bias: NDArray[np.float32] | None
    input_scale: NDArray[np.float32] | None
    smoothing: NDArray[np.float32] | None

    @property
    def blocks(self) -> tuple[int, int]:
        """The shape of the weight's scales and zero points."""
        return self.shape[0], self.weights._scales_shape(self.shape)[1]

    @property
    def is_plain(self) -> bool:
        """Whether its product is `matmul`'s: of bytes, with one sum for each result."""
        return self.weights.group_size is None and all(
            each and each.element.held_as == "int8" for each in (self.weights, self.inputs)
        )

    @property
    def is_short(self) -> bool:
        """Whether no codes at all can make a sum of a whole row overflow."""
        return self.shape[1] * 128 * 255 < 2**31

    @property
    def takes_row_codes(self) -> bool:
        """Whether it is `quantize_rows` and then a `matmul` that needs no guard."""
        is_dynamic = self.input_scale is None and self.smoothing is None
        return self.is_plain and is_dynamic and self.is_short

    @property
    def op(self) -> str:
        """The operator of the core that runs it."""
        return "linear" if self.is_plain else "grouped_linear"

    def options(self) -> dict[str, Any]:
        """The operator's arguments that need no memory on the device."""
        options = {"input_scale": self.input_scale, **activation_arguments(self.activation)}
        if self.is_plain:
            return options
        inputs = self.inputs._options("input") if self.inputs else {}
        return options | self.weights._options("weight") | inputs

    def dry_call(self, x: Input, out: Output, variant: str | None = None) -> Call:
        weights = Spec(self.shape[::-1], self.weights.element.held.dtype)
        arguments = {"weights": weights, "variant": variant, **self.options()}
        return linear_call(self.op, x, out, arguments)

    def check(self, variant: str | None = None) -> None:
        """What the core would refuse in every call, it refuses now."""
        self.dry_call(Spec(self.shape[1], np.float32), None, variant).check()

    def summary(self) -> str:
        weights, inputs = self.weights, input_name(self.inputs)
        if self.inputs:
            inputs = f"{'static' if self.inputs.per_tensor else 'dynamic'} {inputs}"
        sharing = "per tensor" if weights.per_tensor else "per output"
        phrases = [
            f"{self.shape[1]} -> {self.shape[0]}",
            f"{'' if weights.symmetric else 'asymmetric '}{weights.element.name} weights "
            + (f"in groups of {weights.group_size}" if weights.group_size else sharing),
            f"{'' if self.smoothing is None else 'smoothed '}{inputs} inputs",
        ]
        return ", ".join(phrases + ([self.activation.name] if self.activation else []))


def _own(values: Any) -> NDArray[np.float32]:
    copy = np.array(values)
    copy.flags.writeable = False
    return copy


def _along(values: Any, shape: tuple[int, int], axis: int, what: str) -> NDArray[np.float32]:
    if values.shape != (shape[axis],):
        raise ValueError(
            f"{what} must be one per {('output', 'input')[axis]}, with shape {(shape[axis],)}, but "
            f"has shape {values.shape}. weight is [out, in] = {shape}"
        )
    return _own(values)


def _checked_input_scale(scale: Input, label: str) -> NDArray[np.float32]:
    what = f"{label}: input_scale"
    checked = _arguments.positive_scales(host_array(scale, what), what)
    if checked.shape not in ((), (1,)):
        raise ValueError(f"{label}: input_scale must be a scalar, but has shape {checked.shape}")
    return _own(np.asarray(checked).reshape(()))


def checked_recipe(
    label: str,
    shape: tuple[int, ...],
    weights: Format,
    inputs: str,
    *,
    bias: Input | None,
    input_scale: Input | None,
    smoothing: Input | None,
    activation: Activation | str | None,
) -> Recipe:
    of_input = input_format(label, inputs, static=input_scale is not None)
    matrix = (shape[0], shape[1])
    biases = divisors = None
    if bias is not None:
        what = f"{label}: bias"
        biases = _along(_arguments.floats(bias, what), matrix, 0, what)
    if smoothing is not None:
        what = f"{label}: smoothing"
        factors = _arguments.positive_scales(host_array(smoothing, what), what)
        divisors = _along(factors, matrix, 1, what)
    if not isinstance(activation, Activation | None):
        activation = Activation(activation)
    static_scale = None if input_scale is None else _checked_input_scale(input_scale, label)
    return Recipe(matrix, weights, of_input, activation, biases, static_scale, divisors)
