"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes
from clquant._models._graph import Node, Tensor, require_types
from clquant._models._steps import Step, batch_axis
from clquant._ops import general
from clquant._ops.quantize import dequantize, quantize_with_strays
from clquant._runtime._array import Array
from clquant._runtime._call import run_op
from clquant.onnx._layout import Turned, as_they_lie
from clquant.onnx._steps import Prepare, known, one_at_a_time, scales

quantized = partial(quantize_with_strays, strays={"stray": -np.inf})  # a NaN gives the least code


class _Parameters:
    """A node's constant scales and zero points, and how they lie over its tensor."""

    def __init__(self, node: Node) -> None:
        self._shape = node.input().shape
        scale, zero_point = scales(node, 1), known(node, 2)
        if zero_point is not None and zero_point.size != scale.size:
            raise ValueError(f"it has {scale.size} scales, but {zero_point.size} zero points")
        self._axis = self._block = 0
        if scale.size != 1:
            self._axis = batch_axis(node.options.get("axis", 1), len(self._shape))
            self._block = node.options.get("block_size", 0)
            wanted = list(self._shape)
            wanted[self._axis - 1] = length = -(-wanted[self._axis - 1] // max(self._block, 1))
            if scale.shape != (tuple(wanted) if self._block else (length,)):
                raise ValueError(
                    f"its scales have shape {scale.shape}, for a tensor of {self._shape}"
                )
        self.scale = scale if self._axis else scale.reshape(())
        self.zero_point = np.asarray(0)
        if zero_point is not None and zero_point.astype(np.float64).any():
            self.zero_point = zero_point.reshape(self.scale.shape)

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """So that they broadcast to the tensor."""
        if not values.ndim:
            return values
        if self._block:
            blocks = np.arange(self._shape[self._axis - 1]) // self._block
            return values.take(blocks, self._axis - 1)
        return values.reshape(-1, *[1] * (len(self._shape) - self._axis))

    def applied(self, function: Callable[..., Array], x: Array) -> Array:
        if self._block:
            pair = (
                np.broadcast_to(each, (len(x), *self.scale.shape))
                for each in (self.scale, self.zero_point)
            )
            scale, zero_point = pair
            zero = zero_point if self.zero_point.ndim else 0
            return function(x, scale, zero, axis=self._axis, group_size=self._block)
        turned = Turned([x], changes_first=self._axis == 1)
        axis = turned.axis(self._axis) if self._axis else None
        return turned.back(function(*turned.operands, self.scale, self.zero_point, axis=axis))


def _with_computed_parameters(node: Node, function: Callable[..., Array]) -> Step | None:
    parameters = [each for each in node.operands[1:] if each]
    if all(each._known is not None for each in parameters):
        return None
    if any(np.prod(each.shape) != 1 for each in parameters):
        raise ValueError("it has several scales that are computed, where it takes one")

    def run(x: Array, *pair: Array) -> list[Array]:
        single = [each.reshape(()) for each in pair]
        return [as_they_lie(lambda values: function(values, *single))(x)]

    return Step([node.input(), *parameters], one_at_a_time(run))


def _bits(codes: Tensor) -> int | None:
    return None if codes._narrow is None else int(codes._narrow.name[-1])


def _quantize(node: Node, match: str) -> Step:
    x, codes = node.input(), node.output
    require_types([x], *_dtypes.FLOATS, "int32")
    if node.options.get("precision") not in (None, np.dtype(np.float32)):
        raise ValueError(f"it divides in {node.options['precision']}, where it takes float32")
    is_float = codes.dtype.name in _dtypes.SMALL_FLOATS
    options: dict[str, Any] = (
        {"saturate": bool(node.options.get("saturate", 1))} if is_float else {"bits": _bits(codes)}
    )

    def function(values: Array, scale: Any, zero_point: Any = 0, **grouping: Any) -> Any:
        floats = general.convert(values, np.float32) if x.dtype == np.int32 else values
        return quantized(floats, scale, zero_point, dtype=codes.dtype, **options | grouping)

    if step := _with_computed_parameters(node, function):
        return step
    parameters = _Parameters(node)
    if np.isinf(parameters.scale).any():
        raise ValueError(
            "its scale is infinite, as a quantizer makes it for an attention mask. Quantize "
            "the model again, with the mask's nodes in nodes_to_exclude"
        )

    def fold(values: NDArray[Any]) -> Any:
        bits = _bits(codes) or 8 * codes.dtype.itemsize
        low = -(2 ** (bits - 1)) if codes.dtype.kind == "i" else 0
        steps = np.rint(values.astype(np.float32) / parameters.spread(parameters.scale))
        return np.minimum(
            np.fmax(steps + parameters.spread(parameters.zero_point), low), low + 2**bits - 1
        )

    can_fold = codes.dtype.name in _dtypes.CODES
    return Step(
        [x], lambda values: parameters.applied(function, values), fold=fold if can_fold else None
    )


def _dequantize(node: Node, match: str) -> Step:
    x, dtype = node.input(), node.output.dtype
    require_types([x], *_dtypes.CODES, "int32", *_dtypes.SMALL_FLOATS)

    def function(codes: Array, *pair: Any, **grouping: Any) -> Any:
        return dequantize(codes, *pair, dtype=dtype, **grouping)

    if step := _with_computed_parameters(node, function):
        return step
    parameters = _Parameters(node)

    def fold(codes: NDArray[Any]) -> Any:
        centred = codes.astype(np.float64) - parameters.spread(parameters.zero_point).astype(
            np.float64
        )
        return centred.astype(np.float32) * parameters.spread(parameters.scale)

    return Step([x], lambda codes: parameters.applied(function, codes), fold=fold)


def _dynamic_quantize(node: Node, match: str) -> Step:
    require_types([node.input()], "float32")

    def run(x: Array) -> list[Array]:
        turned = Turned([x])
        options = {"dtype": "uint8", "low": 0, "high": 255, "any_scale": 1}
        scale, zero_point = run_op("choose_params", {"x": turned.operands[0], **options})
        codes = quantized(turned.operands[0], scale, zero_point, dtype=np.uint8)
        return [turned.back(codes), scale[None], general.convert(zero_point, np.uint8)[None]]

    return Step([node.input()], one_at_a_time(run))


OPERATORS: dict[str, Prepare] = {
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "QuantizeLinear": _quantize,
}
