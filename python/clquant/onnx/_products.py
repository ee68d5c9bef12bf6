"""The convolutions and matrix products of codes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant._explain import Explanation, explain
from clquant._models._graph import BYTES, Node, Tensor, require_types
from clquant._models._steps import Step, aligned
from clquant._ops import general
from clquant._ops.accumulator import SATURATING_PAIRS, Accumulator
from clquant._ops.epilogue import Dequantize, Requantize, requantize
from clquant._ops.matmul import matmul
from clquant._runtime._array import Array
from clquant.onnx._layout import channels_last
from clquant.onnx._planes import Planes
from clquant.onnx._steps import (
    SATURATING,
    Prepare,
    coding,
    flipped,
    is_made_unsigned,
    known,
    one_at_a_time,
    scales,
)
from clquant.onnx._windows import is_channels_last

WRAPPING = Accumulator(32, "wrap")  # as ONNX Runtime's int32 does


class _Places(NamedTuple):
    """Among a node's inputs. x is the first."""

    w: int
    x_zero_point: int
    w_zero_point: int
    x_scale: int | None = None
    w_scale: int = 0
    y_scale: int | None = None
    bias: int | None = None


_PLACES = {
    "ConvInteger": _Places(1, 2, 3),
    "MatMulInteger": _Places(1, 2, 3),
    "MatMulIntegerToFloat": _Places(1, 4, 5, x_scale=2, w_scale=3),
    "QGemm": _Places(3, 2, 5, x_scale=1, w_scale=4, y_scale=7, bias=6),
    "QLinearConv": _Places(3, 2, 5, x_scale=1, w_scale=4, y_scale=6, bias=8),
    "QLinearMatMul": _Places(3, 2, 5, x_scale=1, w_scale=4, y_scale=6),
}


def may_saturate(node: Node) -> bool:
    """Whether x86 without VNNI adds its products in pairs of 16 bits."""
    if node.name not in _PLACES or node.name == "ConvInteger":
        return False
    place = _PLACES[node.name].w
    x, w = node.optional(0), node.optional(place)
    if not x or not w or w.dtype != np.int8 or is_made_unsigned(node, place):
        return False
    groups = node.options.get("group", 1)
    is_depthwise = node.name == "QLinearConv" and w.shape[:2] == (groups, 1)
    return (x.dtype == np.uint8 or is_made_unsigned(node, 0)) and not is_depthwise


def _compact(values: NDArray[Any] | None) -> Any:
    """One number for values that are all the same."""
    if values is None:
        return 0
    return values.flat[0] if values.size and np.all(values == values.flat[0]) else values


class _Product:
    """What both kinds of product share: their zero points, their bias and their stage."""

    def __init__(self, node: Node, match: str) -> None:
        self.places = places = _PLACES[node.name]
        self.node, self.x, self.w = node, node.input(), node.input(places.w)
        for each in (self.x, self.w):
            require_types([each], *BYTES)
        saturates = match == SATURATING and may_saturate(node)
        self.accumulator = SATURATING_PAIRS if saturates else WRAPPING
        self._flips = saturates and self.x.dtype == np.int8
        self.weights, self.w_zero_point = self.w._known, _compact(known(node, places.w_zero_point))
        zero_point = node.optional(places.x_zero_point)
        self.computed: list[Tensor] = (
            [zero_point] if zero_point and zero_point._known is None else []
        )
        self.x_zero_point: Any = (
            None if self.computed else _compact(known(node, places.x_zero_point))
        )
        has_bias = places.bias is not None and node.optional(places.bias) is not None
        self.bias = node.constant(places.bias or 0, "int32") if has_bias else None
        self.has_codes = places.y_scale is not None and node.optional(places.y_scale) is not None

    def scales(self) -> tuple[np.float32, NDArray[np.float32]]:
        assert self.places.x_scale is not None
        of_x, of_w = (scales(self.node, at) for at in (self.places.x_scale, self.places.w_scale))
        if of_x.size != 1 or of_w.size != (of_w.shape or [1])[-1]:
            raise ValueError(
                "it takes one scale for its input, and one or a vector for its weights"
            )
        return np.float32(self.node.options.get("alpha", 1)) * of_x.flat[0], of_w.ravel()

    def stage(self) -> Requantize | Dequantize | None:
        if self.places.x_scale is None:
            return None
        of_x, of_w = self.scales()
        if not self.has_codes:
            bias = known(self.node, 6) if self.node.name == "MatMulIntegerToFloat" else None
            return Dequantize(_compact(of_x * of_w), bias=bias)
        y = coding(self.node, self.node.output, self.places.y_scale or 0)
        factors = of_x * of_w / y.scale
        if not np.all((factors >= 0) & (factors < np.inf)):
            raise ValueError("its scales multiply sums by a number that is negative or not finite")
        # A stage takes no scale of 0. The least normal one also rounds every sum to 0.
        least = np.finfo(np.float32).tiny
        return Requantize(
            _compact(np.maximum(factors, least)),
            zero_point=y.zero_point,
            dtype=y.dtype,
            rounding="half_even",
        )

    def codes(self, x: Any, zero_point: Any) -> tuple[Any, Any]:
        """The input and its zero point, in the type that ONNX Runtime's kernel sees."""
        if not self._flips:
            return x, zero_point
        return flipped(x), np.asarray(zero_point, np.int16) + 128

    def step(
        self, reads: list[Tensor], run: Callable[..., Array], explainer: Callable[..., Explanation]
    ) -> Step:
        """`run` takes the input's zero point first."""
        if not self.computed:
            is_explained = self.has_codes and len(reads) == 1
            return Step(
                reads,
                lambda *x: run(self.x_zero_point, *x),
                explain=explainer if is_explained else None,
            )
        singly = one_at_a_time(lambda zero, *x: [run(zero.reshape(()), *x)])
        return Step([*self.computed, *reads], singly)

    def explained(self, acc: Any, observed: NDArray[Any], **operands: Any) -> Explanation:
        y = coding(self.node, self.node.output, self.places.y_scale or 0)
        of_x, of_w = self.scales()
        all_scales = of_x, np.resize(of_w, acc.shape[-1]), y.scale
        return explain(acc, observed.reshape(acc.shape), all_scales, y.zero_point, **operands)


