"""A layer's weight on a device, and one that has come from a pickle and is not there yet."""

from __future__ import annotations

import copy
import math
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant import _core
from clquant._formats._encoded import Encoded
from clquant._layers.linear._recipe import Recipe
from clquant._ops.matmul_weights import pack
from clquant._ops.quantize import dequantize, quantize
from clquant._runtime._arguments import Operand
from clquant._runtime._array import Array, Packed, Resident, Spec, to_device
from clquant._runtime._call import Call, find_operator
from clquant._runtime._context import Context, context_in_use, current_context
from clquant._runtime._pickling import Unpickled
from clquant._runtime._view import View


def _lasting(spec: Spec) -> Array:
    """Memory of just this size: the pool's sizes would add up to 6%."""
    context = current_context()
    buffer = _core.allocate(context._handle, math.prod(spec.shape) * spec.dtype.itemsize, True)
    return Array(spec._view._replace(buffer=buffer), context)


def _kept(values: NDArray[Any] | Array, shape: tuple[int, ...]) -> Array:
    kept = _lasting(Spec(shape, values.dtype))
    kept[...] = values
    return kept


def _proof(recipe: Recipe, codes: Array, zero_points: NDArray[Any] | Array) -> dict[str, int]:
    """Tells the core if no input can make a sum overflow, where the sizes alone do not show that.
    A call then needs no guard, and does not wait."""
    if not recipe.is_plain or recipe.is_short:
        return {}
    steps = codes.numpy() - np.asarray(zero_points, np.int16).reshape(-1, 1)
    up, down = (np.maximum(each, 0).sum(1, dtype=np.int64) for each in (steps, -steps))
    greatest, least = 127 * up + 128 * down, -128 * up - 127 * down
    return {"sums_fit": 1} if np.all((greatest < 2**31) & (least >= -(2**31))) else {}


def _packing(codes: Array | Spec, layout: int, options: dict[str, Any]) -> Call:
    return Call("grouped_pack", {"codes": codes, "layout": layout, **options}, "Linear")


def _packed_groups(codes: Array, layout: int, options: dict[str, Any]) -> Packed:
    packing = _packing(codes, layout, options)
    packing.arguments["out"] = memory = _lasting(packing.check())
    packing.run()
    view = (memory._view.buffer, codes.dtype.name, codes.shape[::-1], (0, 0), 0, layout)
    return _PackedGroups(view, codes.context, options)


class _PackedGroups(Packed):
    """Codes in a layout of the grouped products. A graph that calls the layer pickles them."""

    __slots__ = ("_options",)

    def __init__(self, view: _core.View, context: Context, options: dict[str, Any]) -> None:
        super().__init__(view, context)
        self._options = options

    def numpy(self) -> np.ndarray:
        unpacking = Call("grouped_unpack", {"weights": self, **self._options}, "Linear")
        return np.asarray(unpacking.run()).T

    def __reduce__(self) -> tuple[Any, ...]:
        return _UnpickledGroups, (self.numpy(), self._options)


