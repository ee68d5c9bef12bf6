"""What the families of TFLite's operators share. `_models/_steps.py` says what a step is."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from clquant import nn
from clquant._base import _dtypes
from clquant._models._graph import BYTES, Node, Tensor
from clquant._models._steps import Step
from clquant._runtime._array import Array
from clquant.nn import _codes

# Whose arithmetic a node follows. LiteRT's default interpreter gives a node to the XNNPACK
# delegate, or to an optimized kernel of its own if the delegate declines it.
Kernels: TypeAlias = Literal["reference", "xnnpack", "optimized"]

CODES = (*BYTES, "int16")
SATURATING = 2.0**28  # a factor that takes any step but 0 beyond all codes; a greater one overflows

RELU_BOUNDS = {
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
    "RELU_0_TO_1": (0, 1),
    "RELU_N1_TO_1": (-1, 1),
}
# By the schema's ActivationFunctionType: NONE, RELU, RELU_N1_TO_1 and RELU6.
_FUSED_BOUNDS = {0: (-math.inf, math.inf), 1: (0.0, math.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}


Prepare: TypeAlias = Callable[[Node, Kernels], Step]


class Clamp(NamedTuple):
    low: int
    high: int


def nn_match(kernels: Kernels) -> str:
    """The `match` of a `clquant.nn` function whose optimized kernel rounds as the reference."""
    return "xnnpack" if kernels == "xnnpack" else "reference"


def nn_parameters(**tensors: Tensor) -> dict[str, Any]:
    """Keywords such as x_scale and x_zero_point."""
    fields = ("scale", "zero_point")
    return {
        f"{role}_{field}": getattr(tensors[role], field) for role in tensors for field in fields
    }


def declined() -> ValueError:
    return ValueError(
        "the delegate declines it, and LiteRT's optimized kernel for it is not implemented. "
        'Load the model with match="reference"'
    )


def coding(tensor: Tensor) -> _codes.Coding:
    return _codes.coding(tensor.dtype.name, tensor.scale, tensor.zero_point, f"{tensor}: its")


def fused_bounds(node: Node) -> tuple[float, float]:
    activation = node.options["FusedActivationFunction"]
    if activation not in _FUSED_BOUNDS:
        raise ValueError("its fused activation is not one of RELU, RELU6 and RELU_N1_TO_1")
    return _FUSED_BOUNDS[activation]


def fused_clamp(node: Node, kernels: Kernels) -> Clamp:
    """The fused activation in the output's codes. The delegate breaks ties its own way."""
    output = node.output
    with np.errstate(over="ignore"):
        steps = np.array(fused_bounds(node), np.float32) / output.scale
    if kernels == "xnnpack":
        codes = np.rint(steps + np.float32(output.zero_point))
    else:
        codes = np.trunc(steps.astype(np.float64) + np.copysign(0.5, steps)) + output.zero_point
    low, high = np.clip(codes, *_dtypes.limits(output.dtype.name))
    return Clamp(int(low), int(high))


def window_options(node: Node) -> dict[str, Any]:
    stride = node.options["StrideH"], node.options["StrideW"]
    return {"stride": stride, "padding": "valid" if node.options["Padding"] else "same"}


def in_groups(
    size: int, group: int, prepare: Callable[[slice, bool], Callable[..., Array]]
) -> Callable[..., Array]:
    """Follows an optimized kernel that takes the last axis in groups, and rounds the rest of it
    otherwise. `prepare` gives the function for a cut of that axis, and is told if it is grouped."""
    end = size - size % group
    cuts = {True: slice(0, end), False: slice(end, size)}
    if not 0 < end < size:
        return prepare(slice(0, size), end > 0)
    functions = {grouped: prepare(cut, grouped) for grouped, cut in cuts.items()}
    return lambda *operands: nn.concatenate(
        [functions[each](*(x[..., cuts[each]] for x in operands)) for each in cuts], -1
    )
