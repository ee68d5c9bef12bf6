"""What an operator becomes at load, and what the families of operators share.

On the device every tensor has one more axis in front, which runs over the inputs of a batch. So
whatever an operator does to a model's own first axis, the inputs stay apart.

A step's constants are NumPy arrays, and its calls are traced into a graph, so it needs no device.

A function that prepares a step raises ValueError for what it does not support, with a message that
reads well after the operator's name.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from clquant._explain import Explanation
from clquant._graph import Traced
from clquant._models._graph import Tensor
from clquant._ops.general import broadcast
from clquant._runtime._array import Array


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
    exact: bool = True
    """Whether it gives the runtime's bits, if its operands have them."""
    known: Sequence[NDArray[Any]] | None = None
    """Its outputs, if they follow from constants and shapes alone. It is then not traced."""


def batch_axis(axis: int, rank: int) -> int:
    """Where a tensor's axis is on the device."""
    if not -rank <= axis < rank:
        raise ValueError(f"it names axis {axis} of {rank}")
    return axis % rank + 1


def axis_from_end(axis: int, rank: int) -> int:
    """It names the same axis with and without `as_images`."""
    return batch_axis(axis, rank) - rank - 1


def aligned(x: Any, ndim: int) -> Any:
    """With new axes after the batch's, as broadcasting adds them."""
    return x[(slice(None), *[None] * (ndim - x.ndim))]


def along(axis: int, index: int | slice | None) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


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


def tiled(x: Any, repeats: Sequence[int]) -> Any:
    pairs = list(zip(repeats, x.shape[1:], strict=True))
    spaced = x[(slice(None), *(None, slice(None)) * len(pairs))]
    repeated = broadcast(spaced, (len(x), *itertools.chain(*pairs)))
    return repeated.reshape(len(x), *map(math.prod, pairs))


def constant_beside(x: Array, values: Any) -> Any:
    """A call on these values is traced if one on `x` is, and then runs as the graph is built."""
    return x._tracer.constant(values) if isinstance(x, Traced) else values
