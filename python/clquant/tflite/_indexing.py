"""The operators that gather values, repeat them, or move them between space, depth and batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clquant import nn
from clquant._models._graph import Node, require_types
from clquant._models._steps import Step, aligned, batch_axis, tiled
from clquant._ops import general
from clquant._ops.general import broadcast, permuted
from clquant.tflite._operands import step_on
from clquant.tflite._steps import Kernels, Prepare


def _as_batch(x: Any, indexes: Any) -> tuple[Any, Any]:
    """A constant gets the other's batch axis."""
    count = len(indexes) if len(x) == 1 else len(x)
    return broadcast(x, (count, *x.shape[1:])), broadcast(indexes, (count, *indexes.shape[1:]))


def _indexes(node: Node, sizes: Sequence[int]) -> None:
    """Checks their type, and their values if those are known."""
    indexes = node.input(1)
    require_types([indexes], "int16", "int32", "int64")
    if indexes._known is not None and not np.all((indexes._known >= 0) & (indexes._known < sizes)):
        raise ValueError(f"it has an index beyond the ends of its input, {node.input().shape}")


def _gather(node: Node, kernels: Kernels) -> Step:
    x, indexes = node.input(0), node.input(1)
    axis, shared = batch_axis(node.options["Axis"], len(x.shape)), node.options["BatchDims"]
    shared += len(indexes.shape) * (shared < 0)
    _indexes(node, x.shape[axis - 1 : axis])

    def fold(values: Any, places: Any) -> Any:
        lead = x.shape[:shared]
        parts = [values[0][at].take(places[0][at], axis - 1 - shared) for at in np.ndindex(lead)]
        return np.reshape(parts, (1, *lead, *np.shape(parts)[1:]))

    return step_on(
        [x, indexes],
        lambda *pair: general.gather(*_as_batch(*pair), axis, batch_axes=1 + shared),
        fold,
    )


def _gather_nd(node: Node, kernels: Kernels) -> Step:
    x, indexes = node.input(0), node.input(1)
    if not indexes.shape or indexes.shape[-1] > len(x.shape):
        raise ValueError(f"its indexes {indexes.shape} do not fit its input {x.shape}")
    _indexes(node, x.shape[: indexes.shape[-1]])
    return step_on(
        [x, indexes],
        lambda *pair: general.gather_nd(*_as_batch(*pair), batch_axes=1),
        lambda values, places: values[(0, *np.moveaxis(places, -1, 0))],
    )


def _top(node: Node, kernels: Kernels) -> Step:
    [count], (_, places) = node.integers(1), node.outputs
    require_types([places], "int16", "int32")

    def run(x: Any) -> list[Any]:
        values, found = general.top(x, count)
        return [values, general.convert(found, places.dtype)]

    return Step([node.input()], run)


def _sizes(node: Node, place: int, count: int | None = None, least: int = 0) -> list[int]:
    sizes = node.integers(place)
    if count not in (None, len(sizes)) or min(sizes, default=least) < least:
        raise ValueError(f"its input {place} is {sizes}, which does not fit {node.input().shape}")
    return sizes


def _tile(node: Node, kernels: Kernels) -> Step:
    repeats = _sizes(node, 1, len(node.input().shape))
    return Step([node.input()], lambda x: tiled(x, repeats))


def _broadcast(node: Node, kernels: Kernels) -> Step:
    is_fill = node.name == "FILL"
    x, shape = node.input(int(is_fill)), _sizes(node, int(not is_fill))
    return Step(
        [x], lambda values: broadcast(aligned(values, len(shape) + 1), (len(values), *shape))
    )


def _reverse(node: Node, kernels: Kernels) -> Step:
    rank = len(node.input().shape)
    axes = {batch_axis(axis, rank) for axis in node.integers(1)}
    index = tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(rank + 1))
    return Step([node.input()], lambda x: x[index])


def _mirror_pad(node: Node, kernels: Kernels) -> Step:
    shape, repeats_edge = node.input().shape, bool(node.options["Mode"])
    widths = np.reshape(_sizes(node, 1, 2 * len(shape)), (-1, 2))
    if np.any(widths.max(1, initial=0) > np.maximum(np.array(shape) - (not repeats_edge), 0)):
        raise ValueError(f"it mirrors {widths.tolist()} values of {shape}")
    sources = {
        axis: np.pad(np.arange(size), pair, "symmetric" if repeats_edge else "reflect")
        for axis, (size, pair) in enumerate(zip(shape, widths, strict=True), 1)
        if pair.any()
    }

    def run(x: Any) -> Any:
        for axis, places in sources.items():
            x = (
                x.take(places, axis)
                if isinstance(x, np.ndarray)
                else general.gather(x, places, axis)
            )
        return x

    return Step([node.input()], run)


