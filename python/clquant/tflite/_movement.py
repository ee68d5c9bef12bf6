"""The operators that only move values about. They take any type."""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import Any

import numpy as np

from clquant import nn
from clquant._runtime._array import Array, to_device
from clquant.tflite._graph import Node, only
from clquant.tflite._steps import Prepare, Step, batch_axis, repeated


def _along(axis: int, index: int | slice) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


def _reshape(node: Node, match: str) -> Step:
    """The new shape is the one that the file gives the output, however the model computes it."""
    x, shape = node.input(), node.output.shape
    if math.prod(x.shape) != math.prod(shape):
        raise ValueError(f"it makes shape {shape} of {x.shape}")
    return Step([x], lambda values: values.reshape(len(values), *shape))


def _shape(node: Node, match: str) -> Step:
    sizes = to_device(np.array(node.input().shape, node.output.dtype))
    return Step([node.input()], lambda values: repeated(sizes, len(values)))


def _transpose(node: Node, match: str) -> Step:
    axes = [batch_axis(axis, len(node.input().shape)) for axis in node.integers(1)]
    return Step([node.input()], partial(nn.transpose, axes=(0, *axes)))


def _pad(node: Node, match: str) -> Step:
    x, output = node.input(), node.output
    widths = ((0, 0), *map(tuple, np.reshape(node.integers(1), (-1, 2)).tolist()))
    if node.optional(2) is not None:
        value = only(node.constant(2, x.dtype.name).ravel().tolist(), "value to pad with")
    else:
        value = output.zero_point if output.scales.size else 0
    return Step([x], partial(nn.pad, widths=widths, value=value))


def _concatenation(node: Node, match: str) -> Step:
    parts, output = node.inputs, node.output
    if node.options["FusedActivationFunction"]:
        raise ValueError("it has a fused activation")
    options: dict[str, Any] = {"axis": batch_axis(node.options["Axis"], len(output.shape))}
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
    return Step(parts, lambda *values: nn.concatenate(values, **options))


def _pack(node: Node, match: str) -> Step:
    axis = batch_axis(node.options["Axis"], len(node.output.shape))
    widened = (*[slice(None)] * axis, None)
    return Step(node.inputs, lambda *parts: nn.concatenate([x[widened] for x in parts], axis))


def _unpack(node: Node, match: str) -> Step:
    axis = batch_axis(node.options["Axis"], len(node.input().shape))
    return Step([node.input()], lambda x: [x[_along(axis, at)] for at in range(x.shape[axis])])


def _split(node: Node, match: str) -> Step:
    is_even = node.name == "SPLIT"
    x = node.input(1 if is_even else 0)
    axis = batch_axis(only(node.integers(0 if is_even else 2), "axis"), len(x.shape))
    length, count = x.shape[axis - 1], len(node.outputs)
    sizes = [length // count] * count if is_even else node.integers(1)
    sizes = [length - sum(sizes) - 1 if size == -1 else size for size in sizes]
    if sum(sizes) != length:
        raise ValueError(f"it splits {length} into {sizes}")
    cuts = [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]
    return Step([x], lambda values: [values[_along(axis, cut)] for cut in cuts])


def _sliced(node: Node, index: list[Any]) -> Step:
    def run(x: Array) -> Array:
        return x[(slice(None), *index)]

    return Step([node.input()], run)


def _slice(node: Node, match: str) -> Step:
    spans = zip(node.integers(1), node.integers(2), strict=True)
    return _sliced(node, [slice(at, None if size == -1 else at + size) for at, size in spans])


def _strided_slice(node: Node, match: str) -> Step:
    index: list[Any] = []
    for place, (begin, end, stride) in enumerate(zip(*map(node.integers, (1, 2, 3)), strict=True)):
        ellipsis, new_axis, shrinks, from_start, to_end = (
            node.options[f"{name}Mask"] >> place & 1
            for name in ("Ellipsis", "NewAxis", "ShrinkAxis", "Begin", "End")
        )
        if ellipsis or new_axis:
            index.append(... if ellipsis else None)
        elif shrinks:
            index.append(0 if from_start else begin)
        else:
            stop = begin + end if node.options["Offset"] else end
            index.append(slice(None if from_start else begin, None if to_end else stop, stride))
    return _sliced(node, index)


OPERATORS: dict[str, Prepare] = {
    **dict.fromkeys(("EXPAND_DIMS", "RESHAPE", "SQUEEZE"), _reshape),
    **dict.fromkeys(("PAD", "PADV2"), _pad),
    **dict.fromkeys(("SPLIT", "SPLIT_V"), _split),
    "CONCATENATION": _concatenation,
    "PACK": _pack,
    "SHAPE": _shape,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE": _transpose,
    "UNPACK": _unpack,
}