class _UnpickledGroups(Unpickled, _PackedGroups):  # type: ignore[override]
    def __init__(self, values: NDArray[Any], options: dict[str, Any]) -> None:
        super().__init__(values)
        self._options = options

    def _put_on_device(self, values: NDArray[Any]) -> Packed:
        _, layout = _core.choose_variant(
            current_context()._handle, "grouped_linear", "Linear", None
        )
        return _packed_groups(to_device(values.T), layout, self._options)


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
        self.recipe, self.context = recipe, codes.context
        self.variant, layout = _core.choose_variant(
            self.context._handle, recipe.op, "Linear", variant
        )
        self.options = {"variant": variant, **_proof(recipe, codes, zero_points)}
        by_group = recipe.blocks[::-1]
        arrays = {"weights": self._pack(codes, layout), "scales": _kept(scales.T, by_group)}
        if not recipe.weights.symmetric:
            arrays["zero_points"] = _kept(zero_points.T, by_group)
        for name, values in (("float_bias", recipe.bias), ("smoothing", recipe.smoothing)):
            if values is not None:
                arrays[name] = _kept(values, values.shape)
        self._use({name: each._view for name, each in arrays.items()})

    def _pack(self, codes: Array, layout: int) -> Resident:
        if self.recipe.is_plain:
            packed: Packed = pack(codes.T, variant=self.variant)
            return packed
        return _packed_groups(codes, layout, self.recipe.weights._options("weight"))

    def _packed(self, view: View) -> Packed:
        if self.recipe.is_plain:
            return Packed(view, self.context)
        return _PackedGroups(view, self.context, self.recipe.weights._options("weight"))

    def _use(self, views: dict[str, View]) -> None:
        """As bare views, the layer's own arrays do not keep a result on the device."""
        self.views, recipe = views, self.recipe
        operands: dict[str, Any] = {**views, "weights": self._packed(views["weights"])}
        if recipe.weights.group_size is None:
            del operands["scales"]
            operands["scale"] = self._array("scales")[0]._view
        else:
            operands["group_scales"] = operands.pop("scales")
        if recipe.is_plain and operands.pop("zero_points", None):
            operands["weight_zero_point"] = self._array("zero_points")[0]._view
        self.arguments: dict[str, Any] = {**operands, **self.options, **recipe.options()}

    def _array(self, name: str) -> Array:
        return Array(self.views[name], self.context)

    def viewing(self, views: dict[str, View]) -> DeviceWeight:
        """The weight that lies in other memory of its context, in the same form."""
        other = copy.copy(self)
        other._use(views)
        return other

    def size_of(self, name: str) -> int:
        """The bytes of one of `views` that are in use."""
        _, dtype, shape, _, _, layout = self.views[name]
        if not layout:
            return math.prod(shape) * np.dtype(dtype).itemsize
        if self.recipe.is_plain:
            packing = Call("pack", {"b": Spec(shape, dtype), "layout": layout})
        else:
            packing = _packing(
                Spec(shape[::-1], dtype), layout, self.recipe.weights._options("weight")
            )
        return math.prod(packing.check().shape)

    def _held_codes(self) -> Array:
        packed, options = self._array("weights"), self.recipe.weights._options("weight")
        if self.recipe.is_plain:
            unpacking = Call("unpack", {"b": packed}, "Linear")
        else:
            unpacking = Call("grouped_unpack", {"weights": packed, **options}, "Linear")
        codes: Array = unpacking.run()
        return codes

    def dequantized(self) -> Array:
        """The float32 `[out, in]` matrix that the codes stand for."""
        size = self.recipe.weights.group_size or max(self.recipe.shape[1], 1)
        zero_points = self._array("zero_points").T if "zero_points" in self.views else 0
        scales = self._array("scales").T
        return dequantize(self._held_codes(), scales, zero_points, axis=1, group_size=size)

    @property
    def codes(self) -> NDArray[Any]:
        return self.recipe.weights.element.from_held(self._held_codes().numpy())

    @property
    def scales(self) -> NDArray[np.float32]:
        return self._array("scales").T.numpy()

    @property
    def zero_points(self) -> NDArray[Any]:
        element = self.recipe.weights.element
        if "zero_points" not in self.views:
            return np.full(self.recipe.blocks, element.middle, element.dtype)
        return element.from_held(self._array("zero_points").T.numpy())

    @property
    def nbytes(self) -> int:
        buffers = [view.buffer for view in self.views.values()]
        if buffers[0] is buffers[1]:  # a block, which may be a share of another library's memory
            return sum(map(self.size_of, self.views))
        return sum(_core.buffer_size(buffer) for buffer in buffers if buffer is not None)


def quantized(recipe: Recipe, weight: Operand, variant: str | None) -> DeviceWeight:
    weights = recipe.weights
    keywords: dict[str, Any] = {"bits": weights.element.bits, **weights._sharing()}
    keywords["dtype"] = weights.element.held.dtype
    with weight.context if isinstance(weight, Array) else current_context():
        floats = weight if isinstance(weight, Array) else to_device(np.asarray(weight))
        if recipe.smoothing is not None:
            floats = Call("scale_columns", {"x": floats, "factors": recipe.smoothing}).run()
        choice = find_operator("choose_params").describe(
            floats, symmetric=weights.symmetric, **keywords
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
