"""The operators whose results follow from shapes and constants alone."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._models._graph import Node
from clquant._models._steps import Step
from clquant.onnx._steps import Prepare

_LONGEST_RANGE = 1 << 26


def _giving(value: NDArray[Any]) -> Step:
    return Step([], list, known=[value])


def _shape(node: Node, match: str) -> Step:
    cut = slice(node.options.get("start"), node.options.get("end"))
    return _giving(np.array(node.input().shape[cut], np.int64))


def _size(node: Node, match: str) -> Step:
    return _giving(np.array(math.prod(node.input().shape), np.int64))


def _constant_of_shape(node: Node, match: str) -> Step:
    value = np.asarray(node.options.get("value", 0), node.output.dtype).reshape(())
    return _giving(np.broadcast_to(value, node.integers(0)))


def _range(node: Node, match: str) -> Step:
    dtype = node.output.dtype
    start, limit, delta = (node.constant(at, dtype.name).item() for at in range(3))
    count = max(math.ceil((limit - start) / delta), 0)
    if count > _LONGEST_RANGE:
        raise ValueError(f"it gives {count} values, and can give {_LONGEST_RANGE} at most")
    steps = np.full(count, delta, dtype)
    steps[:1] = start
    return _giving(np.cumsum(steps, dtype=dtype))  # ONNX Runtime adds as it goes


OPERATORS: dict[str, Prepare] = {
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Shape": _shape,
    "Size": _size,
}