def _convolution(node: Node, match: str) -> Step:
    product = _Product(node, match)
    if product.weights is None:
        raise ValueError("its weights are computed, and must be a constant")
    weights, w_zero_point = product.weights, product.w_zero_point
    if weights.dtype == np.uint8 and np.all(w_zero_point == 128):  # the fast kernels need 0
        weights, w_zero_point = (weights ^ 128).view(np.int8), 0
    planes, stage, is_last = Planes(node, weights), product.stage(), is_channels_last(node)
    convolved = partial(planes.convolved, w_zero_point=w_zero_point, bias=product.bias)

    def run(zero_point: Any, x: Array) -> Any:
        def convolve(images: Array) -> Any:
            codes, zero = product.codes(images, zero_point)
            return convolved(codes, zero, output=stage, accumulator=product.accumulator)

        return channels_last(convolve, is_last)(x)

    def explainer(x: NDArray[Any], observed: NDArray[Any]) -> Explanation:
        sums = partial(convolved, x_zero_point=product.x_zero_point, accumulator=WRAPPING)
        pair = channels_last(sums, is_last)(x), observed
        acc, theirs = (each if is_last else np.moveaxis(each, 2, -1) for each in pair)
        return product.explained(acc.reshape(-1, *acc.shape[2:]), theirs)

    return product.step([product.x], run, explainer)


def as_matrices(a: Any, b: Any) -> tuple[Any, Any]:
    """Two operands with the batch's axis, so that they broadcast as they would without it."""
    if min(a.ndim, b.ndim) < 2:
        raise ValueError("it multiplies a scalar")
    a, b = a[:, None] if a.ndim == 2 else a, b[..., None] if b.ndim == 2 else b
    return aligned(a, b.ndim), aligned(b, a.ndim)


def product_shape(node: Node, a: Tensor, b: Tensor) -> tuple[int, ...]:
    left, right = (
        each.shape[::-1] if node.options.get(flag) else each.shape
        for each, flag in ((a, "transA"), (b, "transB"))
    )
    is_general = node.name.endswith("Gemm") and not node.options.get("any_rank")
    if (
        not left
        or not right
        or left[-1] != right[-2:][0]
        or (is_general and (len(left), len(right)) != (2, 2))
    ):
        raise ValueError(f"it multiplies shapes {left} and {right}")
    columns = right[-1:] if len(right) > 1 else ()
    return (*np.broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *columns)


def transposed_if(node: Node, flag: str, x: Any) -> Any:
    return (
        general.permuted(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))
        if node.options.get(flag)
        else x
    )


def as_rows(x: Any) -> Any:
    return x.reshape(int(np.prod(x.shape[:-1])), x.shape[-1])


def _by_line(zero_point: Any, axis: int) -> Any:
    """ONNX keeps an axis of 1 in the zero points of a stack of matrices."""
    return np.squeeze(zero_point, axis) if np.ndim(zero_point) > 1 else zero_point


def _matrix_product(node: Node, match: str) -> Step:
    product = _Product(node, match)
    shape = product_shape(node, product.x, product.w)
    stage, bias, by_row = product.stage(), product.bias, None
    if bias is not None:
        np.broadcast_to(bias, shape)
        if bias.shape[:-1] in ((), (1,)):
            bias = np.resize(bias, shape[-1])
        else:
            by_row, bias = bias, None
    options = {"b_zero_point": _by_line(product.w_zero_point, -2), "bias": bias}
    is_plain = (
        product.weights is not None
        and len(product.w.shape) == 2
        and not np.ndim(product.x_zero_point)
    )
    weights: Any = transposed_if(node, "transB", product.weights) if is_plain else None

    def run(zero_point: Any, x: Array, w: Array | None = None) -> Array:
        a, zero = product.codes(transposed_if(node, "transA", x), _by_line(zero_point, -1))
        if w is None:
            a, b = as_rows(a), weights
        else:
            a, b = as_matrices(a, transposed_if(node, "transB", w))
        last = stage if by_row is None else None
        result: Array = matmul(
            a, b, a_zero_point=zero, output=last, accumulator=product.accumulator, **options
        )
        result = result.reshape(len(x), *shape)
        if by_row is None or stage is None:
            return result
        staged: Array = requantize(general.elementwise("add", result, by_row), stage)
        return staged

    def explainer(x: NDArray[Any], observed: NDArray[Any]) -> Explanation:
        a, zero_point = as_rows(transposed_if(node, "transA", x)), product.x_zero_point
        acc = matmul(a, weights, a_zero_point=zero_point, accumulator=WRAPPING, **options)
        if by_row is not None:
            return product.explained(
                general.elementwise("add", acc.reshape(len(x), *shape), by_row), observed
            )
        zero_points = {"a_zero_point": zero_point, "b_zero_point": options["b_zero_point"]}
        return product.explained(acc, observed, a=a, b=weights, **zero_points)

    return product.step([product.x] if is_plain else [product.x, product.w], run, explainer)


OPERATORS: dict[str, Prepare] = {
    name: _convolution if "Conv" in name else _matrix_product for name in _PLACES
}
