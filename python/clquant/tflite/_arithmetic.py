"""The operators that compute between the products: most are one call of `clquant.nn`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from clquant import nn
from clquant._base import _dtypes
from clquant._ops.epilogue import Activation
from clquant._ops.quantize import dequantize, quantize
from clquant._runtime._array import Array
from clquant._runtime._call import run_op
from clquant.tflite._graph import BYTES, Node, Tensor, require_types
from clquant.tflite._steps import Prepare, Step, as_images, batch_axis, fused_clamp, window_options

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


def _unary(function: Callable[..., Any], node: Node, match: str, **options: Any) -> Step:
    x, output = node.input(), node.output
    require_types([x, output], *BYTES)
    return Step([x], partial(function, match=match, **_parameters(x=x, out=output), **options))


def _binary(function: Callable[..., Any], node: Node, match: str) -> Step:
    a, b, output = node.input(0), node.input(1), node.output
    require_types([a, b, output], *BYTES)
    options = {**_parameters(a=a, b=b, out=output), "clamp": fused_clamp(node, match)}
    rank = max(len(a.shape), len(b.shape))

    def aligned(x: Array) -> Array:
        return x[(slice(None), *[None] * (rank + 1 - x.ndim))]

    return Step([a, b], lambda *pair: function(*map(aligned, pair), match=match, **options))


def _activation(node: Node, match: str) -> Step:
    return _unary(nn.activate, node, match, activation=_ACTIVATIONS[node.name](node.options))


def _mean(node: Node, match: str) -> Step:
    axes = {batch_axis(axis, len(node.input().shape)) for axis in node.integers(1)}
    keepdims = bool(node.options["KeepDims"])
    return _unary(nn.mean, node, match, axis=tuple(sorted(axes)), keepdims=keepdims)


def _pool(function: Callable[..., Any], node: Node, match: str) -> Step:
    require_types([node.input(), node.output], *BYTES)
    size = node.options["FilterHeight"], node.options["FilterWidth"]
    window = window_options(node)
    is_delegated = function is nn.max_pool2d and np.less_equal(window["stride"], size).all()
    clamp = fused_clamp(node, match if is_delegated else "reference")
    pool = partial(function, size=size, clamp=clamp, **window)
    return Step([node.input()], as_images(pool))


def _softmax(node: Node, match: str) -> Step:
    x, output = node.input(), node.output
    require_types([x], *BYTES)
    require_types([output], x.dtype.name, "int16")
    options = {"x_scale": x.scale, "beta": node.options["Beta"], "dtype": output.dtype}
    return Step([x], partial(nn.softmax, match=match, **options))


def _rescale(x: Tensor, output: Tensor, match: str) -> Step:
    options = {**_parameters(x=x, out=output), "dtype": output.dtype}
    rescale: Callable[..., Array] = partial(nn.rescale, **options)
    is_delegated = x.dtype == output.dtype and 2**-8 <= x.scale / output.scale <= 128
    if match == "reference" or is_delegated or x.scale == output.scale:
        return Step([x], partial(rescale, match=match))
    size = math.prod(x.shape)
    grouped = size - size % 16

    def like_the_optimized_kernel(codes: Array) -> Array:
        """It takes 16 values at a time, and leaves the last few to the reference's rounding."""
        flat = codes.reshape(len(codes), size)
        parts = rescale(flat[:, :grouped], match=match), rescale(flat[:, grouped:])
        joined: Array = nn.concatenate(parts, 1)
        return joined.reshape(codes.shape)

    return Step([x], like_the_optimized_kernel)


def _quantize(node: Node, match: str) -> Step:
    x, output = node.input(), node.output
    require_types([x], "float32", *BYTES)
    require_types([output], *BYTES)
    if x.dtype != np.float32:
        return _rescale(x, output, match)
    options: dict[str, Any] = {"dtype": output.dtype.name, "zero_point": output.zero_point}
    if match == "reference":
        return Step([x], partial(quantize, scale=output.scale, rounding="half_away", **options))
    low, high = _dtypes.limits(output.dtype.name)
    options.update(factor=float(np.float32(1) / output.scale), low=low, high=high)
    return Step([x], lambda floats: run_op("quantize_by_factor", {"x": floats, **options}))


def _dequantize(node: Node, match: str) -> Step:
    x = node.input()
    require_types([x], *BYTES, "int16")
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
