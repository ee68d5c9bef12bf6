"""The matrix products that ONNX Runtime leaves in float."""

from __future__ import annotations

from typing import Any

import numpy as np

from clquant import nn
from clquant._models._graph import Node, require_types
from clquant._models._steps import Step, aligned
from clquant._ops import general
from clquant._ops.gemm import gemm
from clquant._runtime._array import Array
from clquant._runtime._call import run_op
from clquant.onnx._float_convolution import ENDS_RUN, bias_of, order_of_sums
from clquant.onnx._products import as_matrices, as_rows, product_shape, transposed_if
from clquant.onnx._steps import Prepare


def _is_linear_layer(node: Node) -> bool:
    """It is a Gemm as torch exports one, whose order of sums is known and worth following."""
    options, weights, bias = node.options, node.input(1), node.optional(2)
    usual = {"transA": 0, "alpha": 1, "beta": 1}
    return (
        bool(options.get("is_plain") and options.get("transB") and node.input().exact)
        and all(options.get(name, value) == value for name, value in usual.items())
        and (weights._known is not None and weights.shape[0] > 1 and weights.shape[1] > 0)
        and (bias is None or (bias._known is not None and bias.shape == weights.shape[:1]))
    )


def _linear_layer(node: Node) -> Step:
    """One row is summed as a pixel's filters are. For more, the bias is a run ahead of the rest."""
    x, weights = node.input(), node.constant(1, "float32").T
    depth, columns = weights.shape
    bias = bias_of(node, 2, columns)
    is_one_row = x.shape[0] == 1 and not node.is_one_of_several
    order = order_of_sums(columns, 1, depth) if is_one_row else order_of_sums(2, columns, depth)
    terms = np.stack([order.terms, order.ends], axis=1)
    starts_from_bias = not is_one_row and depth > order.run_length
    if starts_from_bias:
        terms = np.vstack([[depth, ENDS_RUN], terms])
        weights, bias = np.vstack([weights, bias]), np.zeros_like(bias)
    arguments = {
        "w": weights[terms[:, 0]],
        "bias": bias,
        "starts": np.zeros(1, np.int32),
        "terms": terms.astype(np.int32),
        "fuses": int(order.fuses),
    }

    def run(values: Array) -> Any:
        rows = as_rows(values)
        rows = nn.pad(rows, [(0, 0), (0, 1)], 1) if starts_from_bias else rows
        sums = run_op("ordered_sums", {"x": rows, **arguments})
        return sums.reshape(len(values), x.shape[0], columns)

    return Step([x], run, exact=order.is_exact)


def _matrix_product(node: Node, match: str) -> Step:
    require_types([each for each in node.operands if each], "float32")
    a, b = node.input(), node.input(1)
    shape = product_shape(node, a, b)
    if _is_linear_layer(node):
        return _linear_layer(node)
    alpha, beta = (node.options.get(name, 1.0) for name in ("alpha", "beta"))
    weights = b._known if len(b.shape) == 2 else None

    def run(left: Array, right: Array, *addends: Array) -> Any:
        left = transposed_if(node, "transA", left)
        if weights is None:
            pair = as_matrices(left, transposed_if(node, "transB", right))
        else:
            pair = as_rows(left), transposed_if(node, "transB", weights)
        result = gemm(*pair, alpha=alpha).reshape(len(left), *shape)
        for addend in addends:
            scaled = general.elementwise("multiply", aligned(addend, result.ndim), np.float32(beta))
            result = general.elementwise("add", result, scaled)
        return result

    return Step([each for each in node.operands if each], run, exact=False)


OPERATORS: dict[str, Prepare] = {
    "Gemm": _matrix_product,
    "MatMul": _matrix_product,
}
