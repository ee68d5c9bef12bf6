"""The linear layer on a device. docs/reference/layers.md defines its results."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant import _core
from clquant._layers.linear._base import LinearBase, linear_call
from clquant._layers.linear._codes import Quantized
from clquant._ops.matmul_weights import pack
from clquant._ops.quantize import quantize
from clquant._runtime._arguments import Input, Operand, Output
from clquant._runtime._array import Array, Packed, Spec, to_device
from clquant._runtime._call import Call, Layer, find_operator, perform
from clquant._runtime._context import Context, current_context


def _lasting(spec: Spec) -> Array:
    """Memory of just this size: the pool's sizes would add up to 6%."""
    context = current_context()
    buffer = _core.allocate(context._handle, math.prod(spec.shape) * spec.dtype.itemsize, True)
    return Array((buffer, *spec._view[1:]), context)


def _kept(values: NDArray[Any] | Array, shape: tuple[int, ...]) -> Array:
    kept = _lasting(Spec(shape, values.dtype))
    kept[...] = values
    return kept


class Linear(LinearBase, Layer):
    """`x @ weight.T + bias`, with the weight quantized once and kept on the device.

    `weight` is float `[out, in]`. A call takes floats `[..., in]` and returns their type.

    `weights` is "int2" to "int8" or "uint2" to "uint8". They have a scale for each output, for each
    `group_size` inputs of each output, or one in all with `per_tensor`. `inputs="int8"` quantizes
    each row of x with its own scale, or with `input_scale` if that is given; `inputs="float"`
    leaves x as it is. `smoothing`, `[in]`, multiplies the weight's columns and divides x's.

    >>> layer = clq.Linear(np.array([[127.0, -1.0], [0.0, 254.0]]), bias=[0.5, 0.0])
    >>> layer(np.array([[1.0, 127.0]], np.float32)).tolist()
    [[0.5, 32258.0]]
    >>> clq.Linear([[7.0, -1.0, 3.0, 70.0]], weights="int4", group_size=2).codes.tolist()
    [[7, -1, 0, 7]]
    """

    # On the device all codes are signed. Unsigned ones differ by a constant, as their zero points
    # do, so the products are the same.

    def _quantize(self, weight: Operand, variant: str | None) -> None:
        recipe = self._recipe
        with weight.context if isinstance(weight, Array) else current_context():
            floats = weight if isinstance(weight, Array) else to_device(np.asarray(weight))
            if recipe.smoothing is not None:
                floats = Call("scale_columns", {"x": floats, "factors": recipe.smoothing}).run()
            keywords = {"bits": recipe.bits, **recipe.channels}
            choice = find_operator("choose_params").describe(
                floats, symmetric=recipe.symmetric, **keywords
            )
            choice.label = f"Linear: weight{'' if recipe.smoothing is None else ' * smoothing'}"
            choice.arguments["must_be_finite"] = True
            scales, zero_points = choice.run()
            codes = quantize(floats, scales, zero_points, **keywords)
            self._hold(codes, scales, zero_points, variant)

    def _adopt(self, weight: Quantized, variant: str | None, context: Context | None) -> None:
        codes, zero_points = (
            (each.view(np.uint8) - np.uint8(self._recipe.middle)).view(np.int8)
            for each in (weight.codes, weight.zero_points)
        )
        with context or current_context():
            self._hold(to_device(codes), weight.scales, zero_points, variant)

    def _hold(self, codes: Array, scales: Any, zero_points: Any, variant: str | None) -> None:
        """`scales` and `zero_points` are `[out, groups]`, `[out]` or scalars."""
        recipe = self._recipe
        self._op = recipe.op
        handle = codes.context._handle
        self._variant, layout = _core.choose_variant(handle, self._op, "Linear", variant)
        self._packed = self._pack(codes, self._variant, layout)
        by_group = (recipe.groups, self.out_features)
        self._scales = _kept(scales.T, by_group)
        self._zero_points = None if recipe.symmetric else _kept(zero_points.T, by_group)

        arrays = {"group_scales": self._scales} if recipe.group_size else {"scale": self._scales[0]}
        if self._zero_points is not None and self._op == "linear":
            arrays["weight_zero_point"] = self._zero_points[0]
        elif self._zero_points is not None:
            arrays["zero_points"] = self._zero_points
        for name, values in (("float_bias", recipe.bias), ("smoothing", recipe.smoothing)):
            if values is not None:
                arrays[name] = _kept(values, values.shape)
        # As bare views, the layer's own arrays do not keep a result on the device.
        self._views = {name: each._view for name, each in arrays.items()}
        self._arguments: dict[str, Any] = {"weights": self._packed, "variant": variant}
        self._arguments |= {**self._views, **recipe.options()}

    def _pack(self, codes: Array, variant: str, layout: int) -> Packed:
        if self._op == "linear":
            packed: Packed = pack(codes.T, variant=variant)
            return packed
        arguments = {"codes": codes, "bits": self._recipe.stored_bits, "layout": layout}
        packing = Call("grouped_pack", arguments, "Linear")
        arguments["out"] = memory = _lasting(packing.check())
        packing.run()
        return Packed(
            (memory._view[0], "int8", codes.shape[::-1], (0, 0), 0, layout), codes.context
        )

    def _as_named(self, signed: NDArray[Any]) -> NDArray[Any]:
        return (signed.view(np.uint8) + np.uint8(self._recipe.middle)).view(self._recipe.dtype)

    @property
    def codes(self) -> NDArray[Any]:
        if self._op == "linear":
            return self._as_named(self._packed.numpy().T)
        arguments = {"weights": self._packed, "bits": self._recipe.stored_bits}
        return self._as_named(Call("grouped_unpack", arguments, "Linear").run())

    @property
    def scales(self) -> NDArray[np.float32]:
        return self._scales.T.numpy()

    @property
    def zero_points(self) -> NDArray[Any]:
        if self._zero_points is None:
            return self._as_named(np.zeros(self._scales.shape[::-1], np.int8))
        return self._as_named(self._zero_points.T.numpy())

    @property
    def variant(self) -> str:
        """The variant that it runs unless it is tuned, of those in `clq.variants(layer)`."""
        return self._variant

    @property
    def context(self) -> Context:
        return self._packed.context

    @property
    def nbytes(self) -> int:
        """The size of all the buffers that it holds on the device."""
        buffers = [view[0] for view in (self._packed._view, *self._views.values())]
        return sum(_core.buffer_size(buffer) for buffer in buffers if buffer is not None)

    def _describe(self, x: Input, *, out: Output = None) -> Call:
        return linear_call(self._op, x, out, self._arguments)

    def __call__(self, x: Input, *, out: Output = None) -> Any:
        return perform(linear_call, (self._op, x, out, self._arguments), {})

    def __repr__(self) -> str:
        return f"<clquant.Linear {self._recipe.summary()}, {self.nbytes:,} bytes, {self.variant}>"
