"""A layer's integer sums, one group at a time, for `count_overflows` and `accumulator_bits`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._layers.linear._recipe import Recipe
from clquant._layers.linear._weights import DeviceWeight
from clquant._ops.accumulator import Accumulator, accumulator_bits, count_overflows
from clquant._ops.encoded import encode
from clquant._ops.hadamard import ROTATIONS, hadamard
from clquant._ops.quantize import quantize, quantize_rows
from clquant._runtime._arguments import Operand
from clquant._runtime._array import Array, to_device
from clquant._runtime._call import Call


def input_range(recipe: Recipe, label: str) -> tuple[int, int]:
    """The least and the greatest code of x, less the zero point."""
    if recipe.inputs is None or not recipe.multiplies_codes:
        raise TypeError(
            f"{label}: this layer ({recipe.summary()}) sums floats. Integer sums need integer "
            'weights without float offsets, and inputs such as "int8" or "int4"'
        )
    if recipe.has_wide_inputs:
        raise TypeError(f'{label}: it takes inputs of 8 bits at most, not inputs="int16"')
    inputs = recipe.inputs
    most = inputs.element.high - inputs.element.middle
    # Only a row's own amax, mapped to the greatest code, keeps it from the least one. The
    # quotient may lie just below its code, so even then a rounding downward can reach that.
    has_own_scale = recipe.input_scale is None and not (inputs.full_range or inputs.scale_rule)
    return -most - (not has_own_scale or inputs.rounding in ("stochastic", "floor")), most


def counted_accumulator(recipe: Recipe) -> Accumulator:
    input_range(recipe, "count_overflows")
    if not isinstance(recipe.accumulator, Accumulator):
        raise TypeError(
            "count_overflows: the layer has no accumulator, so its sums are exact. Make it with "
            'one, as in accumulator=clq.Accumulator(16, "wrap")'
        )
    return recipe.accumulator


class IntegerSums:
    """It holds the weight's codes unpacked."""

    def __init__(self, weight: DeviceWeight, label: str) -> None:
        self._recipe, self._context = weight.recipe, weight.context
        self._input_range = input_range(weight.recipe, label)
        self._codes = weight._held_codes().T
        self._zero_points = weight._array("zero_points") if "zero_points" in weight.views else None

    def _groups(self) -> Iterator[tuple[slice, Array | int]]:
        size = self._recipe.weights.group_size or self._recipe.shape[1]
        for group in range(self._recipe.blocks[1]):
            zero_points = 0 if self._zero_points is None else self._zero_points[group]
            yield slice(group * size, (group + 1) * size), zero_points

    def safe_bits(self) -> NDArray[np.int32]:
        widths = np.ones(self._recipe.shape[0], np.int32)
        for part, zeros in self._groups():
            own = accumulator_bits(
                "matmul", self._codes[part], input_range=self._input_range, weight_zero_point=zeros
            )
            np.maximum(widths, np.asarray(own), out=widths)
        return widths

    def input_codes(self, x: Operand) -> Array:
        """Those that a call makes of x, in the order of the weight's columns."""
        recipe, scale = self._recipe, self._recipe.input_scale
        assert recipe.inputs is not None
        with self._context:
            floats = x if isinstance(x, Array) else to_device(np.asarray(x))
            if recipe.smoothing is not None:
                arguments = {"x": floats, "factors": recipe.smoothing, "divides": True}
                floats = Call("scale_columns", arguments).run()
            if recipe.rotation:
                floats = hadamard(floats, block_size=ROTATIONS[recipe.rotation])
            if recipe.permutation is not None:
                floats = to_device(floats.numpy()[..., recipe.permutation])
            codes: Any
            if recipe.input_name:
                codes = quantize_rows(floats)[0] if scale is None else quantize(floats, scale)
            else:
                codes = encode(floats, recipe.inputs, global_scale=scale).codes
        result: Array = codes
        return result

    def counts(self, codes: Array, accumulator: Accumulator) -> Iterator[Array]:
        """Each group's `count_overflows`."""
        assert self._recipe.inputs is not None
        options = {"a_zero_point": self._recipe.inputs.element.middle, "accumulator": accumulator}
        for part, zeros in self._groups():
            operands = codes[..., part], self._codes[part]
            counts: Any = count_overflows("matmul", *operands, b_zero_point=zeros, **options)
            yield counts
