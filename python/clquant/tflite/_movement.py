"""The operators that only move values about. They take any type."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from clquant import nn
from clquant._models._graph import Node, only
from clquant._models._steps import Step, along, as_images, batch_axis
from clquant._models._views import reshaped, split
from clquant._runtime._array import Array
from clquant.tflite._steps import Kernels, Prepare


def _as_stored(node: Node) -> Step:
    """For a shape that cannot be worked out at load. The file's will do, unless it is open."""
    if node.output._dynamic_axes:
        raise ValueError("its output's shape depends on the values of the model's inputs")
    return reshaped(node.input(), node.output.shape)


def _reshape(node: Node, kernels: Kernels) -> Step:
    sizes = node.optional(1)
    if sizes is not None and len(sizes.shape) == 1:
        if sizes._known is None:
            return _as_stored(node)
        shape = node.integers(1)
    else:
        shape = node.listed("NewShape")
        if shape in ([], [0]):  # a scalar, which old files write as [0], or no shape at all
            return _as_stored(node)
    return reshaped(node.input(), shape)


def _expand_dims(node: Node, kernels: Kernels) -> Step:
    if node.input(1)._known is None:
        return _as_stored(node)
    shape = list(node.input().shape)
    shape.insert(batch_axis(only(node.integers(1), "axis"), len(shape) + 1) - 1, 1)
    return reshaped(node.input(), shape)


def _squeeze(node: Node, kernels: Kernels) -> Step:
    sizes = dict(enumerate(node.input().shape, 1))
    named = {batch_axis(axis, len(sizes)) for axis in node.listed("SqueezeDims")}
    dropped = named or {axis for axis in sizes if sizes[axis] == 1}
    return reshaped(node.input(), [sizes[axis] for axis in sizes if axis not in dropped])


def _shape(node: Node, kernels: Kernels) -> Step:
    sizes = np.array(node.input().shape, node.output.dtype)

    def run(x: Array) -> Any:
        return np.broadcast_to(sizes, (len(x), len(sizes)))

    return Step([node.input()], run)


def _transpose(node: Node, kernels: Kernels) -> Step:
    axes = [batch_axis(axis, len(node.input().shape)) for axis in node.integers(1)]
    joins = axes[:1] == [1]
    order = tuple(axis - 1 for axis in axes) if joins else (0, *axes)
    run = as_images(partial(nn.transpose, axes=order), joins)
    return Step([node.input()], run, fold=partial(np.transpose, axes=(0, *axes)))


def _pad(node: Node, kernels: Kernels) -> Step:
    x, output = node.input(), node.output
    widths = tuple(map(tuple, np.reshape(node.integers(1), (-1, 2)).tolist()))
    joins = len(widths) == len(x.shape) > 0 and widths[0] == (0, 0)
    if node.optional(2) is not None:
        value = only(node.constant(2, x.dtype.name).ravel().tolist(), "value to pad with")
    else:
        value = output.zero_point if output.scales.size else 0
    pad = partial(nn.pad, widths=widths if joins else ((0, 0), *widths), value=value)
    fold = partial(np.pad, pad_width=((0, 0), *widths), constant_values=value)
    return Step([x], as_images(pad, joins), fold=fold)


def _concatenation(node: Node, kernels: Kernels) -> Step:
    parts, output = node.inputs, node.output
    if node.options["FusedActivationFunction"]:
        raise ValueError("it has a fused activation")
    axis = batch_axis(node.options["Axis"], len(node.input().shape))
    options: dict[str, Any] = {}
    if output.dtype == np.uint8 and output.scales.size:
        options.update(
            x_scales=[part.scale for part in parts],
            x_zero_points=[part.zero_point for part in parts],
            out_scale=output.scale,
            out_zero_point=output.zero_point,
        )
    codings = {(*each.scales, *each.zero_points) for each in (*parts, output)}
    if output.dtype == np.int8 and len(codings) > 1:
        raise ValueError("its int8 inputs and output differ in scale or zero point")
    joins = axis > 1 and len({part.shape[:1] for part in parts}) == 1
    run = as_images(lambda *values: nn.concatenate(values, axis - joins, **options), joins)
    return Step(parts, run, fold=lambda *values: np.concatenate(values, axis))


def _pack(node: Node, kernels: Kernels) -> Step:
    axis = batch_axis(node.options["Axis"], len(node.input().shape) + 1)
    return Step(
        node.inputs,
        lambda *parts: nn.concatenate([x[along(axis, None)] for x in parts], axis),
        fold=lambda *parts: np.stack(parts, axis),
    )


