"""The function that prepares each operator, by the schema's name."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from clquant._models._graph import Node
from clquant._models._steps import Step
from clquant.tflite import (
    _arithmetic,
    _batch_matmul,
    _detection,
    _fixed_point,
    _indexing,
    _movement,
    _plain,
    _products,
    _recurrent,
    _reductions,
    _resizing,
    _resources,
    _svdf,
    _tables,
    _transposed,
)
from clquant.tflite._steps import CODES, SATURATING, Kernels, Prepare

# An operator in both tables has one meaning for codes, and another for plain numbers.
_ON_NUMBERS = _plain.OPERATORS | _reductions.OPERATORS
_ON_CODES = {
    **_arithmetic.OPERATORS,
    **_batch_matmul.OPERATORS,
    **_detection.OPERATORS,
    **_fixed_point.OPERATORS,
    **_indexing.OPERATORS,
    **_movement.OPERATORS,
    **_products.OPERATORS,
    **_recurrent.OPERATORS,
    **_reductions.ON_CODES,
    **_resizing.OPERATORS,
    **_resources.OPERATORS,
    **_svdf.OPERATORS,
    **_tables.OPERATORS,
    **_transposed.OPERATORS,
}


_RESCALING = """ABS ADD CONCATENATION ELU GELU HARD_SWISH LEAKY_RELU MEAN MUL QUANTIZE RELU RELU6
RELU_0_TO_1 RELU_N1_TO_1 SUB"""


def within_range(node: Node) -> Node:
    """A tensor that was all zeros in calibration may have any small scale. Beyond a point, that
    only saturates the results, and so a larger one that `clquant.nn` takes will do."""
    if node.name not in _RESCALING.split() or node.output.scales.size != 1:
        return node
    scales = [float(each.scale) for each in node.inputs if each.dtype.name in CODES]
    least = (math.prod(scales) if node.name == "MUL" else max(scales, default=0)) / SATURATING
    if not scales or node.output.scale >= least:
        return node
    return replace(node, outputs=(replace(node.output, scales=np.array([least], np.float32)),))


def _by_type(node: Node, kernels: Kernels) -> Step:
    return (_ON_CODES if node.input().dtype.name in CODES else _ON_NUMBERS)[node.name](
        node, kernels
    )


OPERATORS: dict[str, Prepare] = {
    **_ON_NUMBERS,
    **_ON_CODES,
    **dict.fromkeys(_ON_NUMBERS.keys() & _ON_CODES.keys(), _by_type),
}
