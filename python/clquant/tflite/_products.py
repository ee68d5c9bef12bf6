"""CONV_2D, DEPTHWISE_CONV_2D and FULLY_CONNECTED: their sums, and the stages to 8-bit codes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes
from clquant._explain import Explanation, explain
from clquant._ops.epilogue import Requantize
from clquant._ops.quantize import quantize_multiplier
from clquant._runtime._array import Array, to_device
from clquant._runtime._call import run_op
from clquant.tflite._dynamic_range import dynamic_range_step
from clquant.tflite._graph import BYTES, Node, require_types
from clquant.tflite._steps import Prepare, Step, fused_clamp
from clquant.tflite._sums import Sums


def _scales(node: Node, weight_scales: NDArray[np.float32], form: str) -> NDArray[Any]:
    """input * weight / output, in one of the forms D, P and F of docs/guides/tflite.md."""
    product = np.multiply(weight_scales, node.input().scale, dtype="f8" if form == "D" else "f4")
    scales = np.divide(product, node.output.scale, dtype="f4" if form == "F" else "f8")
    if not np.all(scales < 2**30):
        raise ValueError(f"its scales multiply sums by {scales.max()}, which is out of range")
    return np.asarray(scales)


def _arithmetic(node: Node, match: str) -> tuple[str, str, str]:
    """The rounding, the form of the scale, and whose clamp it is."""
    weights = node.input(1)
    if match == "reference":
        return "float64" if node.name == "FULLY_CONNECTED" else "double", "D", match
    if weights.dtype == np.uint8 and weights.axis:
        raise ValueError('with match="xnnpack", the quantized dimension of uint8 weights must be 0')
    if node.name == "DEPTHWISE_CONV_2D" and node.options["DepthMultiplier"] <= 0:
        raise ValueError('with match="xnnpack", the file must give its depth multiplier')
    if weights.dtype == np.int8 and weights.zero_points.any():
        return "double_up", "P", "reference"  # the delegate leaves it to an optimized kernel
    return "half_even", "F", match


def _to_codes(
    node: Node, sums: Sums, match: str, **operands: Any
) -> tuple[Callable[[Array], Array], tuple[int, int]]:
    rounding, form, clamper = _arithmetic(node, match)
    scales, clamp = _scales(node, sums.weight_scales, form), fused_clamp(node, clamper)
    output = node.output
    if rounding == "float64":
        arguments = {
            "scale_bits": to_device(scales.view(np.uint64)),
            "dtype": output.dtype.name,
            "zero_point": output.zero_point,
            "low": clamp[0],
            "high": clamp[1],
        }
        return (
            lambda x: run_op("requantize_float64", {"acc": sums(x, **operands), **arguments})
        ), clamp
    scaling: dict[str, Any] = {"scale": to_device(scales)}
    if rounding != "half_even":
        scaling = dict(zip(("multiplier", "shift"), quantize_multiplier(**scaling), strict=True))
    stage = Requantize(
        **scaling, zero_point=output.zero_point, dtype=output.dtype, rounding=rounding, clamp=clamp
    )
    return functools.partial(sums, output=stage, **operands), clamp


def _product(node: Node, match: str) -> Step:
    x, weights, output = node.input(), node.input(1), node.output
    if x.dtype == np.float32 and weights.dtype == np.int8:
        return dynamic_range_step(node, match)
    require_types([x, weights, output], *BYTES)
    low, high = _dtypes.limits(output.dtype.name)
    if not low <= output.zero_point <= high:
        raise ValueError(f"its output's zero point {output.zero_point} is no {output.dtype}")
    sums = Sums(node)
    bias = None if node.optional(2) is None else to_device(node.constant(2, "int32").ravel())
    operands: dict[str, Any] = {"zero_point": x.zero_point, "bias": bias}
    to_codes, clamp = _to_codes(node, sums, match, **operands)

    def run(codes: Array) -> Array:
        return to_codes(sums.rows(codes)).reshape(len(codes), *sums.result_shape)

    def explain_output(codes: Array, observed: NDArray[Any]) -> Explanation:
        rows = sums.rows(codes)
        acc = sums(rows, **operands).numpy()
        return explain(
            acc,
            observed.reshape(acc.shape),
            (x.scale, sums.weight_scales, output.scale),
            output.zero_point,
            clamp=clamp,
            **sums.operands(rows, x.zero_point),
        )

    return Step([x], run, explain=explain_output)


OPERATORS: dict[str, Prepare] = dict.fromkeys(
    ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), _product
)
