"""The function that prepares each operator, by the schema's name."""

from __future__ import annotations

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
    _quantizing,
    _recurrent,
    _reductions,
    _resizing,
    _resources,
    _svdf,
    _tables,
    _transposed,
)
from clquant.tflite._steps import CODES, Kernels, Prepare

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
    **_quantizing.OPERATORS,
    **_recurrent.OPERATORS,
    **_reductions.ON_CODES,
    **_resizing.OPERATORS,
    **_resources.OPERATORS,
    **_svdf.OPERATORS,
    **_tables.OPERATORS,
    **_transposed.OPERATORS,
}


def _by_type(node: Node, kernels: Kernels) -> Step:
    return (_ON_CODES if node.input().dtype.name in CODES else _ON_NUMBERS)[node.name](
        node, kernels
    )


OPERATORS: dict[str, Prepare] = {
    **_ON_NUMBERS,
    **_ON_CODES,
    **dict.fromkeys(_ON_NUMBERS.keys() & _ON_CODES.keys(), _by_type),
}