def shuffled(x: Any, parts: Sequence[int], order: Sequence[int], shape: Sequence[int]) -> Any:
    """Cuts each input of a batch into axes of these sizes, reorders those, and joins them again."""
    axes = (0, *(axis + 1 for axis in order))
    return permuted(x.reshape(len(x), *parts), axes).reshape(len(x), *shape)


def _whole(size: int, block: int) -> int:
    if block < 1 or size % block:
        raise ValueError(f"it cuts {size} into blocks of {block}")
    return size // block


def _image(node: Node) -> tuple[int, ...]:
    if len(node.input().shape) != 4:
        raise ValueError(f"its input has shape {node.input().shape}, where it takes four axes")
    return node.input().shape


def _space_and_depth(node: Node, kernels: Kernels) -> Step:
    (count, height, width, depth), block = _image(node), node.options["BlockSize"]
    if node.name == "SPACE_TO_DEPTH":
        height, width = _whole(height, block), _whole(width, block)
        parts = count, height, block, width, block, depth
        shape = count, height, width, depth * block * block
    else:
        depth = _whole(_whole(depth, block), block)
        parts = count, height, width, block, block, depth
        shape = count, height * block, width * block, depth
    return Step([node.input()], lambda x: shuffled(x, parts, (0, 1, 3, 2, 4, 5), shape))


def _blocks(node: Node) -> tuple[list[int], list[list[int]]]:
    """Their size along each axis of space, and what is added to or cropped from its two ends."""
    spatial = len(node.input().shape) - 2
    if spatial not in (1, 2):
        raise ValueError(f"its input has shape {node.input().shape}, where it takes 3 or 4 axes")
    margins = np.reshape(_sizes(node, 2, 2 * spatial), (-1, 2)).tolist()
    return _sizes(node, 1, spatial, least=1), margins


def _space_to_batch(node: Node, kernels: Kernels) -> Step:
    blocks, margins = _blocks(node)
    (count, *space, depth), output, last = node.input().shape, node.output, 2 * len(blocks) + 1
    small = [
        _whole(size + sum(ends), block)
        for size, ends, block in zip(space, margins, blocks, strict=True)
    ]
    parts = count, *(size for pair in zip(small, blocks, strict=True) for size in pair), depth
    order = *range(2, last, 2), 0, *range(1, last, 2), last
    widths = [(0, 0), (0, 0), *margins, (0, 0)]
    value = output.zero_point if output.scales.size else 0
    shape = count * math.prod(blocks), *small, depth

    def padded_by(pad: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda x: shuffled(pad(x), parts, order, shape)

    fold = padded_by(lambda x: np.pad(x, widths, constant_values=value))
    return Step([node.input()], padded_by(lambda x: nn.pad(x, widths, value)), fold=fold)


def _batch_to_space(node: Node, kernels: Kernels) -> Step:
    blocks, margins = _blocks(node)
    (count, *space, depth), axes = node.input().shape, len(blocks)
    count = _whole(count, math.prod(blocks))
    large = [size * block for size, block in zip(space, blocks, strict=True)]
    if any(sum(ends) > size for size, ends in zip(large, margins, strict=True)):
        raise ValueError(f"it crops {margins} from {large}")
    order = axes, *(at for axis in range(axes) for at in (axes + 1 + axis, axis)), 2 * axes + 1
    cuts = [slice(ends[0], size - ends[1]) for size, ends in zip(large, margins, strict=True)]
    index = ..., *cuts, slice(None)
    parts, shape = (*blocks, count, *space, depth), (count, *large, depth)
    return Step([node.input()], lambda x: shuffled(x, parts, order, shape)[index])


OPERATORS: dict[str, Prepare] = {
    **dict.fromkeys(("BROADCAST_TO", "FILL"), _broadcast),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _space_and_depth),
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "MIRROR_PAD": _mirror_pad,
    "REVERSE_V2": _reverse,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "TILE": _tile,
    "TOPK_V2": _top,
}
