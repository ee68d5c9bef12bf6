"""A layer's weight on a device, and one that has come from a pickle and is not there yet."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant import _core
from clquant._formats._encoded import Encoded
from clquant._layers.linear._recipe import Recipe
from clquant._ops.matmul_weights import pack
from clquant._ops.quantize import quantize
from clquant._runtime._arguments import Operand
from clquant._runtime._array import Array, Packed, Spec, to_device
from clquant._runtime._call import Call, find_operator
from clquant._runtime._context import Context, context_in_use, current_context


def _lasting(spec: Spec) -> Array:
    """Memory of just this size: the pool's sizes would add up to 6%."""
    context = current_context()
    buffer = _core.allocate(context._handle, math.prod(spec.shape) * spec.dtype.itemsize, True)
    return Array(spec._view._replace(buffer=buffer), context)


def _kept(values: NDArray[Any] | Array, shape: tuple[int, ...]) -> Array:
    kept = _lasting(Spec(shape, values.dtype))
    kept[...] = values
    return kept


class DeviceWeight:
    """The packed codes, and all else that a call reads. The current context must be the codes'.

    `codes` and `zero_points` are of the element that holds the format's on a device. `scales` and
    `zero_points` are `[out, groups]`, `[out]` or scalars.
    """

    def __init__(
        self,
        recipe: Recipe,
        codes: Array,
        scales: NDArray[Any] | Array,
        zero_points: NDArray[Any] | Array,
        variant: str | None,
    ) -> None:
        self._recipe, self.context = recipe, codes.context
        self.variant, layout = _core.choose_variant(
            self.context._handle, recipe.op, "Linear", variant
        )
        self._packed = self._pack(codes, layout)
        by_group = recipe.blocks[::-1]
        self._scales = _kept(scales.T, by_group)
        self._zero_points = None if recipe.weights.symmetric else _kept(zero_points.T, by_group)
        # As bare views, the layer's own arrays do not keep a result on the device.
        self._views = {name: each._view for name, each in self._operands().items()}
        self.arguments: dict[str, Any] = {"weights": self._packed, "variant": variant}
        self.arguments |= {**self._views, **recipe.options()}

    def _pack(self, codes: Array, layout: int) -> Packed:
        if self._recipe.is_plain:
            packed: Packed = pack(codes.T, variant=self.variant)
            return packed
        arguments = {"codes": codes, "layout": layout, **self._recipe.weights.options("weight")}
        packing = Call("grouped_pack", arguments, "Linear")
        arguments["out"] = memory = _lasting(packing.check())
        packing.run()
        view = (memory._view.buffer, codes.dtype.name, codes.shape[::-1], (0, 0), 0, layout)
        return Packed(view, self.context)

    def _operands(self) -> dict[str, Array]:
        recipe = self._recipe
        has_groups = recipe.weights.group_size is not None
        arrays = {"group_scales": self._scales} if has_groups else {"scale": self._scales[0]}
        if self._zero_points is not None and recipe.is_plain:
            arrays["weight_zero_point"] = self._zero_points[0]
        elif self._zero_points is not None:
            arrays["zero_points"] = self._zero_points
        for name, values in (("float_bias", recipe.bias), ("smoothing", recipe.smoothing)):
            if values is not None:
                arrays[name] = _kept(values, values.shape)
        return arrays

    @property
    def codes(self) -> NDArray[Any]:
        weights = self._recipe.weights
        if self._recipe.is_plain:
            return weights.element.from_held(self._packed.numpy().T)
        arguments = {"weights": self._packed, **weights.options("weight")}
        return weights.element.from_held(Call("grouped_unpack", arguments, "Linear").run())

    @property
    def scales(self) -> NDArray[np.float32]:
        return self._scales.T.numpy()

    @property
    def zero_points(self) -> NDArray[Any]:
        element = self._recipe.weights.element
        if self._zero_points is None:
            return np.full(self._recipe.blocks, element.middle, element.dtype)
        return element.from_held(self._zero_points.T.numpy())

    @property
    def nbytes(self) -> int:
        buffers = [view.buffer for view in (self._packed._view, *self._views.values())]
        return sum(_core.buffer_size(buffer) for buffer in buffers if buffer is not None)


def quantized(recipe: Recipe, weight: Operand, variant: str | None) -> DeviceWeight:
    weights = recipe.weights
    keywords: dict[str, Any] = {"bits": weights.element.bits, **weights.sharing()}
    keywords["dtype"] = weights.element.held.dtype
    with weight.context if isinstance(weight, Array) else current_context():
        floats = weight if isinstance(weight, Array) else to_device(np.asarray(weight))
        if recipe.smoothing is not None:
            floats = Call("scale_columns", {"x": floats, "factors": recipe.smoothing}).run()
        choice = find_operator("choose_params").describe(
            floats, symmetric=weights.scale.rule == "amax", **keywords
        )
        choice.label = f"Linear: weight{'' if recipe.smoothing is None else ' * smoothing'}"
        choice.arguments["must_be_finite"] = True
        scales, zero_points = choice.run()
        codes = quantize(floats, scales, zero_points, **keywords)
        return DeviceWeight(recipe, codes, scales, zero_points, variant)


def placed(
    recipe: Recipe, weight: Encoded, variant: str | None, context: Context | None
) -> DeviceWeight:
    element = recipe.weights.element
    codes, zero_points = element.to_held(weight.codes), element.to_held(weight.zero_points)
    with context or current_context():
        return DeviceWeight(recipe, to_device(codes), weight.scales, zero_points, variant)


class UnpickledWeight:
    """It stays on the host until its first use, as an unpickled array does. A pool's worker that
    met a device's error while it read its task would die, and leave the pool waiting."""

    def __init__(self, recipe: Recipe, weight: Encoded) -> None:
        self._recipe = recipe
        self._held: Encoded | DeviceWeight = weight.copied()
        self._context = context_in_use()
        self._lock = threading.Lock()

    def placed(self) -> DeviceWeight:
        with self._lock:
            if isinstance(self._held, Encoded):
                self._held = placed(self._recipe, self._held, None, self._context)
            return self._held

    @property
    def codes(self) -> NDArray[Any]:
        return self._held.codes.copy()

    @property
    def scales(self) -> NDArray[np.float32]:
        return self._held.scales.copy()

    @property
    def zero_points(self) -> NDArray[Any]:
        return self._held.zero_points.copy()
