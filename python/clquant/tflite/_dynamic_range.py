"""Products with float data and int8 weights, which quantize each row or image as it comes."""

from __future__ import annotations

import math

import numpy as np

from clquant._runtime._array import Array, to_device
from clquant._runtime._call import run_op
from clquant.tflite._graph import Node, require_types
from clquant.tflite._steps import Step, fused_bounds
from clquant.tflite._sums import Sums


def _arithmetic(node: Node, match: str) -> tuple[str, str]:
    """How rows are quantized, and the order in which sums meet their two scales."""
    weights = node.input(1)
    if node.name == "DEPTHWISE_CONV_2D":
        if match == "reference":
            return "asymmetric", "scales_first"
        # The delegate leaves it to an optimized kernel, which takes channels four at a time.
        if weights.shape[3] % 4:
            raise ValueError(
                'with float data and match="xnnpack", its channels must be a multiple of 4'
            )
        return "asymmetric", "weight_first"
    if match == "xnnpack":
        return "xnnpack", "fused"
    if node.name == "FULLY_CONNECTED":
        asymmetric = node.options["AsymmetricQuantizeInputs"]
        return "asymmetric" if asymmetric else "symmetric", "scales_first"
    if np.ptp(weights.scales) or weights.shape[3] != node.input().shape[3]:
        return "asymmetric", "weight_first"
    return "symmetric", "scales_first"


def dynamic_range_step(node: Node, match: str) -> Step:
    require_types([node.input(), node.output], "float32")
    sums = Sums(node)
    scheme, order = _arithmetic(node, match)
    low, high = fused_bounds(node)
    channels = len(sums.weight_scales)
    no_bias = node.optional(2) is None
    bias = np.zeros(channels, np.float32) if no_bias else node.constant(2, "float32").ravel()
    # What a zero point of 1 adds to each sum. Near a padded edge it is less.
    weight_sums = sums(to_device(np.ones((1, *sums.row_shape), np.int8))).reshape(-1, channels)
    arguments = {
        "weight_sums": weight_sums,
        "weight_scale": to_device(sums.weight_scales),
        "bias": to_device(bias),
        "order": order,
        "low": low,
        "high": high,
    }

    def run(x: Array) -> Array:
        rows = sums.rows(x)
        flat = rows.reshape(len(rows), math.prod(sums.row_shape))
        codes, parameters = run_op("dynamic_codes", {"x": flat, "scheme": scheme})
        acc = sums(codes.reshape(rows.shape)).reshape(len(rows), *weight_sums.shape)
        operands = {"acc": acc, "row_parameters": parameters, **arguments}
        floats: Array = run_op("dynamic_floats", operands)
        return floats.reshape(len(x), *sums.result_shape)

    return Step([node.input()], run)
