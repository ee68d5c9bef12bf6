"""MaxPool of any type, and the average pools of floats."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clquant import nn
from clquant._base import _dtypes
from clquant._models._graph import BYTES, Node, require_types
from clquant._models._steps import Step, constant_beside
from clquant._ops import general
from clquant._runtime._array import Array
from clquant.onnx._float_sums import in_one_vector
from clquant.onnx._layout import channels_last, with_channels_last
from clquant.onnx._steps import Prepare
from clquant.onnx._windows import (
    Window,
    image_sizes,
    in_a_plane,
    is_channels_last,
    placement,
    taps,
    windows,
)

_LONGEST_AXIS = 1 << 24


def _reduced(function: str, x: Array, found: Sequence[Window], value: float) -> Any:
    """Of each window of `[batch, N, C, ...]`, padded with this value."""
    return general.reduce(function, taps(x, found, 3, value), range(x.ndim, x.ndim + len(found)))


def _max_pool(node: Node, match: str) -> Step:
    x, found = node.input(), windows(node)
    if len(node.outputs) > 1:
        raise ValueError("it gives indices too, which is not implemented")
    is_plain = x.dtype.name in BYTES and all(each.dilation == 1 for each in found)
    if (is_plain and len(found) < 3) or is_channels_last(node):
        if not is_plain:
            raise ValueError("it has dilations, or does not have 8-bit codes")
        plane = in_a_plane(found)
        size = tuple(each.size for each in plane)
        pool = functools.partial(nn.max_pool2d, size=size, **placement(plane))
        return Step([x], channels_last(pool, is_channels_last(node)))
    least = _dtypes.limits(x.dtype.name)[0] if x.dtype.kind in "iu" else -np.inf
    return Step([x], lambda values: _reduced("maximum", values, found, least))


def _taps_counted(window: Window, length: int, counts_padding: bool) -> Any:
    """For each place of the window along an axis."""
    ends = window.before + length + window.after
    if ends > _LONGEST_AXIS:
        raise ValueError(f"it pools an axis of {ends}, where it takes {_LONGEST_AXIS} at most")
    starts = np.arange(0, ends + window.overhang - window.span + 1, window.stride)
    low, high = (0, ends) if counts_padding else (window.before, window.before + length)
    first, last = (
        np.clip(-((starts - edge) // window.dilation), 0, window.size) for edge in (low, high)
    )
    return (last - first).astype(np.float32)


def averaging(node: Node) -> Callable[[Array], Array]:
    """Of floats that have their channels first."""
    found = windows(node)
    counts_padding = bool(node.options.get("count_include_pad"))
    if node.name == "QLinearAveragePool":  # which counts what ceil_mode adds as padding too
        found = [each._replace(after=each.after + each.overhang, overhang=0) for each in found]
    axes = zip(found, image_sizes(node), strict=True)
    counts = np.ix_(*(_taps_counted(each, length, counts_padding) for each, length in axes))

    def run(values: Array) -> Any:
        divisors = functools.reduce(
            functools.partial(general.elementwise, "multiply"),
            (constant_beside(values, each) for each in counts),
        )
        return general.elementwise("divide", _reduced("sum", values, found, 0), divisors)

    return run


def _average_pool(node: Node, match: str) -> Step:
    x = node.input()
    require_types([x], "float32")
    # With channels that fill its blocks on every x86 processor, ONNX Runtime adds in this order.
    return Step([x], averaging(node), exact=len(x.shape) == 4 and x.shape[1] % 16 == 0)


def _global_average_pool(node: Node, match: str) -> Step:
    x, image = node.input(), image_sizes(node)
    require_types([x], "float32")
    size = math.prod(image)

    def run(values: Array) -> Any:
        pixels = with_channels_last(values).reshape(len(values), x.shape[0], size, x.shape[1])
        total = in_one_vector(pixels)
        return general.elementwise("divide", total, np.float32(size))[(..., *[None] * len(image))]

    return Step([x], run)


OPERATORS: dict[str, Prepare] = {
    "AveragePool": _average_pool,
    "GlobalAveragePool": _global_average_pool,
    "MaxPool": _max_pool,
    "NhwcMaxPool": _max_pool,
}
