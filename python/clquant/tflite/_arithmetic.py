"""The operators that compute between the products: most are one call of `clquant.nn`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from clquant import nn
from clquant._base import _dtypes
from clquant._models._graph import BYTES, Node, Tensor, require_types
from clquant._models._steps import Step, as_images, axis_from_end
from clquant._ops.epilogue import Activation
from clquant._ops.quantize import dequantize, quantize
from clquant._runtime._array import Array
from clquant._runtime._call import run_op
from clquant.nn import _codes
from clquant.nn._softmax import softmax_arguments
from clquant.nn._tables import twice_rounded_table
from clquant.tflite._steps import Kernels, Prepare, fused_clamp, in_groups, nn_match, window_options

_ACTIVATIONS: dict[str, Callable[[dict[str, Any]], Activation | str]] = {
    "ABS": lambda _: "abs",
    "ELU": lambda _: "elu",
    "GELU": lambda options: "gelu_tanh" if options["Approximate"] else "gelu",
    "HARD_SWISH": lambda _: "hard_swish",
    "LEAKY_RELU": lambda options: Activation("leaky_relu", options["Alpha"]),
    "RELU": lambda _: "relu",
    "RELU6": lambda _: "relu6",
    "RELU_0_TO_1": lambda _: Activation("lu_bounded_relu", 1, 0),
    "RELU_N1_TO_1": lambda _: Activation("lu_bounded_relu", 1, -1),
}


def _parameters(**tensors: Tensor) -> dict[str, Any]:
    """Keywords such as x_scale and x_zero_point."""
    fields = ("scale", "zero_point")
    return {
        f"{role}_{field}": getattr(tensors[role], field) for role in tensors for field in fields
    }


def _declined() -> ValueError:
    return ValueError(
        "the delegate declines it, and LiteRT's optimized kernel for it is not implemented. "
        'Load the model with match="reference"'
    )


def _coding(tensor: Tensor) -> _codes.Coding:
    return _codes.coding(tensor.dtype.name, tensor.scale, tensor.zero_point, f"{tensor}: its")


def _unary(
    function: Callable[..., Any], node: Node, kernels: Kernels, joins: bool = True, **options: Any
) -> Step:
    x, output = node.input(), node.output
    require_types([x, output], *BYTES)
    options.update(_parameters(x=x, out=output), match=nn_match(kernels))
    return Step([x], as_images(partial(function, **options), joins and bool(x.shape)))


def _binary(function: Callable[..., Any], node: Node, kernels: Kernels) -> Step:
    a, b, output = node.input(0), node.input(1), node.output
    require_types([a, b, output], *BYTES)
    options = _parameters(a=a, b=b, out=output)
    options.update(clamp=fused_clamp(node, kernels), match=nn_match(kernels))
    rank = max(len(a.shape), len(b.shape))
    firsts = {each.shape[0] if len(each.shape) == rank > 0 else 1 for each in (a, b)}
    # Joining a longer first axis would copy a constant for each input.
    joins = firsts == {1} or (len(firsts) == 1 and a._known is None and b._known is None)
    combine = as_images(partial(function, **options), joins and rank > 0)

    def aligned(x: Array) -> Array:
        return x[(slice(None), *[None] * (rank + 1 - x.ndim))]

    return Step([a, b], lambda *pair: combine(*map(aligned, pair)))


def _activation(node: Node, kernels: Kernels) -> Step:
    step = _unary(nn.activate, node, kernels, activation=_ACTIVATIONS[node.name](node.options))
    if node.name == "HARD_SWISH" and node.output.scale > 512 * node.input().scale:
        raise ValueError("its output's scale is over 512 times its input's, and LiteRT overflows")
    return step


def _mean(node: Node, kernels: Kernels) -> Step:
    rank = len(node.input().shape)
    axes = tuple(sorted({axis_from_end(axis, rank) for axis in node.integers(1)}))
    keepdims = bool(node.options["KeepDims"])
    is_pooling = keepdims and rank == 4 and node.integers(1) in ([1, 2], [2, 1])
    if kernels == "optimized" and is_pooling:
        raise _declined()
    return _unary(nn.mean, node, kernels, -rank not in axes, axis=axes, keepdims=keepdims)


def _pool(function: Callable[..., Any], node: Node, kernels: Kernels) -> Step:
    require_types([node.input(), node.output], *BYTES)
    if kernels == "xnnpack" and _coding(node.input()) != _coding(node.output):
        raise ValueError("its input and output differ in scale or zero point")
    size = node.options["FilterHeight"], node.options["FilterWidth"]
    pool = partial(function, size=size, clamp=fused_clamp(node, kernels), **window_options(node))
    return Step([node.input()], as_images(pool))


def _softmax(node: Node, kernels: Kernels) -> Step:
    x, output = node.input(), node.output
    require_types([x], *BYTES)
    require_types([output], x.dtype.name, "int16")
    beta, joins = node.options["Beta"], len(x.shape) > 1
    if kernels == "reference":  # which takes the usual scale and zero point for granted
        softmax = partial(nn.softmax, x_scale=float(x.scale), beta=beta, dtype=output.dtype)
        return Step([x], as_images(softmax, joins))
    arguments = softmax_arguments(x.scale, beta, _coding(output), in_floats=True)
    return Step(
        [x], as_images(lambda codes: run_op("nn_softmax", {"x": codes, **arguments}), joins)
    )


def _rescale(x: Tensor, output: Tensor, kernels: Kernels) -> Step:
    if kernels != "optimized" or x.scale == output.scale:
        options = {**_parameters(x=x, out=output), "dtype": output.dtype}
        function = partial(nn.rescale, match=nn_match(kernels), **options)
        return Step([x], as_images(function, bool(x.shape)))
    before, after = _coding(x), _coding(output)
    _codes.check_ratio(before.scale, after, "nn.rescale")

    def lookup(cut: slice, grouped: bool) -> Callable[[Array], Array]:
        table = twice_rounded_table(before, after, ties_up=grouped)
        return lambda codes: nn.lookup(codes, table)

    size = math.prod(x.shape)
    rescale = in_groups(size, 16, lookup)
    return Step([x], lambda codes: rescale(codes.reshape(len(codes), size)).reshape(codes.shape))


def _quantize(node: Node, kernels: Kernels) -> Step:
    x, output = node.input(), node.output
    require_types([x], "float32", *BYTES)
    require_types([output], *BYTES)
    if x.dtype != np.float32:
        return _rescale(x, output, kernels)
    if kernels == "optimized":
        raise _declined()
    options: dict[str, Any] = {"dtype": output.dtype.name, "zero_point": output.zero_point}
    if kernels == "reference":
        return Step([x], partial(quantize, scale=output.scale, rounding="half_away", **options))
    low, high = _dtypes.limits(output.dtype.name)
    options.update(factor=float(np.float32(1) / output.scale), low=low, high=high)
    return Step([x], lambda floats: run_op("quantize_by_factor", {"x": floats, **options}))


def _dequantize(node: Node, kernels: Kernels) -> Step:
    x = node.input()
    require_types([x], *BYTES, "int16")
    # The optimized kernel scales the code and the zero point apart, and so rounds three times.
    if kernels == "optimized" and x.zero_point and math.frexp(x.scale)[0] != 0.5:
        raise _declined()
    return Step([x], partial(dequantize, scale=x.scale, zero_point=x.zero_point))


OPERATORS: dict[str, Prepare] = {
    **dict.fromkeys(_ACTIVATIONS, _activation),
    "ADD": partial(_binary, nn.add),
    "AVERAGE_POOL_2D": partial(_pool, nn.average_pool2d),
    "DEQUANTIZE": _dequantize,
    "LOGISTIC": partial(_unary, nn.logistic),
    "MAX_POOL_2D": partial(_pool, nn.max_pool2d),
    "MEAN": _mean,
    "MUL": partial(_binary, nn.mul),
    "QUANTIZE": _quantize,
    "SOFTMAX": _softmax,
    "SUB": partial(_binary, nn.sub),
    "TANH": partial(_unary, nn.tanh),
}
