"""The operators that compute between the products: most are one call of `clquant.nn`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from clquant import nn
from clquant._models._graph import BYTES, Node, require_types
from clquant._models._steps import Step, aligned, as_images, axis_from_end
from clquant._ops.epilogue import Activation
from clquant._ops.general import convert
from clquant._runtime._array import Array
from clquant._runtime._call import run_op
from clquant.nn import _codes
from clquant.nn._binary import are_paired, fractional_product, shifted_sum
from clquant.nn._int16_tables import power_of_two, squashing_table
from clquant.nn._softmax import softmax_arguments
from clquant.tflite._steps import (
    CODES,
    Kernels,
    Prepare,
    coding,
    declined,
    fused_clamp,
    in_groups,
    nn_match,
    nn_parameters,
    window_options,
)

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


def _unary(
    function: Callable[..., Any], node: Node, kernels: Kernels, joins: bool = True, **options: Any
) -> Step:
    x, output = node.input(), node.output
    require_types([x, output], *CODES)
    # The delegate takes no int16, so for that `clquant.nn` follows the optimized kernels.
    is_wide = x.dtype == np.int16 and kernels == "optimized"
    options.update(
        nn_parameters(x=x, out=output), match="xnnpack" if is_wide else nn_match(kernels)
    )
    return Step([x], as_images(partial(function, **options), joins and bool(x.shape)))


def _by_shifts(node: Node, kernels: Kernels) -> Callable[..., Any] | None:
    """An ADD or a SUB of int16 codes may ask for this, where all scales are powers of two."""
    a, b, output = node.input(0), node.input(1), node.output
    if a.dtype != np.int16 or not node.options["PotScaleInt16"]:
        return None
    left, right, result = (power_of_two(each.scale) for each in (a, b, output))
    if left is None or right is None or result is None:
        return None
    if max(left, right) != result or any(each.zero_point for each in (a, b, output)):
        raise ValueError("it adds by shifts, so its output must have its inputs' greater scale")
    if node.name == "ADD" and not are_paired(a.shape, b.shape):
        raise ValueError("it adds by shifts and broadcasts, for which LiteRT defines no result")
    shifts, clamp = (result - left, result - right), fused_clamp(node, kernels)
    return partial(shifted_sum, shifts=shifts, subtracts=node.name == "SUB", clamp=clamp)


def _to_bytes(node: Node, kernels: Kernels) -> Callable[..., Any]:
    """A MUL of int16 codes may give 8-bit ones. It ignores all scales."""
    a, b, output = node.input(0), node.input(1), node.output
    require_types([a, b], "int16")
    if not are_paired(a.shape, b.shape):
        raise ValueError("it narrows its codes and broadcasts, for which LiteRT defines no result")
    clamp = fused_clamp(node, kernels)
    return lambda a, b: convert(fractional_product(a, b, clamp, output.zero_point), output.dtype)


def _combining(function: Callable[..., Any], node: Node, kernels: Kernels) -> Callable[..., Any]:
    a, b, output = node.input(0), node.input(1), node.output
    if node.name == "MUL" and a.dtype == np.int16 and output.dtype.name in BYTES:
        return _to_bytes(node, kernels)
    require_types([a, b, output], *CODES)
    options = nn_parameters(a=a, b=b, out=output)
    options.update(clamp=fused_clamp(node, kernels), match=nn_match(kernels))
    return _by_shifts(node, kernels) or partial(function, **options)


def _sum_in_sixteens(node: Node) -> Step:
    a, b, output = node.input(0), node.input(1), node.output
    require_types([a, b, output], "int16")
    add = partial(
        nn.add, **nn_parameters(a=a, b=b, out=output), clamp=fused_clamp(node, "optimized")
    )
    size, shape = math.prod(a.shape), max(a.shape, b.shape, key=len)
    function = in_groups(
        size, 16, lambda _, grouped: partial(add, match="xnnpack" if grouped else "reference")
    )

    def run(*pair: Array) -> Array:
        return function(*(x.reshape(len(x), size) for x in pair)).reshape(len(pair[0]), *shape)

    return Step([a, b], run)


def _binary(function: Callable[..., Any], node: Node, kernels: Kernels) -> Step:
    a, b = node.input(0), node.input(1)
    is_optimized_sum = (node.name, a.dtype.name, kernels) == ("ADD", "int16", "optimized")
    if is_optimized_sum and are_paired(a.shape, b.shape) and not _by_shifts(node, kernels):
        return _sum_in_sixteens(node)
    rank = max(len(a.shape), len(b.shape))
    firsts = {each.shape[0] if len(each.shape) == rank > 0 else 1 for each in (a, b)}
    # Joining a longer first axis would copy a constant for each input.
    joins = firsts == {1} or (len(firsts) == 1 and a._known is None and b._known is None)
    combine = as_images(_combining(function, node, kernels), joins and rank > 0)

    return Step([a, b], lambda *pair: combine(*(aligned(x, rank + 1) for x in pair)))


def _activation(node: Node, kernels: Kernels) -> Step:
    step = _unary(nn.activate, node, kernels, activation=_ACTIVATIONS[node.name](node.options))
    if node.name == "HARD_SWISH" and node.output.scale > 512 * node.input().scale:
        raise ValueError("its output's scale is over 512 times its input's, and LiteRT overflows")
    return step


def _squashing(function: Callable[..., Any], node: Node, kernels: Kernels) -> Step:
    x, output, name = node.input(), node.output, node.name.lower()
    if x.dtype != np.int16:
        return _unary(function, node, kernels)
    require_types([output], "int16")
    codings, label = (coding(x), coding(output)), f"nn.{name}"
    _codes.check_wide(label, "reference", *codings, symmetric=True)
    # Real models have scales at which LiteRT overflows. `clquant.nn` would saturate there.
    table = squashing_table(name, *codings, kernels == "optimized", label, wraps=True)
    return Step([x], partial(nn.lookup, table=table))


def _mean(node: Node, kernels: Kernels) -> Step:
    rank = len(node.input().shape)
    axes = tuple(sorted({axis_from_end(axis, rank) for axis in node.integers(1)}))
    keepdims = bool(node.options["KeepDims"])
    is_pooling = keepdims and rank == 4 and node.integers(1) in ([1, 2], [2, 1])
    if kernels == "optimized" and is_pooling and node.input().dtype != np.int16:
        raise declined()
    return _unary(nn.mean, node, kernels, -rank not in axes, axis=axes, keepdims=keepdims)


def _pool(function: Callable[..., Any], node: Node, kernels: Kernels) -> Step:
    require_types([node.input(), node.output], *CODES)
    if kernels == "xnnpack" and coding(node.input()) != coding(node.output):
        raise ValueError("its input and output differ in scale or zero point")
    size = node.options["FilterHeight"], node.options["FilterWidth"]
    pool = partial(function, size=size, clamp=fused_clamp(node, kernels), **window_options(node))
    return Step([node.input()], as_images(pool))


def _softmax(node: Node, kernels: Kernels) -> Step:
    x, output = node.input(), node.output
    require_types([x], *CODES)
    require_types([output], x.dtype.name, "int16")
    beta, joins = node.options["Beta"], len(x.shape) > 1
    if x.dtype == np.int16 and float(x.scale) * beta * 65535 / 10 >= 2**15:
        raise ValueError("its input's scale times beta is over 5, and LiteRT overflows")
    if kernels == "reference" or x.dtype == np.int16:  # these take the usual scale for granted
        softmax = partial(nn.softmax, x_scale=float(x.scale), beta=beta, dtype=output.dtype)
        return Step([x], as_images(softmax, joins))
    arguments = softmax_arguments(x.scale, beta, coding(output), in_floats=True)
    return Step(
        [x], as_images(lambda codes: run_op("nn_softmax", {"x": codes, **arguments}), joins)
    )


OPERATORS: dict[str, Prepare] = {
    **dict.fromkeys(_ACTIVATIONS, _activation),
    "ADD": partial(_binary, nn.add),
    "AVERAGE_POOL_2D": partial(_pool, nn.average_pool2d),
    "LOGISTIC": partial(_squashing, nn.logistic),
    "MAX_POOL_2D": partial(_pool, nn.max_pool2d),
    "MEAN": _mean,
    "MUL": partial(_binary, nn.mul),
    "SOFTMAX": _softmax,
    "SUB": partial(_binary, nn.sub),
    "TANH": partial(_squashing, nn.tanh),
}
