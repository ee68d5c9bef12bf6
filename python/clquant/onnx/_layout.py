"""Keeps images channels-last in memory, while their tensors have the file's order of axes.

A convolution's result is a view with ONNX's axes over memory that has the channels last. Other
steps work in the order in which their operands lie, and give such a view again. So no transpose
runs between them, and a file's own Transpose only changes strides.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._models._steps import aligned, along
from clquant._ops.general import permuted, viewed
from clquant._runtime._array import Array


def _strides(x: Array | NDArray[Any]) -> Sequence[int]:
    """Integers that follow from constants come as NumPy's."""
    return x._view.strides if isinstance(x, Array) else x.strides


def _stored_size(x: Array) -> int:
    axes = zip(x.shape[1:], _strides(x)[1:], strict=True)
    return math.prod(size for size, stride in axes if stride)


class Turned:
    """Operands in the order of the largest one's memory. Where the batch's axis or the model's
    first has a size of 1 it is left out, so that neighbours see one shape and can be fused."""

    def __init__(self, operands: Sequence[Array], *, changes_first: bool = False) -> None:
        ndim = max(x.ndim for x in operands)
        whole = [aligned(x, ndim) for x in operands]
        strides = _strides(max(whole, key=_stored_size))
        inner = sorted(range(2, ndim), key=lambda axis: -abs(strides[axis]))
        self._order = [*range(min(ndim, 2)), *inner]
        self._dropped = None
        if ndim > 1 and not changes_first and all(x.shape[1] == 1 for x in whole):
            self._dropped = 1
        elif ndim > 1 and len(whole[0]) == 1:
            self._dropped = 0
        self.shapes = [tuple(x.shape[axis] for axis in self._order[1:]) for x in whole]
        """Those of one input."""
        self.operands = [self._without_dropped(permuted(x, self._order)) for x in whole]

    def _without_dropped(self, x: Array) -> Array:
        return x if self._dropped is None else x[along(self._dropped, 0)]

    def axis(self, batch_axis: int) -> int:
        """Where an axis is in the operands."""
        return self._order.index(batch_axis) - (self._dropped is not None)

    def each_axis(self, values: Sequence[Any]) -> list[Any]:
        """A value for each of the axes, the batch's among them, in the operands' order."""
        return [values[axis] for axis in self._order if axis != self._dropped]

    def back(self, result: Array) -> Array:
        if self._dropped is not None:
            result = result[along(self._dropped, None)]
        back: Array = permuted(result, np.argsort(self._order).tolist())
        return back


def as_they_lie(function: Callable[..., Array]) -> Callable[..., Array]:
    """For a function of each element."""

    def run(*operands: Array) -> Array:
        turned = Turned(operands)
        return turned.back(function(*turned.operands))

    return run


def along_the_last(function: Callable[..., Any], axis: int) -> Callable[..., Any]:
    """Gives a function this axis of its operands as their last, and puts it back in its results."""

    def swapped(x: Any) -> Any:
        return viewed(x, lambda values: values.swapaxes(axis, -1))

    def run(*operands: Array) -> Any:
        results = function(*map(swapped, operands))
        return list(map(swapped, results)) if isinstance(results, list) else swapped(results)

    return run


def with_channels_last(x: Any) -> Any:
    """From `[batch, N, C, ...]`."""
    return permuted(x, (0, 1, *range(3, x.ndim), 2))


def with_channels_first(x: Any) -> Any:
    return permuted(x, (0, 1, x.ndim - 1, *range(2, x.ndim - 1)))


def channels_last(
    function: Callable[[Any], Any], is_so_already: bool = False
) -> Callable[[Any], Any]:
    """Gives a function of `[N, H, W, C]` images of two axes, or of one as a single row."""

    def run(x: Any) -> Any:
        is_row = x.ndim == 4
        x = x if is_so_already else with_channels_last(x)
        x = x[:, :, None] if is_row else x
        count, each, *image = x.shape
        joined = x[:, 0] if each == 1 else x[0] if count == 1 else x.reshape(count * each, *image)
        result = function(joined)
        y = result.reshape(count, each, *result.shape[1 + is_row :])
        return y if is_so_already else with_channels_first(y)

    return run
