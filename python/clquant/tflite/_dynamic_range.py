"""Products with float data and int8 weights, which quantize each row or image as it comes."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from clquant._models._graph import Node, require_types
from clquant._models._steps import Step, constant_beside
from clquant._runtime._array import Array
from clquant._runtime._call import run_op
from clquant.tflite._steps import Kernels, fused_bounds
from clquant.tflite._sums import Sums


class _Arithmetic(NamedTuple):
    scheme: str  # how rows are quantized
    order: str  # in which sums meet their two scales


def _arithmetic(node: Node, kernels: Kernels) -> _Arithmetic:
    weights = node.input(1)
    if kernels == "xnnpack":
        return _Arithmetic("xnnpack", "fused")
    if node.name == "DEPTHWISE_CONV_2D":
        order = "scales_first" if kernels == "reference" else "weight_first_in_fours"
        return _Arithmetic("asymmetric", order)
    if node.name == "TRANSPOSE_CONV":
        return _Arithmetic("asymmetric", "weight_first")
    if node.name == "FULLY_CONNECTED":
        asymmetric = node.options["AsymmetricQuantizeInputs"]
        return _Arithmetic("asymmetric" if asymmetric else "symmetric", "scales_first")
    is_grouped = weights.shape[3] != node.input().shape[3]
    if not (is_grouped or np.ptp(weights.scales)):
        return _Arithmetic("symmetric", "scales_first")
    is_optimized = kernels == "optimized" and not is_grouped
    return _Arithmetic("asymmetric", "scales_first" if is_optimized else "weight_first")


def _row_shape(node: Node, kernels: Kernels, sums: Sums) -> tuple[int, ...]:
    """Of what shares a scale. To the delegate, a pointwise convolution is fully connected."""
    pixel = (1, 1, node.input().shape[-1]) if node.name == "CONV_2D" else None
    has_no_stride = node.options["StrideH"] == node.options["StrideW"] == 1
    if kernels == "xnnpack" and pixel and has_no_stride and node.input(1).shape[1:] == pixel:
        return pixel
    return sums.row_shape


def dynamic_range_step(node: Node, kernels: Kernels) -> Step:
    require_types([node.input(), node.output], "float32")
    sums = Sums(node)
    scheme, order = _arithmetic(node, kernels)
    low, high = fused_bounds(node)
    channels = len(sums.weight_scales)
    no_bias = node.optional(2) is None
    bias = np.zeros(channels, np.float32) if no_bias else node.constant(2, "float32").ravel()
    arguments = {
        "weight_scale": sums.weight_scales,
        "bias": bias,
        "order": order,
        "low": low,
        "high": high,
    }
    row_shape = _row_shape(node, kernels, sums)
    row_size = math.prod(row_shape)

    def run(x: Array) -> Array:
        # What a zero point of 1 adds to each sum. Near a padded edge it is less.
        ones = constant_beside(x, np.ones((1, *row_shape), np.int8))
        weight_sums = sums(ones).reshape(-1, channels)
        flat = x.reshape(math.prod(x.shape) // row_size, row_size)
        codes, parameters = run_op("dynamic_codes", {"x": flat, "scheme": scheme})
        acc = sums(codes.reshape(len(flat), *row_shape)).reshape(len(flat), *weight_sums.shape)
        operands = {"acc": acc, "row_parameters": parameters, "weight_sums": weight_sums}
        floats: Array = run_op("dynamic_floats", operands | arguments)
        return floats.reshape(len(x), *sums.result_shape)

    return Step([node.input()], run)
