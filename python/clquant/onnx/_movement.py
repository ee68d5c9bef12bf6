"""The operators that only move values about. They take any type, and most give views."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from clquant import nn
from clquant._models._graph import Node, require_types
from clquant._models._steps import Step, aligned, batch_axis, tiled
from clquant._models._views import reshaped, split, view
from clquant._ops import general
from clquant._runtime._array import Array
from clquant.onnx._layout import Turned
from clquant.onnx._steps import Prepare, known, listed

_MOST_REPEATED = 1 << 26  # places along an axis that a Pad may work out on the host


def _reshape(node: Node, match: str) -> Step:
    sizes, shape = node.input().shape, node.integers(1)
    if not node.options.get("allowzero"):
        shape = [size or sizes[axis] for axis, size in enumerate(shape)]
    return reshaped(node.input(), shape)


def _flatten(node: Node, match: str) -> Step:
    shape, axis = node.input().shape, node.options.get("axis", 1)
    if abs(axis) > len(shape):
        raise ValueError(f"it names axis {axis} of {len(shape)}")
    return reshaped(node.input(), [math.prod(shape[:axis]), math.prod(shape[axis:])])


def _squeeze(node: Node, match: str) -> Step:
    sizes = dict(enumerate(node.input().shape, 1))
    named = {batch_axis(axis, len(sizes)) for axis in listed(node, 1, "axes") or ()}
    dropped = named or {axis for axis in sizes if sizes[axis] == 1}
    if any(sizes[axis] != 1 for axis in dropped):
        raise ValueError(f"it drops an axis whose size is not 1 from {node.input().shape}")
    index = (slice(None), *(0 if axis in dropped else slice(None) for axis in sizes))
    return view(node.input(), lambda x: x[index])


def _unsqueeze(node: Node, match: str) -> Step:
    axes = listed(node, 1, "axes") or []
    rank = len(node.input().shape) + len(axes)
    new = {batch_axis(axis, rank) for axis in axes}
    index = tuple(None if axis in new else slice(None) for axis in range(rank + 1))
    return view(node.input(), lambda x: x[index])


def _transpose(node: Node, match: str) -> Step:
    rank = len(node.input().shape)
    axes = [batch_axis(axis, rank) for axis in node.options.get("perm") or range(rank)[::-1]]
    return view(node.input(), lambda x: general.permuted(x, (0, *axes)))


def _cut(start: int, end: int, stride: int, length: int) -> slice:
    """Going backwards, ONNX raises a start before the axis to its first element."""
    if not stride:
        raise ValueError("it has a step of 0")
    taken = range(length)[max(start, -length) : end : stride]
    step = stride if len(taken) > 1 else 1
    last = taken[-1] + (1 if step > 0 else -1) if taken else 0
    return slice(taken[0] if taken else 0, None if last < 0 else last, step)


def _slice(node: Node, match: str) -> Step:
    shape = node.input().shape
    starts, ends = listed(node, 1, "starts") or [], listed(node, 2, "ends") or []
    axes = listed(node, 3, "axes") or range(len(starts))
    strides = listed(node, 4, "steps") or [1] * len(starts)
    index = [slice(None)] * (len(shape) + 1)
    for axis, *bounds in zip(axes, starts, ends, strides, strict=True):
        place = batch_axis(axis, len(shape))
        index[place] = _cut(bounds[0], bounds[1], bounds[2], shape[axis])
    return view(node.input(), lambda x: x[tuple(index)])


def _split(node: Node, match: str) -> Step:
    x, count = node.input(), len(node.outputs)
    axis = batch_axis(node.options.get("axis", 0), len(x.shape))
    length = x.shape[axis - 1]
    each = -(-length // count)
    sizes = listed(node, 1, "split") or [*[each] * (count - 1), length - each * (count - 1)]
    return split(x, axis, sizes)


def _concat(node: Node, match: str) -> Step:
    parts = node.inputs
    require_types(parts, node.output.dtype.name)
    if len({len(each.shape) for each in parts}) > 1:
        raise ValueError("its inputs differ in their number of axes")
    axis = batch_axis(node.options["axis"], len(parts[0].shape))

    def run(*operands: Array) -> Array:
        turned = Turned(operands, changes_first=axis == 1)
        return turned.back(nn.concatenate(turned.operands, turned.axis(axis)))

    return Step(parts, run, fold=lambda *values: np.concatenate(values, axis))


def _expand(node: Node, match: str) -> Step:
    shape = np.broadcast_shapes(node.input().shape, tuple(node.integers(1)))
    return view(
        node.input(), lambda x: general.broadcast(aligned(x, len(shape) + 1), (len(x), *shape))
    )


def _tile(node: Node, match: str) -> Step:
    x, repeats = node.input(), node.integers(1)
    run = functools.partial(tiled, repeats=repeats)
    return Step([x], run, fold=run if math.prod((*x.shape, *repeats)) <= _MOST_REPEATED else None)


def taken(x: Array, indexes: dict[int, Any]) -> Array:
    """x at these constant indexes along some of its axes, in the layout that it has."""
    turned = Turned([x], changes_first=1 in indexes)
    [result] = turned.operands
    for axis, places in indexes.items():
        result = general.gather(result, places.astype(np.int32), turned.axis(axis))
    return turned.back(result)


def _pad(node: Node, match: str) -> Step:
    x, mode = node.input(), node.options.get("mode", "constant")
    pads, axes = listed(node, 1, "pads") or [], listed(node, 3, "axes") or range(len(x.shape))
    widths = [(0, 0)] * (len(x.shape) + 1)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        widths[batch_axis(axis, len(x.shape))] = before, after
    cuts = tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in widths)
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode not in ("constant", "edge", "reflect", "wrap") or np.max(widths) > _MOST_REPEATED:
        raise ValueError(f"it has the mode {mode!r} and the widths {pads}")
    given = known(node, 2)
    value = given.item() if given is not None and given.size else node.options.get("value", 0)

    def run(whole: Array) -> Array:
        inner = whole[cuts]
        if mode != "constant":
            sides = {axis: each for axis, each in enumerate(widths) if any(each)}
            return taken(
                inner, {at: np.pad(np.arange(inner.shape[at]), sides[at], mode) for at in sides}
            )
        turned = Turned([inner], changes_first=any(map(any, widths[1:2])))
        return turned.back(nn.pad(turned.operands[0], turned.each_axis(widths), value))

    return Step([x], run)


def _depth_to_space(node: Node, match: str) -> Step:
    images, channels, height, width = node.input().shape
    size = node.options["blocksize"]
    depth = channels // size**2
    if node.options.get("mode", "DCR") == "DCR":
        parts, order = (size, size, depth), (0, 1, 2, 4, 3, 5, 6)
    else:
        parts, order = (depth, size, size), (0, 1, 2, 5, 3, 6, 4)

    def run(x: Any) -> Any:
        pixels = general.permuted(x, (0, 1, 3, 4, 2)).reshape(len(x), images, height, width, *parts)
        blocks = general.permuted(pixels, order)
        joined = blocks.reshape(len(x), images, height * size, width * size, depth)
        return general.permuted(joined, (0, 1, 4, 2, 3))

    return view(node.input(), run)


def _space_to_depth(node: Node, match: str) -> Step:
    images, channels, height, width = node.input().shape
    size = node.options["blocksize"]
    rows, columns = height // size, width // size
    order = (
        (0, 1, 2, 4, 3, 5, 6) if node.options.get("mode", "DCR") == "DCR" else (0, 1, 2, 4, 6, 3, 5)
    )

    def run(x: Any) -> Any:
        pixels = general.permuted(x, (0, 1, 3, 4, 2))
        blocks = pixels.reshape(len(x), images, rows, size, columns, size, channels)
        joined = general.permuted(blocks, order).reshape(
            len(x), images, rows, columns, channels * size**2
        )
        return general.permuted(joined, (0, 1, 4, 2, 3))

    return view(node.input(), run)


OPERATORS: dict[str, Prepare] = {
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": _flatten,
    "Identity": lambda node, match: view(node.input(), lambda x: x),
    "Pad": _pad,
    "Reshape": _reshape,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
