"""TRANSPOSE_CONV, as one plain convolution.

Results that lie a stride apart use the same taps of a filter. So each place within a stride, or
phase, gets filters of its own, and their results are interleaved afterwards. No zeros are put
between the input's pixels, and so none are multiplied.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from clquant import nn
from clquant._models._graph import BYTES, Node, Tensor, require_types
from clquant._models._steps import Step, as_images
from clquant._ops.accumulator import Accumulator
from clquant._ops.conv import conv2d
from clquant._ops.epilogue import requantize
from clquant._runtime._array import Array
from clquant.tflite._dynamic_range import dynamic_range_step
from clquant.tflite._indexing import shuffled
from clquant.tflite._products import output_scales, output_stage, sum_bits
from clquant.tflite._steps import CODES, Kernels, Prepare, fused_clamp, in_groups
from clquant.tflite._sums import Sums


class _Axis(NamedTuple):
    phases: int
    taps: int  # of each phase's filter
    margins: tuple[int, int]  # what the convolution's input is padded with
    cut: slice  # of the interleaved results


def _axis(size: int, wanted: int, taps: int, stride: int, is_valid: bool) -> _Axis:
    if stride < 1 or wanted < 1 or size != -(-(wanted - (taps - 1) * is_valid) // stride):
        raise ValueError(
            f"it makes {wanted} pixels of {size}, with {taps} taps and stride {stride}"
        )
    skipped = max((size - 1) * stride + taps - wanted, 0) // 2
    phases = min(stride, skipped + wanted)
    each = -(-taps // phases)
    first, last = skipped // phases, (skipped + wanted - 1) // phases
    start = skipped % phases
    return _Axis(phases, each, (each - 1 - first, last + 1 - size), slice(start, start + wanted))


def _axes(node: Node) -> list[_Axis]:
    weights, x, output = node.input(1), node.input(2), node.output
    if node.input(0)._known is not None:
        shape = node.integers(0)
    elif {1, 2} & {*output._dynamic_axes}:
        raise ValueError("its output's shape depends on the values of the model's inputs")
    else:
        shape = [*x.shape[:1], *output.shape[1:]]
    if not (
        len(shape) == len(x.shape) == len(weights.shape) == 4
        and (shape[0], shape[3], x.shape[3]) == (x.shape[0], weights.shape[0], weights.shape[3])
        and all(weights.shape)
    ):
        raise ValueError(f"it makes {tuple(shape)} of {x.shape}, with weights {weights.shape}")
    strides = {1: node.options["StrideH"], 2: node.options["StrideW"]}
    is_valid = bool(node.options["Padding"])
    return [
        _axis(x.shape[at], shape[at], weights.shape[at], strides[at], is_valid) for at in strides
    ]


def _filters(node: Node, down: _Axis, across: _Axis) -> Tensor:
    weights, codes = node.input(1), node.constant(1, *BYTES)
    count, height, width, depth = codes.shape
    zero = weights.zero_point if weights.zero_points.any() else 0
    shape = count, down.taps * down.phases, across.taps * across.phases, depth
    whole = np.full(shape, zero, codes.dtype)
    whole[:, :height, :width] = codes
    split = whole.reshape(count, down.taps, down.phases, across.taps, across.phases, depth)
    filters = (
        split[:, ::-1, :, ::-1]
        .transpose(2, 4, 0, 1, 3, 5)
        .reshape(-1, down.taps, across.taps, depth)
    )
    copies = down.phases * across.phases if weights.scales.size > 1 else 1
    return replace(
        weights, shape=filters.shape, data=filters, scales=np.tile(weights.scales, copies)
    )


def _as_convolution(node: Node, down: _Axis, across: _Axis) -> Node:
    """Its input is padded already, and its output has the channels of each phase in turn."""
    x, bias = node.input(2), node.optional(3)
    count, height, width, depth = x.shape
    padded = replace(
        x, shape=(count, height + sum(down.margins), width + sum(across.margins), depth)
    )
    if bias is not None:
        values = np.tile(node.constant(3, bias.dtype.name).ravel(), down.phases * across.phases)
        bias = replace(bias, shape=values.shape, data=values)
    ones = dict.fromkeys(("Padding", "StrideH", "StrideW", "DilationHFactor", "DilationWFactor"), 1)
    options = defaultdict(int, node.options | ones)
    operands = padded, _filters(node, down, across), bias
    return replace(node, name="CONV_2D", operands=operands, options=options)


def _to_codes(
    plain: Node, kernels: Kernels, interleaved: Callable[[Array], Array], shape: tuple[int, ...]
) -> Callable[[Array], Array]:
    x, weights, output = plain.input(), plain.input(1), plain.output
    require_types([x, output], *CODES)
    if weights._is_int4:
        raise ValueError("LiteRT does not take its int4 weights")
    require_types([weights], "uint8" if x.dtype == np.uint8 else "int8")
    is_wide = sum_bits(plain, kernels) == 64
    scales = output_scales(plain, Sums(plain).weight_scales, kernels)
    filters, clamp = plain.constant(1, *BYTES), fused_clamp(plain, kernels)
    options: dict[str, Any] = {
        "x_zero_point": x.zero_point,
        "w_zero_point": int(weights.zero_points[0]),
        "bias": plain.optional(2) and plain.constant(2, "int64" if is_wide else "int32"),
        "accumulator": Accumulator(64 if is_wide else 32, "wrap"),
    }

    def convolve(**more: Any) -> Callable[[Array], Array]:
        run = as_images(lambda images: conv2d(images, filters, **options, **more))
        return lambda codes: interleaved(run(codes))

    if is_wide or kernels != "optimized":
        rounding = "shortened" if is_wide else "double" if kernels == "reference" else "half_even"
        return convolve(output=output_stage(output, scales, rounding, clamp))

    # The optimized kernel takes all of uint8's results as one row, and the others pixel by pixel.
    is_flat = x.dtype == np.uint8

    def for_columns(cut: slice, grouped: bool) -> Callable[[Array], Array]:
        rounding = "double_up" if grouped else "double"
        own = output_stage(output, scales[:1] if is_flat else scales[cut], rounding, clamp)
        return lambda sums: requantize(sums, own)

    row = int(np.prod(shape)) if is_flat else shape[-1]
    sums, rescale = convolve(), in_groups(row, 16 if is_flat else 8, for_columns)
    return lambda codes: rescale(sums(codes).reshape(-1, row)).reshape(len(codes), *shape)


def _transpose_conv(node: Node, kernels: Kernels) -> Step:
    x, (down, across) = node.input(2), _axes(node)
    plain, channels = _as_convolution(node, down, across), node.input(1).shape[0]
    count, height, width, _ = plain.input().shape
    height, width = height - down.taps + 1, width - across.taps + 1
    parts = count, height, width, down.phases, across.phases, channels
    whole = count, height * down.phases, width * across.phases, channels

    def interleaved(results: Array) -> Array:
        images: Array = shuffled(results, parts, (0, 1, 3, 2, 4, 5), whole)
        return images[:, :, down.cut, across.cut]

    is_float = x.dtype == np.float32
    widths = (0, 0), down.margins, across.margins, (0, 0)
    padded = as_images(lambda images: nn.pad(images, widths, 0 if is_float else x.zero_point))
    if is_float:
        convolve: Any = dynamic_range_step(replace(plain, name=node.name), kernels).run
        is_exact = kernels == "xnnpack"  # LiteRT's own kernel adds each product in float32
        return Step([x], lambda floats: interleaved(convolve(padded(floats))), exact=is_exact)
    shape = count, *(axis.cut.stop - axis.cut.start for axis in (down, across)), channels
    to_codes = _to_codes(plain, kernels, interleaved, shape)
    return Step([x], lambda codes: to_codes(padded(codes)))


OPERATORS: dict[str, Prepare] = {"TRANSPOSE_CONV": _transpose_conv}
