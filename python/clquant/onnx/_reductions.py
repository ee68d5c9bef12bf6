"""Many values to one, and the normalizations of floats that are made of such."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clquant._models._graph import Node, require_types
from clquant._models._steps import Step, batch_axis
from clquant._ops.general import elementwise, reduce
from clquant._runtime._array import Array
from clquant.onnx._layout import Turned, aligned
from clquant.onnx._qlinear import along_softmax_axis
from clquant.onnx._steps import Prepare, listed, view
from clquant.onnx._windows import image_sizes

_FUNCTIONS = {
    "ArgMax": "argmax",
    "ArgMin": "argmin",
    "GlobalMaxPool": "maximum",
    "ReduceMax": "maximum",
    "ReduceMean": "mean",
    "ReduceMin": "minimum",
    "ReduceProd": "product",
    "ReduceSum": "sum",
}
_IN_NUMPY = {"maximum": np.max, "minimum": np.min, "product": np.prod, "sum": np.sum}


def _mean(x: Array, axes: Sequence[int]) -> Any:
    count = np.asarray(math.prod(x.shape[axis] for axis in axes), x.dtype)
    return elementwise("divide", reduce("sum", x, axes, keepdims=True), count)


def _reduced_axes(node: Node) -> list[int]:
    """On the device."""
    rank = len(node.input().shape)
    if node.name.startswith("Global"):
        return list(range(3, 3 + len(image_sizes(node))))
    if node.name.startswith("Arg"):
        return [batch_axis(node.options.get("axis", 0), rank)]
    every = () if node.options.get("noop_with_empty_axes") else range(rank)
    return sorted({batch_axis(axis, rank) for axis in listed(node, 1, "axes") or every})


def _reduction(node: Node, match: str) -> Step:
    x, function, axes = node.input(), _FUNCTIONS[node.name], _reduced_axes(node)
    if not axes:
        return view(x, lambda values: values)
    keeps, from_last = bool(node.options.get("keepdims", 1)), node.options.get("select_last_index")
    index = tuple(
        0 if axis in axes and not keeps else slice(None) for axis in range(len(x.shape) + 1)
    )

    def run(values: Array) -> Array:
        if from_last:
            values = values[(*[slice(None)] * axes[0], slice(None, None, -1))]
        turned = Turned([values], changes_first=1 in axes)
        [operand], places = turned.operands, list(map(turned.axis, axes))
        if function == "mean":
            result = _mean(operand, places)
        else:
            result = reduce(function, operand, places, keepdims=True, dtype=node.output.dtype)
        if from_last:
            result = elementwise("subtract", np.int64(x.shape[axes[0] - 1] - 1), result)
        return turned.back(result)[index]

    is_exact = x.dtype.kind in "iu" or function not in ("mean", "product", "sum")
    in_numpy: Any = _IN_NUMPY.get(function)
    fold = in_numpy and functools.partial(in_numpy, axis=tuple(axes), keepdims=keeps)
    return Step([x], run, fold=fold, exact=is_exact)


def _softmax(node: Node, match: str) -> Step:
    require_types([node.input()], "float32")

    def of_rows(x: Array) -> Any:
        shifted = elementwise("subtract", x, reduce("maximum", x, [1], keepdims=True))
        powers = elementwise("exp", shifted)
        total = reduce("sum", powers, [1], keepdims=True)
        if node.name == "LogSoftmax":
            return elementwise("subtract", shifted, elementwise("log", total))
        return elementwise("divide", powers, total)

    return Step([node.input()], along_softmax_axis(node, of_rows), exact=False)


def _normalization(node: Node, match: str) -> Step:
    reads, rank = [each for each in node.operands if each], len(node.input().shape)
    require_types(reads, "float32")
    if len(node.outputs) > 1 or node.options.get("training_mode"):
        raise ValueError("it is in training, or gives its statistics too")
    is_layer = node.name == "LayerNormalization"
    axes = range(batch_axis(node.options.get("axis", -1), rank) if is_layer else 3, rank + 1)
    epsilon = np.float32(node.options.get("epsilon", 1e-5))

    def run(x: Array, *parameters: Array) -> Any:
        spread = () if is_layer else [None] * (rank - 2)
        scale, *rest = (aligned(each[(..., *spread)], x.ndim) for each in parameters)
        centred = elementwise("subtract", x, rest[1] if rest[1:] else _mean(x, axes))
        variance = rest[2] if rest[1:] else _mean(elementwise("multiply", centred, centred), axes)
        deviation = elementwise("sqrt", elementwise("add", variance, epsilon))
        scaled = elementwise("multiply", elementwise("divide", centred, deviation), scale)
        return elementwise("add", scaled, rest[0]) if rest else scaled

    return Step(reads, run, exact=False)


OPERATORS: dict[str, Prepare] = {
    **dict.fromkeys(_FUNCTIONS, _reduction),
    **{f"{each}Normalization": _normalization for each in ("Batch", "Instance", "Layer")},
    **dict.fromkeys(("LogSoftmax", "Softmax"), _softmax),
}
