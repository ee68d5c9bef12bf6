"""Many values to one."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clquant import nn
from clquant._models._graph import Node, require_types
from clquant._models._steps import Step, along, batch_axis
from clquant._models._views import view
from clquant._ops.general import elementwise, reduce
from clquant._runtime._array import Array
from clquant.onnx._float_sums import OrderedSum
from clquant.onnx._layout import Turned, along_the_last, as_they_lie
from clquant.onnx._steps import Prepare, listed
from clquant.onnx._transposes import AS_WRITTEN, CHANNELS_LAST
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


def mean(x: Array, axes: Sequence[int]) -> Any:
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


def norm(name: str, x: Array, axes: Sequence[int], *, keepdims: bool = True) -> Any:
    """`name` is that of the reduction."""
    terms = elementwise("abs", x) if name == "ReduceL1" else elementwise("multiply", x, x)
    total = reduce("sum", terms, axes, keepdims=keepdims)
    return elementwise("sqrt", total) if name == "ReduceL2" else total


def _norm(node: Node, match: str) -> Step:
    require_types([node.input()], "float32")
    axes, keeps = _reduced_axes(node), bool(node.options.get("keepdims", 1))
    return Step([node.input()], lambda x: norm(node.name, x, axes, keepdims=keeps), exact=False)


def ordered_sum(node: Node) -> OrderedSum | None:
    """For a node that adds floats in a known order, which is worth following if they are exact."""
    x, layout = node.input(), node.options.get("layout")
    if layout not in (AS_WRITTEN, CHANNELS_LAST) or not x.exact or x._known is not None:
        return None
    if x.dtype != np.float32 or not math.prod(x.shape) or not (axes := _reduced_axes(node)):
        return None
    order = [*range(1, len(x.shape) + 1)]
    if layout == CHANNELS_LAST:
        order.append(order.pop(1))
    return OrderedSum(x.shape, axes, order, node.is_one_of_several)


def _reduction(node: Node, match: str) -> Step:
    x, function, axes = node.input(), _FUNCTIONS[node.name], _reduced_axes(node)
    if not axes:
        return view(x, lambda values: values)
    keeps, from_last = bool(node.options.get("keepdims", 1)), node.options.get("select_last_index")
    index = tuple(
        0 if axis in axes and not keeps else slice(None) for axis in range(len(x.shape) + 1)
    )

    if total := ordered_sum(node):
        count = np.float32(math.prod(x.shape[axis - 1] for axis in axes))
        finish = as_they_lie(lambda sums: elementwise("divide", sums, count))
        return Step([x], lambda y: (finish(total(y)) if function == "mean" else total(y))[index])

    def run(values: Array) -> Array:
        if from_last:
            values = values[along(axes[0], slice(None, None, -1))]
        turned = Turned([values], changes_first=1 in axes)
        [operand], places = turned.operands, list(map(turned.axis, axes))
        if function == "mean":
            result = mean(operand, places)
        else:
            result = reduce(function, operand, places, keepdims=True, dtype=node.output.dtype)
        if from_last:
            result = elementwise("subtract", np.int64(x.shape[axes[0] - 1] - 1), result)
        return turned.back(result)[index]

    is_exact = x.dtype.kind in "iu" or function not in ("mean", "product", "sum")
    in_numpy: Any = _IN_NUMPY.get(function)
    fold = in_numpy and functools.partial(in_numpy, axis=tuple(axes), keepdims=keeps)
    return Step([x], run, fold=fold, exact=is_exact)


def _cumulative_sum(node: Node, match: str) -> Step:
    """Each pass doubles the number of terms that every sum has."""
    x, [named] = node.input(), node.integers(1)
    axis, step = batch_axis(named, len(x.shape)), -1 if node.options.get("reverse") else 1
    length = x.shape[axis - 1]

    def delayed(rows: Array, by: int) -> Any:
        return nn.pad(rows[..., : length - by], [(0, 0)] * len(x.shape) + [(by, 0)])

    def of_rows(rows: Array) -> Any:
        sums = rows[..., ::step]
        sums = delayed(sums, 1) if node.options.get("exclusive") and length else sums
        for power in range(max(length - 1, 0).bit_length()):
            sums = elementwise("add", sums, delayed(sums, 1 << power))
        return sums[..., ::step]

    return Step([x], along_the_last(of_rows, axis), exact=x.dtype.kind in "iu")


OPERATORS: dict[str, Prepare] = {
    **dict.fromkeys(_FUNCTIONS, _reduction),
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSumSquare"), _norm),
    "CumSum": _cumulative_sum,
}
