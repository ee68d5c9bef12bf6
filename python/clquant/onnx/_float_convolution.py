"""A Conv of floats, summed in the order of ONNX Runtime's kernels for x86 with FMA.

That is a product of the filters with the im2col matrix, whose terms run over the channels and
within each over the taps.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant import nn
from clquant._models._graph import Node, require_types
from clquant._models._steps import Step
from clquant._runtime._array import Array
from clquant._runtime._call import run_op
from clquant.onnx._layout import with_channels_first, with_channels_last
from clquant.onnx._steps import Prepare
from clquant.onnx._windows import image_sizes, windows

ENDS_RUN, _ENDS_PART = 1, 2  # as csrc/ops/general/ordered_sums.c has them
_MOST_PIXELS = 1 << 26


class _Order(NamedTuple):
    terms: NDArray[Any]
    ends: NDArray[Any]
    fuses: bool = False
    is_exact: bool = True
    run_length: int = 0  # if it fuses


def in_runs(depth: int, length: int, *, fuses: bool) -> _Order:
    terms = np.arange(depth)
    ends = np.where((terms + 1) % length, 0, ENDS_RUN)
    ends[-1] = _ENDS_PART
    return _Order(terms, ends, fuses, run_length=length)


def order_of_sums(filters: int, pixels: int, depth: int) -> _Order:
    """For one group of one image."""
    if filters == 1:  # in fours, and the rest as a two and a one
        order = in_runs(depth, 4, fuses=False)
        if depth % 4 == 3:
            order.ends[-2] = ENDS_RUN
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
    return in_runs(depth, length, fuses=True)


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


class FloatConvolution:
    """A node's geometry and its order of sums. Its images have their channels last."""

    def __init__(self, node: Node, weights: NDArray[Any]) -> None:
        shape, self.groups = node.input().shape, node.options.get("group", 1)
        image = image_sizes(node)
        _check(shape, weights, self.groups)
        self.windows = found = windows(node, weights.shape[2:])
        padded = [each.before + size + each.after for each, size in zip(found, image, strict=True)]
        self.sizes = [
            (size - each.span) // each.stride + 1 for each, size in zip(found, padded, strict=True)
        ]
        if math.prod(padded) > _MOST_PIXELS:
            raise ValueError(f"its padded images are {padded}, and may have {_MOST_PIXELS} pixels")
        steps = [shape[1] * math.prod(padded[axis + 1 :]) for axis in range(len(padded))]
        dilated = (each.dilation * step for each, step in zip(found, steps, strict=True))
        strided = (each.stride * step for each, step in zip(found, steps, strict=True))
        self.order = order_of_sums(
            len(weights) // self.groups, math.prod(self.sizes), weights[0].size
        )
        self.starts = _offsets(self.sizes, strided).astype(np.int32)
        self.taps = _offsets(weights.shape[2:], dilated).astype(np.int32)

    def rows(self, values: Array, padding: float) -> Any:
        """One for each padded image of `[batch, N, C, ...]`."""
        widths = [(0, 0), (0, 0), *((each.before, each.after) for each in self.windows), (0, 0)]
        last = with_channels_last(values)
        last = nn.pad(last, widths, padding) if np.any(widths) else last
        return last.reshape(math.prod(last.shape[:2]), math.prod(last.shape[2:]))

    def images(self, results: Array, like: Array) -> Any:
        """From `[images, places, filters]` to the file's axes."""
        return with_channels_first(results.reshape(*like.shape[:2], *self.sizes, results.shape[-1]))

    def in_floats(self, weights: NDArray[Any], bias: NDArray[Any]) -> Callable[[Array], Any]:
        """From `rows` of floats to `[images, places, filters]`."""
        (filters, depth), order = weights.shape[:2], self.order
        offsets = np.add.outer(np.arange(depth), self.taps).ravel()[order.terms]
        shifts = np.arange(filters, dtype=np.int32) // (filters // self.groups) * depth
        arguments = {
            "w": weights.reshape(filters, -1).T[order.terms],
            "bias": bias,
            "starts": self.starts,
            "terms": np.stack([offsets, order.ends], axis=1).astype(np.int32),
            "shifts": shifts if self.groups > 1 else None,
            "fuses": int(order.fuses),
        }
        return lambda rows: run_op("ordered_sums", {"x": rows, **arguments})


def bias_of(node: Node, place: int, filters: int) -> NDArray[Any]:
    bias = node.constant(place, "float32") if node.optional(place) else np.zeros(filters, "f")
    if bias.shape != (filters,):
        raise ValueError(f"its bias has shape {bias.shape}, for {filters} filters")
    return bias


def _convolution(node: Node, match: str) -> Step:
    require_types([each for each in node.operands if each], "float32")
    weights = node.constant(1, "float32")
    plan = FloatConvolution(node, weights)
    convolve = plan.in_floats(weights, bias_of(node, 2, len(weights)))
    is_exact = plan.order.is_exact and bool(node.options.get("is_plain"))
    return Step([node.input()], lambda x: plan.images(convolve(plan.rows(x, 0)), x), exact=is_exact)


OPERATORS: dict[str, Prepare] = {"Conv": _convolution}
