"""The normalizations of floats, and their softmax."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clquant._models._graph import Node, require_types
from clquant._models._steps import Step, aligned, batch_axis
from clquant._ops import general
from clquant._ops.general import elementwise, reduce
from clquant._runtime._array import Array
from clquant.onnx._layout import along_the_last, as_they_lie
from clquant.onnx._qlinear import along_softmax_axis
from clquant.onnx._reductions import mean, norm
from clquant.onnx._steps import Prepare
from clquant.onnx._windows import Window, taps

_F = np.float32
_add, _subtract, _multiply, _divide = (
    functools.partial(elementwise, name) for name in ("add", "subtract", "multiply", "divide")
)


def _softmax(node: Node, match: str) -> Step:
    require_types([node.input()], "float32")

    def of_rows(x: Array) -> Any:
        shifted = _subtract(x, reduce("maximum", x, [1], keepdims=True))
        powers = elementwise("exp", shifted)
        total = reduce("sum", powers, [1], keepdims=True)
        if node.name == "LogSoftmax":
            return _subtract(shifted, elementwise("log", total))
        return _divide(powers, total)

    return Step([node.input()], along_softmax_axis(node, of_rows), exact=False)


def _step(node: Node, run: Callable[..., Array], *, exact: bool = False) -> Step:
    reads = [each for each in node.operands if each]
    require_types(reads, "float32")
    if len(node.outputs) > 1 or node.options.get("training_mode"):
        raise ValueError("it is in training, or gives its statistics too")
    return Step(reads, run, exact=exact)


def _deviation(node: Node, variance: Array) -> Any:
    return elementwise("sqrt", _add(variance, _F(node.options.get("epsilon", 1e-5))))


def _by_channel(x: Array, parameters: Sequence[Array]) -> list[Array]:
    return [aligned(each[(..., *[None] * (x.ndim - 3))], x.ndim) for each in parameters]


def _affine(x: Array, scale: Array, bias: Array | None = None) -> Any:
    scaled = as_they_lie(_multiply)(x, scale)
    return scaled if bias is None else as_they_lie(_add)(scaled, bias)


def _standardized(node: Node, x: Array, first_axis: int) -> Any:
    axes = range(first_axis, x.ndim)
    centred = x if node.name == "RMSNormalization" else _subtract(x, mean(x, axes))
    return _divide(centred, _deviation(node, mean(_multiply(centred, centred), axes)))


def _batch(node: Node, match: str) -> Step:
    def run(x: Array, scale: Array, bias: Array, centre: Array, variance: Array) -> Any:
        factor = _multiply(_divide(_F(1), _deviation(node, variance)), scale)
        return _affine(x, *_by_channel(x, [factor, _subtract(bias, _multiply(centre, factor))]))

    return _step(node, run, exact=True)


def _layer(node: Node, match: str) -> Step:
    axis = batch_axis(node.options.get("axis", -1), len(node.input().shape))
    return _step(node, lambda x, *parameters: _affine(_standardized(node, x, axis), *parameters))


def _in_groups(node: Node, match: str) -> Step:
    images, channels, *image = node.input().shape
    groups = node.options.get("num_groups", channels)
    if node.input(1).shape != (channels,) or groups < 1 or channels % groups:
        raise ValueError(
            f"it has {node.input(1).shape} scales, for {channels} channels in {groups} groups"
        )

    def run(x: Array, *parameters: Array) -> Any:
        grouped = x.reshape(len(x), images, groups, channels // groups, math.prod(image))
        return _affine(
            _standardized(node, grouped, 3).reshape(x.shape), *_by_channel(x, parameters)
        )

    return _step(node, run)


def _to_unit_length(node: Node, match: str) -> Step:
    axis = batch_axis(node.options.get("axis", -1), len(node.input().shape))
    if (power := node.options.get("p", 2)) not in (1, 2):
        raise ValueError(f"its p is {power}, where it takes 1 or 2")

    def run(x: Array) -> Any:
        length = norm(f"ReduceL{power}", x, [axis])
        return general.where(elementwise("equal", length, _F(0)), _F(0), _divide(x, length))

    return _step(node, run)


def _local_response(node: Node, match: str) -> Step:
    size = node.options["size"]
    alpha, beta, bias = (
        _F(node.options.get(*each)) for each in (("alpha", 1e-4), ("beta", 0.75), ("bias", 1))
    )
    if not 0 < size < 2**16:
        raise ValueError(f"its size is {size}")

    def of_pixels(x: Array) -> Any:
        window = Window(size, before=(size - 1) // 2, after=size // 2)
        squares = reduce("sum", taps(_multiply(x, x), [window], x.ndim - 1, 0), [-1])
        return _multiply(
            x, elementwise("power", _add(_multiply(squares, alpha / _F(size)), bias), -beta)
        )

    return _step(node, along_the_last(of_pixels, 2))


OPERATORS: dict[str, Prepare] = {
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization"), _in_groups),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _layer),
    **dict.fromkeys(("LogSoftmax", "Softmax"), _softmax),
    "BatchNormalization": _batch,
    "LRN": _local_response,
    "LpNormalization": _to_unit_length,
}
