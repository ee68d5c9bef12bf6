"""What a layer is besides its weight, checked."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes
from clquant._base._host import host_array
from clquant._formats._elements import INTEGERS
from clquant._formats._format import Format, FormatLike
from clquant._formats._keywords import has_keywords, input_format, input_name, short_name
from clquant._formats._parts import checked_permutation
from clquant._layers.linear._sums import LayerAccumulator, checked_accumulator, sum_options
from clquant._ops.accumulator import Accumulator
from clquant._ops.epilogue import Activation, activation_arguments
from clquant._ops.hadamard import ROTATIONS, checked_rotation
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
    permutation: NDArray[np.int32] | None = None  # the input that each column of codes meets
    least_version: int = 1  # 2 lets scales be zero or negative
    accumulator: LayerAccumulator = None
    rotation: str | None = None

    @functools.cached_property
    def input_name(self) -> str | None:
        return input_name(self.inputs, static=self.input_scale is not None)

    @property
    def has_wide_inputs(self) -> bool:
        return self.inputs is not None and self.inputs.element.bits == 16

    @property
    def input_word(self) -> str | None:
        """The keyword's value, if the inputs need no `Format`."""
        return "int16" if self.has_wide_inputs else self.input_name

    @functools.cached_property
    def version(self) -> int:
        """That of its file, which is the first that can hold it."""
        is_released = has_keywords(self.weights) and self.input_name and self.permutation is None
        has_more = self.accumulator is not None or self.rotation is not None
        return self.least_version if is_released and not has_more else 2

    @property
    def blocks(self) -> tuple[int, int]:
        """The shape of the weight's scales and zero points. One for the tensor is repeated."""
        weights = self.weights
        return -(-self.shape[0] // weights.group_rows), weights._scales_shape(self.shape)[1]

    @property
    def has_whole_weights(self) -> bool:
        return self.weights.element.kind == "integer" and self.weights.offset != "float"

    @property
    def follows_gemm(self) -> bool:
        """Whether its sums are those of `gemm` with its accumulator."""
        return not isinstance(self.accumulator, Accumulator | None)

    @property
    def multiplies_codes(self) -> bool:
        """Whether its sums are of integers, and so exact."""
        inputs = self.inputs
        if inputs is None or not self.has_whole_weights or self.follows_gemm:
            return False
        by_row = inputs.group_size is None and inputs.symmetric and inputs.scale_dtype == "float32"
        return by_row and (self.has_wide_inputs or inputs.element.name in INTEGERS)

    @property
    def packs_scales(self) -> bool:
        """Whether a device holds the scales of groups as the bytes that they are."""
        weights = self.weights
        has_bytes = weights.scale_dtype in _dtypes.BYTE_FLOATS and weights.group_size is not None
        return has_bytes and weights.element.kind != "integer" and not self.follows_gemm

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether its product is `matmul`'s: of whole bytes, with one sum for each result."""
        weights, accumulator = self.weights, self.accumulator
        return self.has_wide_inputs or (
            self.multiplies_codes
            and not (isinstance(accumulator, Accumulator) and accumulator.bits > 32)
            and (weights.group_size, weights.element.held_as) == (None, "int8")
            and self.input_name == "int8"
            and self.permutation is None
        )

    @property
    def is_short(self) -> bool:
        """Whether no codes at all can make a sum of a whole row overflow."""
        return self.shape[1] * 128 * 255 < 2**31

    @property
    def takes_row_codes(self) -> bool:
        """Whether it is `quantize_rows` and then a `matmul` that needs no guard."""
        is_dynamic = (
            self.input_name == "int8"
            and self.input_scale is None
            and self.smoothing is None
            and not self.rotation
        )
        return self.is_plain and is_dynamic and self.is_short and self.accumulator is None

    @property
    def op(self) -> str:
        """The operator of the core that runs it."""
        return "linear" if self.is_plain else "grouped_linear"

    def options(self) -> dict[str, Any]:
        """The operator's arguments that need no memory on the device."""
        options = {"input_scale": self.input_scale, **activation_arguments(self.activation)}
        options |= sum_options(self.accumulator, self.inputs, self.weights, "Linear")
        if self.rotation:
            options["rotation"] = ROTATIONS[self.rotation]
        if self.is_plain:
            return options | {"wide_inputs": self.has_wide_inputs or None}
        options |= self.weights._options("weight")
        if self.weights.group_rows > 1:
            options["weight_group_rows"] = self.weights.group_rows
        if self.follows_gemm and self.weights.match:
            options["weight_match"] = self.weights.match
        if self.packs_scales:
            options["weight_scale_dtype"] = self.weights.scale_dtype
        if self.inputs is None:
            return options
        is_released = self.input_name and self.multiplies_codes
        return options | (self.inputs._options if is_released else self.inputs._encoding)("input")

    def tables(self) -> dict[str, NDArray[np.float32]]:
        sides = {"weight_table": self.weights, "input_table": self.inputs}
        tables = {name: each.element.operand() for name, each in sides.items() if each}
        return {name: each for name, each in tables.items() if each is not None}

    def dry_call(self, x: Input, out: Output, variant: str | None = None) -> Call:
        arguments = {"weights": Spec(self.shape[::-1], np.int8), "variant": variant}
        blocks = (self.blocks[1], self.shape[0])
        if self.packs_scales:
            arguments["group_scales"] = Spec((-(-blocks[0] // 4), blocks[1]), np.int32)
        if self.weights.offset == "float":
            arguments["offsets"] = Spec(blocks, np.float32)
        return linear_call(self.op, x, out, arguments | self.tables() | self.options())

    def check(self, variant: str | None = None) -> None:
        """What the core would refuse in every call, it refuses now."""
        self.dry_call(Spec(self.shape[1], np.float32), None, variant).check()

    def _weights_phrase(self) -> str:
        weights = self.weights
        if not has_keywords(weights):
            return f"{short_name(weights)} weights"
        sharing = "per tensor" if weights.per_tensor else "per output"
        return f"{'' if weights.symmetric else 'asymmetric '}{weights.element.name} weights " + (
            f"in groups of {weights.group_size}" if weights.group_size else sharing
        )

    def summary(self) -> str:
        words = [] if self.smoothing is None else ["smoothed"]
        words += [f"{self.rotation}-rotated"] if self.rotation else []
        words += [] if self.permutation is None else ["permuted"]
        if self.inputs:
            words.append("dynamic" if self.input_scale is None else "static")
        words.append(
            short_name(self.inputs) if self.inputs and not self.input_word else str(self.input_word)
        )
        phrases = [
            f"{self.shape[1]} -> {self.shape[0]}",
            self._weights_phrase(),
            f"{' '.join(words)} inputs",
        ]
        if self.accumulator is not None:
            phrases.append(f"{self.accumulator} sums")
        return ", ".join(phrases + ([self.activation.name] if self.activation else []))


def _own(values: Any) -> NDArray[Any]:
    copy = np.array(values)
    copy.flags.writeable = False
    return copy


def _along(values: Any, shape: tuple[int, int], axis: int, what: str) -> NDArray[Any]:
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


def checked_bias(
    bias: Input | None, shape: tuple[int, int], label: str
) -> NDArray[np.float32] | None:
    what = f"{label}: bias"
    return None if bias is None else _along(_arguments.floats(bias, what), shape, 0, what)


def _check_wide_inputs(recipe: Recipe, accumulator: object, label: str) -> None:
    weights = recipe.weights
    is_whole = recipe.has_whole_weights and weights.element.name in INTEGERS
    if not is_whole or weights.group_size is not None or recipe.permutation is not None:
        raise ValueError(
            f'{label}: inputs="int16" needs integer weights with no groups, float offsets or '
            'permutation. Leave those out, or use inputs="float"'
        )
    if not isinstance(accumulator, Accumulator | None):
        raise TypeError(
            f'{label}: the sums of inputs="int16" are exact integers, so accumulator must be None '
            f"or a clq.Accumulator that wraps, not {accumulator!r:.60}"
        )


def checked_recipe(
    label: str,
    shape: tuple[int, ...],
    weights: Format,
    inputs: FormatLike,
    *,
    bias: Input | None,
    input_scale: Input | None,
    smoothing: Input | None,
    activation: Activation | str | None,
    accumulator: object,
    rotation: object = None,
    permutation: Input | None = None,
) -> Recipe:
    of_input = input_format(label, inputs, static=input_scale is not None)
    matrix = (shape[0], shape[1])
    biases, divisors = checked_bias(bias, matrix, label), None
    if smoothing is not None:
        what = f"{label}: smoothing"
        factors = _arguments.positive_scales(host_array(smoothing, what), what)
        divisors = _along(factors, matrix, 1, what)
    if not isinstance(activation, Activation | None):
        activation = Activation(activation)
    static_scale = None if input_scale is None else _checked_input_scale(input_scale, label)
    order = None
    if permutation is not None:
        what = f"{label}: permutation"
        order = _own(checked_permutation(host_array(permutation, what), matrix[1], what))
    recipe = Recipe(matrix, weights, of_input, activation, biases, static_scale, divisors, order)
    if recipe.has_wide_inputs:
        _check_wide_inputs(recipe, accumulator, label)
    sums = checked_accumulator(
        accumulator, of_input, weights, label, of_integers=recipe.multiplies_codes
    )
    return replace(recipe, accumulator=sums, rotation=checked_rotation(rotation, label))
