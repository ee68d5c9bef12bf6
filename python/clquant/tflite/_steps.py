"""What an operator becomes at load, and what the families of operators share.

On the device every tensor has one more axis in front, which runs over the inputs of a batch. So
whatever an operator does to a model's own first axis, the inputs stay apart.

A step's constants are NumPy arrays, and its calls are traced into a graph, so it needs no device.

A function that prepares a step raises ValueError for what it does not support, with a message that
reads well after the operator's name.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clquant import nn
from clquant._base import _dtypes
from clquant._explain import Explanation
from clquant._graph import Traced
from clquant._runtime._array import Array
from clquant.tflite._graph import Node, Tensor

MATCHES = ("reference", "xnnpack")

# Whose arithmetic a node follows. LiteRT's default interpreter gives a node to the XNNPACK
# delegate, or to an optimized kernel of its own if the delegate declines it.
Kernels: TypeAlias = Literal["reference", "xnnpack", "optimized"]

# By the schema's ActivationFunctionType: NONE, RELU, RELU_N1_TO_1 and RELU6.
_FUSED_BOUNDS = {0: (-math.inf, math.inf), 1: (0.0, math.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}


@dataclass(frozen=True)
class Step:
    reads: Sequence[Tensor]
    run: Callable[..., Array | list[Array]]
    """From an array for each of `reads` to one array, or to a list of them."""
    states: Sequence[Tensor] = ()
    """Variables whose last values follow the outputs in that list."""
    explain: Callable[[NDArray[Any], NDArray[Any]], Explanation] | None = None
    """From its input and someone's output to what `clq.explain` makes of them."""
    fold: Callable[..., Any] | None = None
    """`run` in NumPy, for the sizes that a model works out. Views need none."""


Prepare: TypeAlias = Callable[[Node, Kernels], Step]


class Clamp(NamedTuple):
    low: int
    high: int


def nn_match(kernels: Kernels) -> str:
    """The `match` of a `clquant.nn` function whose optimized kernel rounds as the reference."""
    return "xnnpack" if kernels == "xnnpack" else "reference"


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


def batch_axis(axis: int, rank: int) -> int:
    """Where a tensor's axis is on the device."""
    if not -rank <= axis < rank:
        raise ValueError(f"it names axis {axis} of {rank}")
    return axis % rank + 1


def axis_from_end(axis: int, rank: int) -> int:
    """It names the same axis with and without `as_images`."""
    return batch_axis(axis, rank) - rank - 1


def as_images(function: Callable[..., Array], joins: bool = True) -> Callable[..., Array]:
    """Gives a function of `[N, ...]` the batch's axis and the model's first as one, if it `joins`.

    Steps do so wherever they can. Neighbours then see a tensor in one shape, and can be fused.
    """

    def run(*operands: Array) -> Array:
        inputs, each, *_ = operands[0].shape
        result = function(
            *(x[:, 0] if each == 1 else x.reshape(inputs * each, *x.shape[2:]) for x in operands)
        )
        return result.reshape(inputs, each, *result.shape[1:])

    return run if joins else function


def in_groups(
    size: int, group: int, prepare: Callable[[slice, bool], Callable[[Array], Array]]
) -> Callable[[Array], Array]:
    """Follows an optimized kernel that takes the last axis in groups, and rounds the rest of it
    otherwise. `prepare` gives the function for a cut of that axis, and is told if it is grouped."""
    end = size - size % group
    cuts = {True: slice(0, end), False: slice(end, size)}
    if not 0 < end < size:
        return prepare(slice(0, size), end > 0)
    functions = {grouped: prepare(cut, grouped) for grouped, cut in cuts.items()}
    return lambda x: nn.concatenate([functions[each](x[..., cuts[each]]) for each in cuts], -1)


def constant_beside(x: Array, values: Any) -> Any:
    """A call on these values is traced if one on `x` is, and then runs as the graph is built."""
    return x._tracer.constant(values) if isinstance(x, Traced) else values
