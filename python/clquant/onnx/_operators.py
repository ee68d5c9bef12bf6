"""The table of operators, and the step of a node."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from clquant._models._graph import Node
from clquant._models._steps import Step
from clquant.onnx import (
    _elementwise,
    _float_convolution,
    _float_pairs,
    _float_products,
    _indexing,
    _movement,
    _normalizations,
    _pools,
    _products,
    _qlinear,
    _quantizing,
    _reductions,
    _resize,
    _settled_convolution,
    _sizes,
    _transposed_convolution,
)
from clquant.onnx._steps import EXACT, Prepare

ELEMENTWISE = tuple(_elementwise.OPERATORS)
OPERATORS: dict[str, Prepare] = {
    name: function
    for family in (
        *(_elementwise, _float_convolution, _float_products, _movement, _pools, _products),
        *(_float_pairs, _qlinear, _quantizing, _reductions, _resize, _settled_convolution, _sizes),
        *(_indexing, _normalizations, _transposed_convolution),
    )
    for name, function in family.OPERATORS.items()
}

_MOST_FOLDED = 1 << 26  # values. The device works out larger constants, as it builds a graph


def lack(node: Node) -> str | None:
    return None if node.name in OPERATORS else "this operator is not implemented"


@np.errstate(all="ignore")
def step_on_host(node: Node, match: str = EXACT) -> Step:
    """With its outputs as `known`, if they follow from constants and shapes."""
    step = OPERATORS[node.name](node, match)
    operands = [each._known[None] for each in step.reads if each._known is not None]
    if step.known is not None or step.fold is None or len(operands) < len(step.reads):
        return step
    if _bound(node, step) > _MOST_FOLDED:
        return step
    results = step.fold(*operands)
    results = results if isinstance(results, list) else [results]
    typed = zip(results, node.outputs, strict=True)
    return replace(step, known=[x[0, ...].astype(each.dtype, copy=False) for x, each in typed])


def _bound(node: Node, step: Step) -> int:
    """On the size of a result."""
    shapes = [each.shape for each in step.reads]
    if node.name in ELEMENTWISE:
        return math.prod(np.broadcast_shapes(*shapes))
    sizes = list(map(math.prod, shapes))
    return sum(sizes) if node.name == "Concat" else math.prod(sizes)


def prepare(node: Node, match: str) -> Step:
    step = step_on_host(node, match)
    return step if step.exact else replace(step, known=None)
