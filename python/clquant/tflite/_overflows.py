"""Nodes whose output has so small a scale that LiteRT's fixed point overflows.

A tensor that was all zeros in calibration may get any small scale, such as 3e-35. LiteRT then
shifts a value out of int32, and what it gives is up to the kernel and the processor.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clquant._models._graph import BYTES, Node, Tensor
from clquant._models._steps import Step
from clquant.tflite._fixed_point import wrapped_product
from clquant.tflite._steps import CODES, RELU_BOUNDS, SATURATING, Kernels, Prepare, fused_bounds

_IN_NN = (
    *("ABS", "ADD", "CONCATENATION", "ELU", "GELU", "HARD_SWISH", "LEAKY_RELU", "MEAN", "MUL"),
    *("QUANTIZE", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "SUB"),
)
# The places of the data and of the bias.
_FILTERED = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), (0, 2)),
    "TRANSPOSE_CONV": (2, 3),
}
_RESCALING = (
    *_IN_NN,
    *_FILTERED,
    *("BATCH_MATMUL", "PRELU", "RSQRT", "SQRT", "SQUARED_DIFFERENCE", "SUM", "SVDF"),
)
_WRAPPING = 2.0**15  # from this factor on, a shifted product of two bytes may pass 32 bits
_ROOM = 2.0**30  # in steps. LiteRT shifts left first, by up to twice the factor


def _span(tensor: Tensor) -> float:
    """The greatest magnitude that its codes stand for."""
    limits, known = np.iinfo(tensor.dtype), tensor._known
    codes = np.array([limits.min, limits.max]) if known is None else known
    ends = codes.min(initial=0), codes.max(initial=0)
    return float(abs(np.subtract.outer(ends, tensor.zero_points)).max()) * float(
        tensor.scales.max()
    )


def _of_filters(node: Node) -> float:
    data, added_at = _FILTERED[node.name]
    x, weights, bias = node.input(data), node.input(1), node.optional(added_at)
    filters = weights.shape[3 * (node.name == "DEPTHWISE_CONV_2D")]
    largest_code = abs(int(weights.zero_points[0])) + np.iinfo(weights.dtype).max + 1
    totals = math.prod(weights.shape) // filters * largest_code
    added = 0 if not bias or bias._known is None else abs(bias._known.astype(np.float64).ravel())
    return float(np.max((totals * _span(x) + added * float(x.scale)) * weights.scales))


def _largest(node: Node, coded: Sequence[Tensor]) -> float:
    """A bound on the real numbers that the node rescales to its output's codes."""
    name, spans = node.name, list(map(_span, coded))
    if name in _FILTERED:
        return _of_filters(node)
    if name == "BATCH_MATMUL":
        return math.prod(spans) * node.input().shape[-1 - bool(node.options["AdjX"])]
    if name == "SUM":
        shape = node.input().shape
        return spans[0] * math.prod(shape[axis] for axis in set(node.integers(1)) if shape)
    if name == "SVDF":
        times, rank = node.input(2), int(node.options["Rank"])
        return _span(node.input(4)) * _span(times) * times.shape[-1] * rank
    by_name: dict[str, float] = {
        "ADD": sum(spans),
        "LEAKY_RELU": spans[0] * max(abs(node.options["Alpha"]), 1),
        "MUL": math.prod(spans),
        "PRELU": spans[0] * max(spans[-1], 1),
        "RSQRT": 1 / math.sqrt(coded[0].scales.max()),
        "SQRT": math.sqrt(spans[0]),
        "SQUARED_DIFFERENCE": sum(spans) ** 2,
        "SUB": sum(spans),
    }
    return by_name.get(name, max(spans))


def _may_overflow(node: Node, coded: Sequence[Tensor], kernels: Kernels) -> bool:
    scale, room = float(node.output.scale), _ROOM
    if node.name in ("ADD", "SUB"):  # whose last factor must stay below 1
        room = 2.0**26
    if node.name in ("ADD", "MUL") and kernels == "optimized" and node.output.dtype.name in BYTES:
        room = 2.0**15 - 256  # these narrow to int16 before they clamp
    if node.name == "SVDF":
        x, features, state = map(node.input, (0, 1, 4))
        if _span(x) * _span(features) * x.shape[-1] >= room * float(state.scale):
            return True
    bounds = RELU_BOUNDS.get(node.name) or fused_bounds(node)
    is_far = any(2.0**31 <= abs(each) / scale < math.inf for each in bounds)
    return is_far or _largest(node, coded) >= room * scale


def with_any_scales(prepare: Prepare, node: Node, kernels: Kernels) -> Step:
    """Follows the reference MUL, where public models have such scales. The others saturate."""
    output = node.outputs[0] if node.outputs else None
    types = (*CODES, "int32") if node.name == "QUANTIZE" else CODES
    coded = [x for x in node.operands if x and x.dtype.name in types and x.scales.size]
    if node.name not in _RESCALING or not coded or not output or output.scales.size != 1:
        return prepare(node, kernels)
    scales = [float(each.scales.max()) for each in coded]
    step = math.prod(scales) if node.name == "MUL" else max(scales)
    factor = step / float(output.scale)
    is_followed = (node.name, kernels) == ("MUL", "reference") and coded[0].dtype.name in BYTES
    if is_followed and factor >= _WRAPPING:
        return wrapped_product(node)
    if node.name in _IN_NN and factor > SATURATING:  # which takes no greater, and needs none
        with np.errstate(over="ignore"):
            coarser = np.array([step / SATURATING], np.float32)
        return replace(
            prepare(replace(node, outputs=(replace(output, scales=coarser),)), kernels), exact=False
        )
    prepared = prepare(node, kernels)
    is_safe = is_followed or output.dtype.kind == "f" or not _may_overflow(node, coded, kernels)
    return prepared if is_safe else replace(prepared, exact=False)
