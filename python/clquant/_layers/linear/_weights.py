"""A layer's weight on a device, and one that has come from a pickle and is not there yet."""

from __future__ import annotations

import copy
import dataclasses
import math
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant import _core
from clquant._formats._keywords import has_keywords
from clquant._layers.linear._host_weight import (
    HostWeight,
    scale_bytes,
    scale_values,
    usual_zero_point,
    weight_of,
)
from clquant._layers.linear._recipe import Recipe
from clquant._ops.encoded import encode
from clquant._ops.hadamard import ROTATIONS, hadamard
from clquant._ops.matmul_weights import pack
from clquant._ops.quantize import quantize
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
    if (
        not recipe.is_plain
        or recipe.is_short
        or recipe.has_wide_inputs
        or recipe.accumulator is not None
    ):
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


def _by_group(recipe: Recipe, values: NDArray[Any] | Array) -> NDArray[Any] | Array:
    """`[groups, out]`, or what broadcasts to that. Outputs that share a block each get a copy."""
    if recipe.weights.group_rows > 1:
        values = np.asarray(values)[np.arange(recipe.shape[0]) // recipe.weights.group_rows]
    return values.T


def _scale_words(scales: NDArray[np.float32], dtype: str) -> NDArray[np.int32]:
    """From `[groups, out]` to the words of kernels/grouped/layout.h."""
    padded = np.pad(scale_bytes(scales, dtype), ((0, -len(scales) % 4), (0, 0))).astype(np.uint32)
    return np.asarray(sum(padded[i::4] << 8 * i for i in range(4))).view(np.int32)


def _scales_in(words: NDArray[np.int32], dtype: str) -> NDArray[np.float32]:
    codes = np.stack([(words >> 8 * i).astype(np.uint8) for i in range(4)], axis=1)
    return scale_values(codes.reshape(4 * len(words), words.shape[1]), dtype)


def tensor_factor(recipe: Recipe, global_scale: NDArray[np.float32] | None) -> np.float32 | None:
    """What multiplies every weight, besides its own block's scale."""
    weights, element = recipe.weights, recipe.weights.element
    if recipe.follows_gemm:  # which divides where it should, and knows an element's binary point
        return None if global_scale is None else np.float32(global_scale)
    if global_scale is not None:
        scale = np.float32(global_scale)
        return np.float32(1) / scale if weights.match == "compressed-tensors" else scale
    has_point = element.kind == "integer" and element.mantissa_bits
    return np.float32(2.0**-element.mantissa_bits) if has_point else None


def _small_arrays(recipe: Recipe, weight: HostWeight) -> dict[str, Array]:
    by_group = recipe.blocks[1], recipe.shape[0]
    zero_points = None if recipe.weights.symmetric else weight.zero_points
    parts = {"scales": weight.scales, "zero_points": zero_points, "offsets": weight.offsets}
    blocks = {name: _by_group(recipe, each) for name, each in parts.items() if each is not None}
    whole: dict[str, Any] = recipe.tables()
    if recipe.packs_scales:
        whole["scales"] = _scale_words(np.asarray(blocks.pop("scales")), recipe.weights.scale_dtype)
    smoothing, order = recipe.smoothing, recipe.permutation
    whole |= {"float_bias": recipe.bias, "permutation": order}
    if smoothing is not None and order is not None and not recipe.rotation:
        smoothing = smoothing[order]  # the core permutes first, unless it rotates
    whole["smoothing"] = smoothing
    if (factor := tensor_factor(recipe, weight.global_scale)) is not None:
        whole["scale"] = np.array(factor)
    arrays = {name: _kept(each, by_group) for name, each in blocks.items()}
    return arrays | {
        name: _kept(each, each.shape) for name, each in whole.items() if each is not None
    }


class DeviceWeight:
    """The packed codes, and all else that a call reads. The current context must be the codes'.

    The parts may lie on the device, as the codes must. They and the zero points are of the element
    that holds the format's there, as int8. One scale or zero point may serve all outputs.
    """

    def __init__(self, recipe: Recipe, weight: HostWeight, variant: str | None) -> None:
        codes: Any = weight.codes
        self.recipe = recipe
        self.context: Context = codes.context
        self.variant, layout = _core.choose_variant(
            self.context._handle, recipe.op, "Linear", variant
        )
        self.options = {"variant": variant, **_proof(recipe, codes, weight.zero_points)}
        self.global_scale = None if weight.global_scale is None else np.array(weight.global_scale)
        arrays = {"weights": self._pack(codes, layout), **_small_arrays(recipe, weight)}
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
        if recipe.weights.group_size is None and views.keys().isdisjoint({"scale", "offsets"}):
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

    def without_bias(self) -> DeviceWeight:
        other = copy.copy(self)
        other.recipe = dataclasses.replace(self.recipe, bias=None)
        other._use({name: each for name, each in self.views.items() if name != "float_bias"})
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

    def _by_block(self, by_group: NDArray[Any]) -> NDArray[Any]:
        return np.ascontiguousarray(by_group.T[:: self.recipe.weights.group_rows])

    @property
    def codes(self) -> NDArray[Any]:
        return self.recipe.weights.element.from_held(self._held_codes().numpy())

    @property
    def scales(self) -> NDArray[np.float32]:
        recipe, scales = self.recipe, self._array("scales").numpy()
        if recipe.packs_scales:
            scales = _scales_in(scales, recipe.weights.scale_dtype)[: recipe.blocks[1]]
        return self._by_block(scales)

    @property
    def zero_points(self) -> NDArray[Any]:
        weights = self.recipe.weights
        if "zero_points" not in self.views:
            return np.full(self.recipe.blocks, usual_zero_point(weights), weights.element.stored)
        return weights.element.from_held(self._by_block(self._array("zero_points").numpy()))

    @property
    def offsets(self) -> NDArray[np.float32] | None:
        return self._by_block(self._array("offsets").numpy()) if "offsets" in self.views else None

    @property
    def nbytes(self) -> int:
        buffers = [view.buffer for view in self.views.values()]
        if buffers[0] is buffers[1]:  # a block, which may be a share of another library's memory
            return sum(map(self.size_of, self.views))
        return sum(_core.buffer_size(buffer) for buffer in buffers if buffer is not None)


def _finite_params(recipe: Recipe, floats: Array, **keywords: Any) -> tuple[Array, Array]:
    choice = find_operator("choose_params").describe(floats, **keywords)
    choice.label = f"Linear: weight{'' if recipe.smoothing is None else ' * smoothing'}"
    choice.arguments["must_be_finite"] = True
    params: tuple[Array, Array] = choice.run()
    return params


def _by_keywords(recipe: Recipe, floats: Array) -> HostWeight:
    """The codes are made in the element that holds them, and nothing leaves the device."""
    weights = recipe.weights
    keywords: dict[str, Any] = {"bits": weights.element.bits, **weights._sharing()}
    keywords["dtype"] = weights.element.held.dtype
    params: Any = _finite_params(recipe, floats, symmetric=weights.symmetric, **keywords)
    codes: Any = quantize(floats, *params, **keywords)
    return HostWeight(codes, *params)


def _held(recipe: Recipe, weight: HostWeight) -> HostWeight:
    element, codes = recipe.weights.element, weight.codes
    held: Any
    if isinstance(codes, Array) and element.middle == element.held.middle:
        held = Array(codes._view._replace(dtype="int8"), codes.context)
    else:
        held = to_device(element.to_held(np.asarray(codes)).view(np.int8))
    return weight._replace(codes=held, zero_points=element.to_held(weight.zero_points))


def quantized(recipe: Recipe, weight: Operand, variant: str | None) -> DeviceWeight:
    with weight.context if isinstance(weight, Array) else current_context():
        floats = weight if isinstance(weight, Array) else to_device(np.asarray(weight))
        if recipe.smoothing is not None:
            floats = Call("scale_columns", {"x": floats, "factors": recipe.smoothing}).run()
        if recipe.rotation:
            floats = hadamard(floats, block_size=ROTATIONS[recipe.rotation])
        if has_keywords(recipe.weights):
            return DeviceWeight(recipe, _by_keywords(recipe, floats), variant)
        _finite_params(recipe, floats, symmetric=True, axis=0)
        parts = weight_of(recipe, encode(floats, recipe.weights)._parts)
        return DeviceWeight(recipe, _held(recipe, parts), variant)


def placed(
    recipe: Recipe, weight: HostWeight, variant: str | None, context: Context | None
) -> DeviceWeight:
    with context or current_context():
        return DeviceWeight(recipe, _held(recipe, weight), variant)


class UnpickledWeight:
    """It stays on the host until its first use, as an unpickled array does. A pool's worker that
    met a device's error while it read its task would die, and leave the pool waiting."""

    def __init__(self, recipe: Recipe, weight: HostWeight) -> None:
        self._recipe = recipe
        self._held: HostWeight | DeviceWeight = weight.copied()
        self._context = context_in_use()
        self._lock = threading.Lock()

    def placed(self) -> DeviceWeight:
        with self._lock:
            if isinstance(self._held, HostWeight):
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

    @property
    def offsets(self) -> NDArray[np.float32] | None:
        return copy.copy(self._held.offsets)

    @property
    def global_scale(self) -> NDArray[np.float32] | None:
        return copy.copy(self._held.global_scale)
