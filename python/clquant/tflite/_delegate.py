"""Which nodes LiteRT's XNNPACK delegate takes. The rest run in LiteRT's optimized kernels.

The delegate chooses before any shape is worked out, so these rules are for a node as the file
stores it. An operator that only moves values needs no rule, since all kernels agree on it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from clquant._models._graph import BYTES, Node, Tensor

_MOST_AXES = 6


def _is_plain(tensor: Tensor) -> bool:
    """Floats, or codes with one scale. Even one scale must claim to run along the first axis."""
    if tensor.dtype.name in BYTES:
        return tensor.scales.size == 1 and tensor.axis == 0
    return bool(tensor.dtype == np.float32)


def _has_axes(tensor: Tensor, least: int = 0, most: int = _MOST_AXES) -> bool:
    return least <= len(tensor.shape) <= most and all(tensor.shape)


def _has_normal_scales(tensor: Tensor) -> bool:
    scales = tensor.scales
    return bool(scales.size and np.all(np.isfinite(scales) & (scales >= np.finfo("f4").tiny)))


def _ratio(node: Node, *places: int) -> np.float32:
    """The product of these inputs' scales over the output's. It is 1 for floats."""
    *inputs, output = (
        tensor.scale if tensor.scales.size else np.float32(1)
        for tensor in (*map(node.input, places), node.output)
    )
    with np.errstate(over="ignore", under="ignore"):
        return np.float32(np.prod(inputs) / output)


def _unary(node: Node) -> bool:
    return _has_axes(node.input())


def _elu(node: Node) -> bool:
    return _unary(node) and node.input().dtype != np.uint8


def _quantize(node: Node) -> bool:
    source = node.input().dtype
    rescales = source == node.output.dtype and 2**-8 <= _ratio(node, 0) <= 128
    return _unary(node) and bool(source == np.float32 or rescales)


def _leaky_relu(node: Node) -> bool:
    above = _ratio(node, 0)
    below = above * np.float32(node.options["Alpha"])
    in_range = 2**-8 <= above <= 128 and 2**-8 - 128 <= below <= 128 and abs(below) >= 2**-8
    return _unary(node) and bool(in_range)


def _binary(node: Node) -> bool:
    if not all(_is_plain(each) and _has_axes(each) for each in node.inputs):
        return False
    if node.name == "MUL":
        return bool(2**-16 <= _ratio(node, 0, 1) < 2**8)
    return all(2**-10 <= _ratio(node, place) < 2**8 for place in (0, 1))


def _max_pool(node: Node) -> bool:
    options = node.options
    return bool(
        options["StrideH"] <= options["FilterHeight"]
        and options["StrideW"] <= options["FilterWidth"]
    )


def _reduction(node: Node) -> bool:
    axes = node.input(1).data
    if axes is None or axes.dtype != np.int32:
        return False
    return axes.ndim <= 1 and 0 < axes.size <= _MOST_AXES


def _strided_slice(node: Node) -> bool:
    x, *bounds = node.inputs
    if any(node.options[f"{name}Mask"] for name in ("Ellipsis", "NewAxis", "ShrinkAxis")):
        return False
    is_whole = all(each.data is not None and each.shape == (len(x.shape),) for each in bounds)
    return is_whole and set(node.integers(3)) == {1}


def _has_usable_constants(node: Node) -> bool:
    weights, bias = node.input(1), node.optional(2)
    if weights.dtype == np.uint8 and weights.axis:
        return False
    return _is_usable_bias(bias)


def _is_usable_bias(bias: Tensor | None) -> bool:
    if bias is None or bias.dtype == np.float32:
        return True
    is_quantized = _has_normal_scales(bias) and bias.axis == 0 and not bias.zero_points.any()
    return bias.data is not None and is_quantized


def _fully_connected(node: Node) -> bool:
    weights = node.input(1)
    is_asymmetric = weights.dtype == np.int8 and weights.zero_points.any()
    is_odd = weights._is_int4 and weights.shape[-1] % 2
    return _has_usable_constants(node) and not (is_asymmetric or is_odd)


def _convolution(node: Node) -> bool:
    x, weights, bias = node.input(), node.input(1), node.optional(2)
    if (
        weights._is_int4
        or bias is None
        or not (_has_axes(bias, 1, 1) and _has_usable_constants(node))
    ):
        return False
    if not all(_has_axes(each, 4, 4) for each in (x, weights, node.output)):
        return False
    if node.name == "CONV_2D":
        return _has_normal_scales(weights) and x.shape[3] >= weights.shape[3]
    multiplier = node.options["DepthMultiplier"]
    divides = multiplier > 0 and weights.shape[3] % multiplier == 0
    return _has_normal_scales(weights) and x.dtype == weights.dtype and divides


def _transpose_conv(node: Node) -> bool:
    weights, x, bias = node.input(1), node.input(2), node.optional(3)
    if node.input(0).data is None or not all(_has_axes(each, 4, 4) for each in (x, node.output)):
        return False
    strides = node.options["StrideH"], node.options["StrideW"]
    has_gaps = any(map(operator.lt, weights.shape[1:3], strides))
    if has_gaps and not node.options["Padding"]:
        return False
    has_bias = bias is None or (_has_axes(bias, 1, 1) and _is_usable_bias(bias))
    return has_bias and _has_normal_scales(weights) and weights.axis == 0


def _batch_matmul(node: Node) -> bool:
    a, b = node.input(0), node.input(1)
    if b.dtype != np.int8 or min(len(a.shape), len(b.shape)) < 2 or not _has_normal_scales(b):
        return False
    is_along_columns = b.scales.size == 1 or b.axis == len(b.shape) - 1 - node.options["AdjY"]
    return bool(is_along_columns and not b.zero_points.any())


def _resize(node: Node) -> bool:
    has_images = all(_has_axes(each, 4, 4) for each in (node.input(), node.output))
    return has_images and node.input(1).data is not None


def _on_floats(node: Node) -> bool:
    is_static = node.name != "PRELU" or node.input(1).data is not None
    return is_static and all(each.dtype == np.float32 and _has_axes(each) for each in node.inputs)


_ONLY_ON_FLOATS = """ABS CEIL COS DIV EXP FLOOR GELU HARD_SWISH LOG MAXIMUM MINIMUM NEG PRELU
RELU RELU6 RELU_N1_TO_1 ROUND RSQRT SIN SOFTMAX SQRT SQUARE SQUARED_DIFFERENCE"""

_RULES: dict[str, Callable[[Node], bool]] = {
    **dict.fromkeys(_ONLY_ON_FLOATS.split(), _on_floats),
    **dict.fromkeys(("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"), _reduction),
    **dict.fromkeys(("ADD", "MUL", "SUB"), _binary),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), _convolution),
    **dict.fromkeys(("DEQUANTIZE", "LOGISTIC", "TANH"), _unary),
    "BATCH_MATMUL": _batch_matmul,
    "ELU": _elu,
    "FULLY_CONNECTED": _fully_connected,
    "LEAKY_RELU": _leaky_relu,
    "MAX_POOL_2D": _max_pool,
    "QUANTIZE": _quantize,
    "RESIZE_BILINEAR": _resize,
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE_CONV": _transpose_conv,
}


def takes(node: Node) -> bool:
    if node.name not in _RULES:
        return False
    x = node.input(2 if node.name == "TRANSPOSE_CONV" else 0)
    return _is_plain(x) and _is_plain(node.output) and _RULES[node.name](node)