def _unpack(node: Node, kernels: Kernels) -> Step:
    axis = batch_axis(node.options["Axis"], len(node.input().shape))
    return Step([node.input()], lambda x: [x[along(axis, at)] for at in range(x.shape[axis])])


def _split(node: Node, kernels: Kernels) -> Step:
    is_even = node.name == "SPLIT"
    x = node.input(1 if is_even else 0)
    axis = batch_axis(only(node.integers(0 if is_even else 2), "axis"), len(x.shape))
    length, count = x.shape[axis - 1], len(node.outputs)
    sizes = [length // count] * count if is_even else node.integers(1)
    sizes = [length - sum(sizes) - 1 if size == -1 else size for size in sizes]
    return split(x, axis, sizes)


def _sliced(node: Node, index: list[Any]) -> Step:
    def run(x: Array) -> Array:
        return x[(slice(None), *index)]

    return Step([node.input()], run)


def _slice(node: Node, kernels: Kernels) -> Step:
    shape, begins, sizes = node.input().shape, node.integers(1), node.integers(2)
    if len(shape) == len(begins) == len(sizes):
        spans = list(zip(begins, sizes, shape, strict=True))
        cuts = [slice(at, length if size == -1 else at + size) for at, size, length in spans]
        if all(0 <= cut.start <= cut.stop <= end for cut, end in zip(cuts, shape, strict=True)):
            return _sliced(node, cuts)
    raise ValueError(f"it takes sizes {sizes} from {begins} on, in shape {shape}")


def _strided_cut(node: Node, kernels: Kernels, place: int, length: int) -> int | slice:
    """What the begin, end and stride at this place take from an axis of this length."""
    begin, end, stride = (node.integers(operand)[place] for operand in (1, 2, 3))
    if not stride:
        raise ValueError("it has a stride of 0")
    start = None if _is_masked(node, "Begin", place) else begin
    first = range(length)[start::stride].start
    if _is_masked(node, "ShrinkAxis", place):
        if not 0 <= first < length:
            raise ValueError(f"it takes index {begin} of an axis of {length}")
        return first
    has_offset, to_end = node.options["Offset"], _is_masked(node, "End", place)
    if kernels == "xnnpack":  # which adds an offset to the begin as given, and reads 0 as the end
        stop = (start or 0) + end if has_offset else end
        return slice(start, None if to_end else stop or None)
    cut = slice(start, None if to_end else first + end if has_offset else end, stride)
    # LiteRT's own kernel sizes its result by the offset alone, whatever it goes on to copy.
    if has_offset and len(range(length)[cut]) != len(range(0, end, stride)):
        raise ValueError(
            f"LiteRT defines no result for its offset {end} from {begin}, on an axis of {length}"
        )
    return cut


def _is_masked(node: Node, mask: str, place: int) -> bool:
    return bool(node.options[f"{mask}Mask"] >> place & 1)


def _strided_slice(node: Node, kernels: Kernels) -> Step:
    lengths, counts = list(node.input().shape), [len(node.integers(at)) for at in (1, 2, 3)]
    if len(set(counts)) > 1:
        raise ValueError(f"its begins, ends and strides differ in number, {counts}")
    widening = {
        place: ... if _is_masked(node, "Ellipsis", place) else None
        for place in range(counts[0])
        if _is_masked(node, "Ellipsis", place) or _is_masked(node, "NewAxis", place)
    }
    spare = len(lengths) - (counts[0] - len(widening))
    if spare < 0:
        raise ValueError(f"it cuts {len(lengths) - spare} axes of {len(lengths)}")
    if not spare and ... in map(widening.get, range(counts[0] - 1)):
        raise ValueError("LiteRT defines no result for an ellipsis that stands for no axis")
    index: list[Any] = []
    for place in range(counts[0]):
        if place not in widening:
            index.append(_strided_cut(node, kernels, place, lengths.pop(0)))
            continue
        index.append(widening[place])
        if widening[place] is ...:
            del lengths[:spare]
    return _sliced(node, index)


OPERATORS: dict[str, Prepare] = {
    **dict.fromkeys(("PAD", "PADV2"), _pad),
    **dict.fromkeys(("SPLIT", "SPLIT_V"), _split),
    "CONCATENATION": _concatenation,
    "EXPAND_DIMS": _expand_dims,
    "PACK": _pack,
    "RESHAPE": _reshape,
    "SHAPE": _shape,
    "SLICE": _slice,
    "SQUEEZE": _squeeze,
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE": _transpose,
    "UNPACK": _unpack,
}
