"""A Conv of floats, summed in the order of ONNX Runtime's kernels for x86 with FMA.

That is a product of the filters with the im2col matrix, whose terms run over the channels and
within each over the taps.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant import nn
from clquant._models._graph import Node, require_types
from clquant._models._steps import Step
from clquant._ops.general import permuted
from clquant._runtime._array import Array
from clquant._runtime._call import run_op
from clquant.onnx._steps import Prepare, known
from clquant.onnx._windows import image_sizes, windows

_ENDS_RUN, _ENDS_PART = 1, 2  # as csrc/ops/general/ordered_sums.c has them
_MOST_PIXELS = 1 << 26


class _Order(NamedTuple):
    terms: NDArray[Any]
    ends: NDArray[Any]
    fuses: bool = False
    is_exact: bool = True


def _in_runs(depth: int, length: int, *, fuses: bool) -> _Order:
    terms = np.arange(depth)
    ends = np.where((terms + 1) % length, 0, _ENDS_RUN)
    ends[-1] = _ENDS_PART
    return _Order(terms, ends, fuses)


def _order(filters: int, pixels: int, depth: int) -> _Order:
    """For one group of one image."""
    if filters == 1:  # in fours, and the rest as a two and a one
        order = _in_runs(depth, 4, fuses=False)
        if depth % 4 == 3:
            order.ends[-2] = _ENDS_RUN
        return order
    if pixels == 1:  # in eight lanes, whose halves meet last. Filters beyond the last four differ
        terms = np.argsort(np.arange(depth) % 8, kind="stable")
        ends = (np.diff(terms % 8, append=8) > 0).astype(int) + (
            np.diff(terms % 8 // 4, append=2) > 0
        )
        return _Order(terms, ends, is_exact=filters % 4 == 0)
    width, length = 128, 128  # of a panel, which is deeper for few pixels
    while width > 16 and width // 2 >= pixels:
        width, length = width // 2, length * 2
    return _in_runs(depth, length, fuses=True)


def _offsets(counts: Iterable[int], steps: Iterable[int]) -> NDArray[Any]:
    """Of each point of a grid, in C order."""
    lines = [np.arange(count) * step for count, step in zip(counts, steps, strict=True)]
    return np.ravel(functools.reduce(np.add.outer, lines))


def _check(shape: Sequence[int], weights: NDArray[Any], groups: int) -> None:
    fits = weights.ndim == len(shape) and weights.size and groups > 0
    if not fits or weights.shape[1] * groups != shape[1] or len(weights) % groups:
        raise ValueError(
            f"its weights have shape {weights.shape} in {groups} groups, and its input {shape}"
        )


def _convolution(node: Node, match: str) -> Step:
    require_types([each for each in node.operands if each], "float32")
    x, weights, bias = node.input(), node.constant(1, "float32"), known(node, 2)
    groups = node.options.get("group", 1)
    image = image_sizes(node)
    _check(x.shape, weights, groups)
    found = windows(node, weights.shape[2:])
    (images, channels), (filters, depth) = x.shape[:2], weights.shape[:2]
    padded = [each.before + size + each.after for each, size in zip(found, image, strict=True)]
    sizes = [
        (size - each.span) // each.stride + 1 for each, size in zip(found, padded, strict=True)
    ]
    if math.prod(padded) > _MOST_PIXELS:
        raise ValueError(f"its padded images are {padded}, and may have {_MOST_PIXELS} pixels")
    steps = [channels * math.prod(padded[axis + 1 :]) for axis in range(len(padded))]
    dilated = (each.dilation * step for each, step in zip(found, steps, strict=True))
    strided = (each.stride * step for each, step in zip(found, steps, strict=True))
    order = _order(filters // groups, math.prod(sizes), weights[0].size)
    taps = _offsets(weights.shape[1:], (1, *dilated))[order.terms]
    shifts = np.arange(filters, dtype=np.int32) // (filters // groups) * depth
    arguments = {
        "w": weights.reshape(filters, -1).T[order.terms],
        "bias": np.zeros(filters, np.float32) if bias is None else bias,
        "starts": _offsets(sizes, strided).astype(np.int32),
        "terms": np.stack([taps, order.ends], axis=1).astype(np.int32),
        "shifts": shifts if groups > 1 else None,
        "fuses": int(order.fuses),
    }
    widths = [(0, 0), (0, 0), *((each.before, each.after) for each in found), (0, 0)]

    def run(values: Array) -> Any:
        last = permuted(values, (0, 1, *range(3, values.ndim), 2))
        last = nn.pad(last, widths) if np.any(widths) else last
        rows = last.reshape(len(values) * images, channels * math.prod(padded))
        sums = run_op("ordered_sums", {"x": rows, **arguments})
        result = sums.reshape(len(values), images, *sizes, filters)
        return permuted(result, (0, 1, result.ndim - 1, *range(2, result.ndim - 1)))

    return Step([x], run, exact=order.is_exact and bool(node.options.get("is_plain")))


OPERATORS: dict[str, Prepare] = {"Conv": _convolution}
