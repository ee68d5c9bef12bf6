"""What a layer is besides its weight, checked."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._ops.epilogue import Activation, activation_arguments
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input


@dataclass(frozen=True, eq=False)
class Recipe:
    shape: tuple[int, int]
    weights: str
    inputs: str
    group_size: int | None
    symmetric: bool
    per_tensor: bool
    activation: Activation | None
    bias: NDArray[np.float32] | None
    input_scale: NDArray[np.float32] | None
    smoothing: NDArray[np.float32] | None

    @property
    def bits(self) -> int:
        return int(self.weights[-1])

    @property
    def stored_bits(self) -> int:
        return 4 if self.bits <= 4 else 8

    @property
    def dtype(self) -> str:
        return "uint8" if self.weights.startswith("u") else "int8"

    @property
    def middle(self) -> int:
        """The zero point of symmetric weights."""
        return 1 << (self.bits - 1) if self.dtype == "uint8" else 0

    @property
    def groups(self) -> int:
        return 1 if self.group_size is None else -(-self.shape[1] // self.group_size)

    @property
    def op(self) -> str:
        """The operator of the core that runs it."""
        plain = self.stored_bits == 8 and self.inputs == "int8" and self.group_size is None
        return "linear" if plain else "grouped_linear"

    @property
    def channels(self) -> dict[str, Any]:
        """The keywords of `choose_params` and `quantize` that say what shares a scale."""
        if self.group_size is not None:
            return {"axis": 1, "group_size": self.group_size}
        return {} if self.per_tensor else {"axis": 0}

    def options(self) -> dict[str, Any]:
        """The operator's arguments that need no memory on the device."""
        return {
            "bits": self.stored_bits,
            "group_size": self.group_size,
            "float_inputs": self.inputs == "float",
            "input_scale": self.input_scale,
            **activation_arguments(self.activation),
        }

    def summary(self) -> str:
        inputs = "dynamic int8" if self.input_scale is None else "static int8"
        sharing = "per tensor" if self.per_tensor else "per output"
        parts = [
            f"{self.shape[1]} -> {self.shape[0]}",
            f"{'' if self.symmetric else 'asymmetric '}{self.weights} weights "
            + (f"in groups of {self.group_size}" if self.group_size else sharing),
            ("" if self.smoothing is None else "smoothed ")
            + f"{'float' if self.inputs == 'float' else inputs} inputs",
        ]
        return ", ".join(parts + ([self.activation.name] if self.activation else []))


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


def _checked_group_size(group_size: Any, per_tensor: bool, label: str) -> int | None:
    if group_size is None:
        return None
    size = _arguments.whole_number(group_size, f"{label}: group_size")
    if size < 1:
        raise ValueError(
            f"{label}: group_size must be 1 or more, not {size}. None gives one scale per output"
        )
    if per_tensor:
        raise ValueError(f"{label}: per_tensor leaves no groups. Leave out it or group_size")
    return size


def _checked_input_scale(scale: Input, inputs: str, label: str) -> NDArray[np.float32]:
    if inputs == "float":
        raise ValueError(
            f'{label}: input_scale quantizes the inputs, but inputs="float" leaves them as they '
            "are. Leave out one of the two"
        )
    checked = _arguments.positive_scales(np.asarray(scale), f"{label}: input_scale")
    if checked.shape not in ((), (1,)):
        raise ValueError(f"{label}: input_scale must be a scalar, but has shape {checked.shape}")
    return _own(np.asarray(checked).reshape(()))


def checked_recipe(
    label: str,
    shape: tuple[int, ...],
    bias: Input | None,
    *,
    weights: str,
    inputs: str,
    group_size: int | None,
    symmetric: bool,
    per_tensor: bool,
    input_scale: Input | None,
    smoothing: Input | None,
    activation: Activation | str | None,
) -> Recipe:
    if not isinstance(weights, str) or not re.fullmatch("u?int[2-8]", weights):
        raise ValueError(
            f'{label}: weights must be one of "int2" to "int8" or "uint2" to "uint8", '
            f"not {weights!r:.60}"
        )
    if not isinstance(inputs, str) or inputs not in ("int8", "float"):
        raise ValueError(
            f'{label}: inputs must be "int8", or "float" for inputs of any float type that stay '
            f"as they are, not {inputs!r:.60}"
        )
    matrix = (shape[0], shape[1])
    biases = divisors = None
    if bias is not None:
        what = f"{label}: bias"
        biases = _along(_arguments.floats(bias, what), matrix, 0, what)
    if smoothing is not None:
        what = f"{label}: smoothing"
        divisors = _along(_arguments.positive_scales(np.asarray(smoothing), what), matrix, 1, what)
    if not isinstance(activation, Activation | None):
        activation = Activation(activation)
    return Recipe(
        matrix,
        weights,
        inputs,
        _checked_group_size(group_size, per_tensor, label),
        bool(symmetric),
        bool(per_tensor),
        activation,
        biases,
        None if input_scale is None else _checked_input_scale(input_scale, inputs, label),
        divisors,
    )
