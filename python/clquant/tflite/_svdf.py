"""SVDF: a fully connected layer whose last results are remembered, and filtered over time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from clquant import nn
from clquant._models._graph import Node, require_types
from clquant._models._steps import Step, constant_beside
from clquant._ops.accumulator import Accumulator
from clquant._ops.epilogue import Requantize, requantize
from clquant._ops.general import broadcast, convert, elementwise, reduce
from clquant._ops.matmul import matmul
from clquant._ops.quantize import dequantize
from clquant.tflite._dynamic_range import dynamic_range_step
from clquant.tflite._fixed_point import factor
from clquant.tflite._steps import Kernels, Prepare, fused_bounds

_Function = Callable[[Any], Any]


def _sizes(node: Node) -> tuple[int, int, int, int]:
    """Those of the state, with its filters as units of `Rank` each."""
    x, features, times, state = map(node.input, (0, 1, 2, 4))
    rank, bias = node.options["Rank"], node.optional(3)
    if {len(each.shape) for each in (x, features, times, state)} == {2} and rank > 0:
        (count, depth), (filters, memory) = x.shape, times.shape
        fits = features.shape == (filters, depth) and state.shape == (count, filters * memory)
        if (
            fits
            and memory
            and not filters % rank
            and (bias is None or bias.shape == (filters // rank,))
        ):
            return count, filters // rank, rank, memory
    shapes = ", ".join(str(each.shape) for each in node.operands if each)
    raise ValueError(f"its inputs' shapes, {shapes}, do not fit each other and the rank {rank}")


def _on_codes(node: Node, sizes: tuple[int, ...]) -> tuple[_Function, _Function]:
    """LiteRT ignores the fused activation, and the state's zero point."""
    x, features, times, state = map(node.input, (0, 1, 2, 4))
    output = node.output
    require_types([x, features, output], "int8")
    require_types([times, state], "int16")
    to_state = Requantize(
        **factor([x.scale, features.scale], state.scale), dtype=np.int16, rounding="double"
    )
    to_output = Requantize(
        **factor([state.scale, times.scale], output.scale),
        zero_point=output.zero_point,
        dtype=np.int8,
        rounding="double",
    )
    options: dict[str, Any] = {"a_zero_point": x.zero_point, "accumulator": Accumulator(32, "wrap")}
    matrix = node.constant(1, "int8").T
    weights = node.constant(2, "int16").reshape(sizes[1:]).astype(np.int32)
    bias = node.optional(3) and node.constant(3, "int32")

    def filtered(memory: Any) -> Any:
        sums = reduce("sum", elementwise("multiply", convert(memory, np.int32), weights), (-2, -1))
        return requantize(sums if bias is None else elementwise("add", sums, bias), to_output)

    return lambda codes: matmul(codes, matrix, output=to_state, **options), filtered


def _sums_in_lanes(terms: Any) -> Any:
    """LiteRT adds whole groups of four lane by lane, then the lanes, and then what is left."""
    groups = terms.shape[-1] // 4
    if groups:
        lanes = reduce("sum", terms[..., : 4 * groups].reshape(*terms.shape[:-1], groups, 4), [-2])
        terms = nn.concatenate([lanes, terms[..., 4 * groups :]], -1)
    return reduce("sum", terms, [-1])


def _on_floats(node: Node, sizes: tuple[int, ...]) -> tuple[_Function, _Function]:
    require_types([node.input(4)], "float32")
    options = defaultdict(int, AsymmetricQuantizeInputs=node.options["AsymmetricQuantizeInputs"])
    dense = replace(node, name="FULLY_CONNECTED", operands=node.operands[:2], options=options)
    require_types([node.input(1)], "int8")
    codes, scale = node.constant(2, "int8").reshape(sizes[1:]), node.input(2).scale
    bias, bounds = node.optional(3) and node.constant(3, "float32"), fused_bounds(node)

    def filtered(memory: Any) -> Any:
        weights = dequantize(constant_beside(memory, codes), scale)
        sums = reduce("sum", _sums_in_lanes(elementwise("multiply", memory, weights)), [-1])
        return elementwise("identity" if bias is None else "add", sums, bias, clamp=bounds)

    return dynamic_range_step(dense, "reference").run, filtered


def _svdf(node: Node, kernels: Kernels) -> Step:
    x, state, sizes = node.input(), node.input(4), _sizes(node)
    if not state._is_variable:
        raise ValueError("its state is not a variable")
    newest, filtered = (_on_floats if x.dtype == np.float32 else _on_codes)(node, sizes)

    def run(values: Any, before: Any = None) -> list[Any]:
        shape = len(values), *sizes
        fresh = broadcast(constant_beside(values, np.zeros((), state.dtype)), shape)
        kept = (fresh if before is None else before.reshape(shape))[..., 1:]
        memory = nn.concatenate([kept, newest(values).reshape(*shape[:-1], 1)], -1)
        return [filtered(memory), memory.reshape(len(values), *state.shape)]

    return Step([x, *node.earlier], run, states=[state])


OPERATORS: dict[str, Prepare] = {"SVDF": _svdf}
