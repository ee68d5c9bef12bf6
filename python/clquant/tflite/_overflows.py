"""Nodes whose output has so small a scale that LiteRT's fixed point overflows.

A tensor that was all zeros in calibration may get any small scale, such as 3e-35. LiteRT then
shifts by more than 31 bits, and what it gives is up to the processor.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from clquant._models._graph import BYTES, Node
from clquant._models._steps import Step
from clquant.tflite._fixed_point import wrapped_product
from clquant.tflite._steps import CODES, SATURATING, Kernels, Prepare

_IN_NN = """ABS ADD CONCATENATION ELU GELU HARD_SWISH LEAKY_RELU MEAN MUL QUANTIZE RELU RELU6
RELU_0_TO_1 RELU_N1_TO_1 SUB"""
_PRODUCTS = "BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MUL TRANSPOSE_CONV"

# From the inputs' scales to the value of one step of what is rescaled.
_STEPS: dict[str, Callable[[Sequence[float]], float]] = {
    **dict.fromkeys([*_IN_NN.split(), "SUM"], max),
    **dict.fromkeys(_PRODUCTS.split(), math.prod),
    "PRELU": lambda scales: max(scales[0], math.prod(scales)),
    "RSQRT": lambda scales: 1 / math.sqrt(scales[0]),
    "SQUARED_DIFFERENCE": lambda scales: max(scales) ** 2,
}
_WRAPPING = 2.0**15  # from this factor on, a shifted product of two bytes may pass 32 bits


def with_any_scales(prepare: Prepare, node: Node, kernels: Kernels) -> Step:
    """Follows the reference MUL, where public models have such scales. The others saturate."""
    coded = [each for each in node.operands if each and each.dtype.name in CODES]
    scales = [float(each.scales.max()) for each in coded if each.scales.size]
    if node.name not in _STEPS or not scales or node.output.scales.size != 1:
        return prepare(node, kernels)
    step = _STEPS[node.name](scales)
    factor = step / float(node.output.scale)
    if (
        (node.name, kernels) == ("MUL", "reference")
        and coded[0].dtype.name in BYTES
        and factor >= _WRAPPING
    ):
        return wrapped_product(node)
    if not factor > SATURATING:
        return prepare(node, kernels)
    if node.name in _IN_NN.split():  # which takes no greater factor, and needs none to saturate
        with np.errstate(over="ignore"):
            coarser = np.array([step / SATURATING], np.float32)
        node = replace(node, outputs=(replace(node.output, scales=coarser),))
    return replace(prepare(node, kernels), exact=False)
