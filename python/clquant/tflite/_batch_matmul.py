"""BATCH_MATMUL, either of whose operands may be computed."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from clquant import nn
from clquant._models._graph import Node, Tensor, require_types
from clquant._models._steps import Step, aligned
from clquant._ops.accumulator import Accumulator
from clquant._ops.general import broadcast, permuted
from clquant._ops.matmul import matmul
from clquant.tflite._dynamic_range import dynamic_range_step
from clquant.tflite._operands import step_on
from clquant.tflite._products import output_scales, output_stage
from clquant.tflite._steps import Kernels, Prepare, fused_clamp


def _turned(x: Any, turns: bool) -> Any:
    return permuted(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)) if turns else x


def _shape(tensor: Tensor, turns: bool) -> tuple[int, ...]:
    *stack, rows, columns = tensor.shape
    return (*stack, columns, rows) if turns else tensor.shape


def _check_stacks(node: Node) -> None:
    """LiteRT's own kernel finds a row's scale, and a column's sum, by one axis of the stack."""
    a, b = (node.input(place).shape[:-2] for place in (0, 1))
    if not node.options["AdjX"] and b[-1:] == (1,):
        a = a[:-1]  # which it joins with the rows
    is_wrong = sum(size > 1 for size in a) > 1
    if node.options["AsymmetricQuantizeInputs"]:
        is_wrong |= sum(size > 1 for size in b) > 1 or (len(b) > 2 and b[0] > 1)
    if is_wrong:
        raise ValueError("LiteRT's own kernel mixes up the matrices of a stack with several axes")


def _dynamic_range(node: Node, kernels: Kernels) -> Step:
    """Each of the weights' matrices is a fully connected layer."""
    a, weights, turns = node.input(0), node.input(1), node.options["AdjX"]
    codes = _turned(node.constant(1, "int8"), not node.options["AdjY"])
    if weights.scales.size > 1 and weights.axis != codes.ndim - 1 - node.options["AdjY"]:
        raise ValueError("its weights need one scale, or one for each column of the result")
    if kernels != "xnnpack":
        _check_stacks(node)
    *own, rows, depth = _shape(a, turns)
    stack = np.broadcast_shapes(tuple(own), codes.shape[:-2])
    is_shared = codes[..., 0, 0].size == 1
    x = replace(a, shape=(*stack, rows, depth) if is_shared else (rows, depth))
    matrices = codes if is_shared else np.broadcast_to(codes, (*stack, *codes.shape[-2:]))

    def layer(matrix: Any) -> Step:
        operands = x, replace(weights, shape=matrix.shape, data=matrix, axis=0)
        options = defaultdict(int, node.options, KeepNumDims=True)
        return dynamic_range_step(
            replace(node, name="FULLY_CONNECTED", operands=operands, options=options), kernels
        )

    layers = [layer(each) for each in matrices.reshape(-1, *codes.shape[-2:])]

    def run(floats: Any) -> Any:
        turned = aligned(_turned(floats, turns), len(stack) + 3)
        parts = broadcast(turned, (len(floats), *stack, rows, depth))
        if is_shared:
            return layers[0].run(parts)
        places = zip(layers, np.ndindex(stack), strict=True)
        results: list[Any] = [each.run(parts[(slice(None), *at)]) for each, at in places]
        return nn.concatenate(results, 1).reshape(len(floats), *stack, rows, codes.shape[-2])

    return Step([a], run)


def _batch_matmul(node: Node, kernels: Kernels) -> Step:
    a, b, output = node.input(0), node.input(1), node.output
    turns = bool(node.options["AdjX"]), bool(node.options["AdjY"])
    if min(len(a.shape), len(b.shape)) < 2 or _shape(a, turns[0])[-1] != _shape(b, turns[1])[-2]:
        raise ValueError(f"its operands have the shapes {a.shape} and {b.shape}")
    if a.dtype == np.float32 and b.dtype == np.int8:
        return _dynamic_range(node, kernels)
    require_types([a], "int8", "int16")
    require_types([b], *sorted({"int8", a.dtype.name}))
    if b.scales.size > 1:
        raise ValueError("its second operand has several scales, for which LiteRT gives only zeros")
    is_wide = a.dtype == np.int16
    options: dict[str, Any] = {"accumulator": Accumulator(64 if is_wide else 32, "wrap")}
    if is_wide or output.dtype != np.int32:  # plain sums ignore the zero points
        require_types([a, output], a.dtype.name)
        scales = output_scales(node, np.array([b.scale]), kernels)
        rounding = "shortened" if is_wide else "half_even" if kernels == "xnnpack" else "double"
        options["output"] = output_stage(output, scales, rounding, fused_clamp(node, kernels))
        options.update(a_zero_point=a.zero_point, b_zero_point=b.zero_point)
    return step_on([a, b], lambda *pair: matmul(*map(_turned, pair, turns), **options), aligns=True)


OPERATORS: dict[str, Prepare] = {"BATCH_MATMUL": _batch_matmul}
