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

    def run(x: Array) -> Array:
        # What a zero point of 1 adds to each sum. Near a padded edge it is less.
        ones = constant_beside(x, np.ones((1, *sums.row_shape), np.int8))
        weight_sums = sums(ones).reshape(-1, channels)
        rows = sums.rows(x)
        flat = rows.reshape(len(rows), math.prod(sums.row_shape))
        codes, parameters = run_op("dynamic_codes", {"x": flat, "scheme": scheme})
        acc = sums(codes.reshape(rows.shape)).reshape(len(rows), *weight_sums.shape)
        operands = {"acc": acc, "row_parameters": parameters, "weight_sums": weight_sums}
        floats: Array = run_op("dynamic_floats", operands | arguments)
        return floats.reshape(len(x), *sums.result_shape)

    return Step([node.input()], run)
