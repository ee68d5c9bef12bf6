"""The matrix products that ONNX Runtime leaves in float."""

from __future__ import annotations

from typing import Any

import numpy as np

from clquant._models._graph import Node, require_types
from clquant._models._steps import Step, aligned
from clquant._ops import general
from clquant._ops.gemm import gemm
from clquant._runtime._array import Array
from clquant.onnx._products import as_matrices, as_rows, product_shape, transposed_if
from clquant.onnx._steps import Prepare


def _matrix_product(node: Node, match: str) -> Step:
    require_types([each for each in node.operands if each], "float32")
    a, b = node.input(), node.input(1)
    shape = product_shape(node, a, b)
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
