"""The operators on codes between the products: most are one call of `clquant.nn`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from clquant import nn
from clquant._models._graph import Node, require_types
from clquant._models._steps import Step, aligned, batch_axis
from clquant._ops import general
from clquant._ops.epilogue import Activation
from clquant._ops.quantize import dequantize, quantize
from clquant._runtime._array import Array
from clquant.nn._binary import ordered_add
from clquant.nn._codes import Coding
from clquant.nn._onnxruntime import swaps_addends
from clquant.onnx import _signatures
from clquant.onnx._layout import (
    Turned,
    as_they_lie,
    channels_last,
    with_channels_first,
    with_channels_last,
)
from clquant.onnx._pools import averaging
from clquant.onnx._steps import EXACT, Prepare, as_unsigned, coding, flipped, is_made_unsigned
from clquant.onnx._windows import (
    Window,
    image_sizes,
    in_a_plane,
    is_channels_last,
    placement,
    windows,
)

# From a node, and the codings of its operands and then of its result, to the function of the codes.
Arithmetic = Callable[[Node, Sequence[Coding]], Callable[..., Array]]


def _keywords(codings: Sequence[Coding], *roles: str) -> dict[str, Any]:
    """Such as x_scale and x_zero_point."""
    named = dict(zip((*roles, "out"), codings, strict=True))
    fields = ("scale", "zero_point")
    return {f"{role}_{x}": getattr(named[role], x) for role in named for x in fields} | {
        "match": EXACT
    }


def _may_overflow(node: Node, codings: Sequence[Coding]) -> bool:
    """These convert to int32 before they clamp, and so turn a huge result into the least code."""
    *spans, out = (256 * float(each.scale) for each in codings)
    largest = math.prod(spans) if node.name == "QLinearMul" else sum(spans)
    converts = node.name in ("QLinearAdd", "QLinearAveragePool", "QLinearMul")
    return converts and largest >= 2**23 * out


def _step(
    arithmetic: Arithmetic, node: Node, match: str, *, rounds_with_zero_point: bool = False
) -> Step:
    """Where the zero points are among the floats that are rounded, int8 and uint8 differ."""
    places = _signatures.coded(node.name, len(node.operands))
    operands = [node.input(each.codes) for each in places[:-1]]
    require_types([*operands, node.output], "int8", "uint8")
    tensors = zip((*operands, node.output), places, strict=True)
    codings = [coding(node, tensor, each.scale) for tensor, each in tensors]
    if node.name == "QLinearWhere":
        operands.insert(0, node.input())
    exact = not _may_overflow(node, codings)
    if not rounds_with_zero_point or not is_made_unsigned(node, 0):
        return Step(operands, arithmetic(node, codings), exact=exact)
    function, flip = arithmetic(node, list(map(as_unsigned, codings))), as_they_lie(flipped)
    return Step(operands, lambda *codes: flip(function(*map(flip, codes))), exact=exact)


def _add(node: Node, codings: Sequence[Coding]) -> Callable[..., Array]:
    def run(a: Array, b: Array) -> Array:
        turned = Turned([a, b])
        order = -1 if swaps_addends(*turned.shapes) else 1
        keywords = _keywords([*codings[:2][::order], codings[2]], "a", "b")
        return turned.back(ordered_add(*turned.operands[::order], **keywords))

    return run


def _mul(node: Node, codings: Sequence[Coding]) -> Callable[..., Array]:
    return as_they_lie(partial(nn.mul, **_keywords(codings, "a", "b")))


def _sigmoid(node: Node, codings: Sequence[Coding]) -> Callable[..., Array]:
    return as_they_lie(partial(nn.logistic, **_keywords(codings, "x")))


def _leaky_relu(node: Node, codings: Sequence[Coding]) -> Callable[..., Array]:
    activation = Activation("leaky_relu", node.options.get("alpha", 0.01))
    return as_they_lie(partial(nn.activate, activation=activation, **_keywords(codings, "x")))


def along_softmax_axis(node: Node, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Gives a function of rows. Before opset 13, a row has all the axes from the named one on."""
    shape, is_old = node.input().shape, node.options["opset"] < 13
    axis = batch_axis(node.options.get("axis", 1 if is_old else -1), len(shape))
    order = [*range(len(shape) + 1)]
    order += [] if is_old else [order.pop(axis)]
    length = math.prod(shape[axis - 1 :]) if is_old else shape[axis - 1]

    def run(x: Array) -> Any:
        turned = general.permuted(x, order)
        rows = turned.reshape(math.prod(x.shape) // max(length, 1), length)
        return general.permuted(function(rows).reshape(turned.shape), np.argsort(order).tolist())

    return run


def _softmax(node: Node, codings: Sequence[Coding]) -> Callable[..., Array]:
    keywords = _keywords(codings, "x")
    del keywords["x_zero_point"]
    return along_softmax_axis(node, partial(nn.softmax, **keywords))


def _global_average(node: Node, codings: Sequence[Coding]) -> Callable[..., Array]:
    first = 2 if is_channels_last(node) else 3
    axes = range(first, first + len(image_sizes(node)))

    def run(x: Array) -> Array:
        turned = Turned([x])
        places = tuple(map(turned.axis, axes))
        return turned.back(
            nn.mean(turned.operands[0], places, keepdims=True, **_keywords(codings, "x"))
        )

    return run


def _average_of_volumes(node: Node, codings: Sequence[Coding]) -> Callable[..., Array]:
    """By the float steps of `nn.average_pool2d`."""
    if windows(node) == [
        Window(*each)
        for each in zip(image_sizes(node), node.options.get("strides") or [1] * 3, strict=True)
    ]:
        return _global_average(node, codings)
    (x, out), average, is_last = codings, averaging(node), is_channels_last(node)

    def run(codes: Array) -> Any:
        means = average(
            dequantize(with_channels_first(codes) if is_last else codes, x.scale, x.zero_point)
        )
        steps = general.elementwise("divide", means, out.scale)
        result = quantize(
            general.elementwise("add", steps, np.float32(out.zero_point)), 1.0, dtype=out.dtype
        )
        return with_channels_last(result) if is_last else result

    return run


def _average(node: Node, codings: Sequence[Coding]) -> Callable[..., Array]:
    found = windows(node)
    if any(each.dilation != 1 for each in found):
        raise ValueError("it has dilations, which ONNX Runtime's quantized form does not take")
    if len(found) == 3:
        return _average_of_volumes(node, codings)
    plane = in_a_plane(found)
    pool = partial(
        nn.average_pool2d,
        size=tuple(each.size for each in plane),
        count_padding=bool(node.options.get("count_include_pad")),
        **placement(plane),
        **_keywords(codings, "x"),
    )
    return channels_last(pool, is_channels_last(node))


def _concat(node: Node, codings: Sequence[Coding]) -> Callable[..., Array]:
    *parts, out = codings
    ranks = {len(each.shape) for each in node.operands[2::3] if each}
    if len(ranks) != 1:
        raise ValueError("its inputs differ in their number of axes")
    axis = batch_axis(node.options["axis"], *ranks)

    def run(*operands: Array) -> Array:
        turned = Turned(operands, changes_first=axis == 1)
        joined = nn.concatenate(
            turned.operands,
            turned.axis(axis),
            x_scales=[float(each.scale) for each in parts],
            x_zero_points=[each.zero_point for each in parts],
            **_keywords([out]),
        )
        return turned.back(joined)

    return run


def _where(node: Node, codings: Sequence[Coding]) -> Callable[..., Array]:
    require_types([node.input()], "bool")
    *sources, out = codings

    def choose(condition: Array, *pair: Array) -> Any:
        both = zip(pair, sources, strict=True)
        return general.where(
            condition, *(nn.rescale(x, **_keywords([each, out], "x")) for x, each in both)
        )

    return as_they_lie(choose)


def _table(node: Node, match: str) -> Step:
    lookup = as_they_lie(partial(nn.lookup, table=node.constant(3, node.output.dtype.name)))
    ndim = node.options["rank"] + 1
    return Step([node.input()], lambda x: lookup(aligned(x, ndim)), exact=node.options["exact"])


OPERATORS: dict[str, Prepare] = {
    "QLinearAdd": partial(_step, _add, rounds_with_zero_point=True),
    "QLinearAveragePool": partial(_step, _average, rounds_with_zero_point=True),
    "QLinearConcat": partial(_step, _concat),
    "QLinearGlobalAveragePool": partial(_step, _global_average),
    "QLinearLeakyRelu": partial(_step, _leaky_relu),
    "QLinearMul": partial(_step, _mul, rounds_with_zero_point=True),
    "QLinearSigmoid": partial(_step, _sigmoid),
    "QLinearSoftmax": partial(_step, _softmax, rounds_with_zero_point=True),
    "QLinearWhere": partial(_step, _where),
    "Table": _table,
}
