"""PRELU and SQUARED_DIFFERENCE on codes, which all of LiteRT's kernels compute alike, and a MUL
that overflows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clquant._models._graph import BYTES, Node, require_types
from clquant._models._steps import Step
from clquant._runtime._call import run_op
from clquant.nn._fixed_point import split
from clquant.tflite._operands import step_on
from clquant.tflite._steps import CODES, SATURATING, Kernels, Prepare, fused_clamp


def factor(scales: Sequence[Any], over: Any, prefix: str = "") -> dict[str, Any]:
    """The keywords for the multiplier and shift of a product of scales over another, in float64."""
    ratio = min(math.prod(map(float, scales)) / float(over), SATURATING)
    return dict(zip((f"{prefix}multiplier", f"{prefix}shift"), split(ratio), strict=True))


def _step(node: Node, **factors: Any) -> Step:
    a, b = node.input(0), node.input(1)
    options = {"function": node.name.lower(), "zero_point": node.output.zero_point, **factors}
    options.update(fused_clamp(node, "reference")._asdict())
    options.update(a_zero_point=a.zero_point, b_zero_point=b.zero_point)
    return step_on(
        [a, b], lambda a, b: run_op("fixed_point_binary", {"a": a, "b": b, **options}), aligns=True
    )


def _prelu(node: Node, kernels: Kernels) -> Step:
    x, slopes, output = node.input(0), node.input(1), node.output
    require_types([x, output], *CODES)
    require_types([slopes], "uint8" if x.dtype == np.uint8 else "int8")
    below = factor([x.scale, slopes.scale], output.scale)
    return _step(node, **factor([x.scale], output.scale, "a_"), **below)


def _squared_difference(node: Node, kernels: Kernels) -> Step:
    a, b, output = node.input(0), node.input(1), node.output
    require_types([a, b, output], "int8")
    shared = 2 * float(max(a.scale, b.scale))
    inputs = factor([a.scale], shared, "a_") | factor([b.scale], shared, "b_")
    return _step(node, **inputs, **factor([shared, shared, 2**-14], output.scale))


def wrapped_product(node: Node) -> Step:
    """An x86 processor takes a shift's count modulo 32, and drops the bits that leave an int32."""
    a, b, output = node.input(0), node.input(1), node.output
    require_types([a, b, output], *BYTES)
    multiplier, shift = split(float(a.scale) * float(b.scale) / float(output.scale))
    return _step(node, multiplier=multiplier, shift=shift % 32)


OPERATORS: dict[str, Prepare] = {"PRELU": _prelu, "SQUARED_DIFFERENCE": _squared_difference}
