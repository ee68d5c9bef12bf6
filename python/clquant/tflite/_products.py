"""CONV_2D, DEPTHWISE_CONV_2D and FULLY_CONNECTED: their sums, and the stages to codes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes
from clquant._explain import Explanation, explain
from clquant._models._graph import BYTES, Node, Tensor, require_types
from clquant._models._steps import Step
from clquant._ops.epilogue import Requantize, requantize
from clquant._runtime._array import Array
from clquant.nn._fixed_point import shortened, split, times
from clquant.tflite._dynamic_range import dynamic_range_step
from clquant.tflite._steps import SATURATING, Clamp, Kernels, Prepare, fused_clamp, in_groups
from clquant.tflite._sums import Sums

INT32 = 2  # among the schema's types


def output_scales(node: Node, weight_scales: NDArray[np.float32], kernels: Kernels) -> NDArray[Any]:
    """input * weight / output, which the delegate forms in float32 and the others in float64."""
    dtype = np.float32 if kernels == "xnnpack" else np.float64
    with np.errstate(over="ignore", under="ignore"):
        product = np.multiply(weight_scales, node.input().scale, dtype=dtype)
        scales = np.divide(product, node.output.scale, dtype=dtype)
    return np.asarray(np.minimum(scales, dtype(SATURATING)))


def sum_bits(node: Node, kernels: Kernels) -> int:
    bias = node.optional(2)
    if node.input().dtype != np.int16:
        return 32
    if node.input(1).dtype == np.int16:
        return 64
    if bias is not None:
        return 32 if bias.dtype == np.int32 else 64
    declared = node.options["QuantizedBiasType"]
    is_optimized = kernels == "optimized" and node.name == "FULLY_CONNECTED"
    has_zero_point = node.input(1).zero_points.any()
    return 32 if declared == INT32 or (is_optimized and not (declared or has_zero_point)) else 64


def _int16_rounding(node: Node, kernels: Kernels, bits: int) -> str:
    weights = node.input(1)
    is_optimized = kernels == "optimized" and bits == 32 and not weights.zero_points.any()
    if node.name == "FULLY_CONNECTED" and weights.dtype == np.int8:
        return "double_up" if is_optimized else "float64"
    if bits == 64:
        return "shortened"
    is_dense = node.name == "CONV_2D" and weights.shape[3] == node.input().shape[3]
    return "double_up" if is_optimized and is_dense else "double"


def _rounding(node: Node, kernels: Kernels, bits: int) -> str:
    """One of Requantize's, "shortened" or "double_up_in_eights"."""
    weights = node.input(1)
    if node.input().dtype == np.int16:
        return _int16_rounding(node, kernels, bits)
    if kernels == "xnnpack":
        return "half_even"
    if node.name == "FULLY_CONNECTED":
        return "float64" if kernels == "reference" else "double_up"
    if kernels == "reference":
        return "double"
    if node.name == "CONV_2D":  # LiteRT has no optimized kernel for channels in groups
        return "double_up" if weights.shape[3] == node.input().shape[3] else "double"
    return "double_up_in_eights" if weights.dtype == np.int8 else "double"


def _single_is_float64(scale: float, steps: range) -> bool:
    """Whether "single" gives each of these steps from the very same sums as float64 does.

    Both roundings only rise with the sum. So they agree on all sums if they agree round each tie.
    """
    if not 2.0**-31 < scale < 0.5:
        return False
    ties = np.rint((np.arange(steps.start, steps.stop - 1) + 0.5) / scale)
    sums = np.clip(ties[:, None] + (-1, 0, 1), *_dtypes.limits("int32")).astype(np.int64)
    fractions, whole = np.modf(sums * scale)
    multiplier, shift = split(scale)
    return np.array_equal(times(sums, multiplier, 31 - shift), whole + np.trunc(2 * fractions))


def output_stage(output: Tensor, scales: NDArray[Any], rounding: str, clamp: Clamp) -> Requantize:
    scaling: dict[str, Any]
    if rounding in ("half_even", "float64"):
        # A stage takes no scale of 0. The least normal one also rounds every sum to 0.
        scaling = {"scale": np.maximum(scales, np.finfo(np.float32).tiny)}
    else:
        multiplier, shift = np.array([*zip(*map(split, scales.tolist()), strict=True)], np.int32)
        if rounding == "shortened":
            rounding, multiplier = "single", np.array([*map(shortened, multiplier.tolist())])
        scaling = {"multiplier": multiplier, "shift": shift}
    return Requantize(
        **scaling, zero_point=output.zero_point, dtype=output.dtype, rounding=rounding, clamp=clamp
    )


def _to_codes(
    node: Node, sums: Sums, kernels: Kernels, **operands: Any
) -> Callable[[Array], Array]:
    rounding = _rounding(node, kernels, sums.bits)
    scales, clamp = output_scales(node, sums.weight_scales, kernels), fused_clamp(node, kernels)
    output = node.output
    steps = range(clamp.low - output.zero_point, clamp.high - output.zero_point + 1)
    if (
        rounding == "float64"
        and output.dtype.name in BYTES
        and all(_single_is_float64(each, steps) for each in set(scales.tolist()))
    ):
        rounding = "single"  # which is faster, and fuses further
    if rounding != "double_up_in_eights":
        return functools.partial(
            sums, output=output_stage(output, scales, rounding, clamp), **operands
        )

    def for_channels(cut: slice, grouped: bool) -> Callable[[Array], Array]:
        stage = output_stage(output, scales[cut], "double_up" if grouped else "double", clamp)
        return lambda acc: requantize(acc, stage)

    to_codes = in_groups(len(scales), 8, for_channels)
    return lambda x: to_codes(sums(x, **operands))


def _product(node: Node, kernels: Kernels) -> Step:
    x, weights, output = node.input(), node.input(1), node.output
    if node.name == "DEPTHWISE_CONV_2D" and weights._is_int4 and x.dtype != np.int8:
        raise ValueError(f"LiteRT misreads its int4 weights, since its data are {x.dtype}")
    if x.dtype == np.float32 and weights.dtype == np.int8:
        return dynamic_range_step(node, kernels)
    if x.dtype == np.int16:
        require_types([x, output], "int16")
        require_types([weights], "int8", *["int16"] * (node.name == "FULLY_CONNECTED"))
    else:
        require_types([x, weights, output], *BYTES)
    low, high = _dtypes.limits(output.dtype.name)
    if not low <= output.zero_point <= high:
        raise ValueError(f"its output's zero point {output.zero_point} is no {output.dtype}")
    sums = Sums(node, sum_bits(node, kernels))
    bias = (
        None if node.optional(2) is None else node.constant(2, "int32", f"int{sums.bits}").ravel()
    )
    operands: dict[str, Any] = {"zero_point": x.zero_point, "bias": bias}
    to_codes = _to_codes(node, sums, kernels, **operands)

    def run(codes: Array) -> Array:
        return to_codes(sums.rows(codes)).reshape(len(codes), *sums.result_shape)

    def explain_output(codes: NDArray[Any], observed: NDArray[Any]) -> Explanation:
        rows = sums.rows(codes)
        acc = sums(rows, **operands)
        return explain(
            acc,
            observed.reshape(acc.shape),
            (x.scale, sums.weight_scales, output.scale),
            output.zero_point,
            clamp=fused_clamp(node, kernels),
            **sums.operands(rows, x.zero_point),
        )

    return Step([x], run, explain=explain_output if x.dtype.name in BYTES else None)


OPERATORS: dict[str, Prepare] = dict.fromkeys(
    ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), _product
)
