"""The geometry of a convolution or a pool, from a node's attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from clquant import nn
from clquant._models._graph import Node
from clquant._ops.general import viewed


class Window(NamedTuple):
    """Along one axis of an image."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    overhang: int = 0  # what ceil_mode adds after that

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1


def for_each_axis(node: Node, name: str, count: int, usual: int) -> list[int]:
    values = [int(each) for each in node.options.get(name) or [usual] * count]
    if len(values) != count or not all(usual <= each < 2**31 for each in values):
        raise ValueError(f"its {name} are {values}, where it takes {count} of at least {usual}")
    return values


def image_sizes(node: Node) -> tuple[int, ...]:
    shape = node.input().shape
    if len(shape) < 3:
        raise ValueError(f"its input has shape {shape}, and is no image")
    return shape[1:-1] if is_channels_last(node) else shape[2:]


def is_channels_last(node: Node) -> bool:
    return node.name == "NhwcMaxPool" or bool(node.options.get("channels_last"))


def _padded(node: Node, window: Window, length: int) -> Window:
    mode = node.options.get("auto_pad") or "NOTSET"
    if mode == "VALID":
        window = window._replace(before=0, after=0)
    elif mode in ("SAME_UPPER", "SAME_LOWER"):
        total = max(window.span - 1 - (length - 1) % window.stride, 0)
        before = (total + (mode == "SAME_LOWER")) // 2
        window = window._replace(before=before, after=total - before)
    elif mode != "NOTSET":
        raise ValueError(f"its auto_pad is {mode!r}")
    room = window.before + length + window.after - window.span
    overhang = -room % window.stride if node.options.get("ceil_mode") else 0
    if room + overhang >= window.before + length:  # no window starts beyond the image
        overhang = 0
    if room + overhang < 0:
        raise ValueError(f"its window of {window.span} does not fit in a length of {length}")
    return window._replace(overhang=overhang)


def windows(node: Node, sizes: Sequence[int] | None = None) -> list[Window]:
    """`sizes` are those of a convolution's filters."""
    lengths = image_sizes(node)
    count = len(lengths)
    stated = list(node.options.get("kernel_shape") or sizes or [])
    if len(stated) != count or min(stated) < 1 or stated != list(sizes or stated):
        raise ValueError(f"its window has shape {stated}, for an image of {lengths}")
    strides, dilations = (for_each_axis(node, name, count, 1) for name in ("strides", "dilations"))
    pads = for_each_axis(node, "pads", 2 * count, 0)
    given = map(Window, stated, strides, dilations, pads[:count], pads[count:])
    return [_padded(node, window, length) for window, length in zip(given, lengths, strict=True)]


def taps(x: Any, found: Sequence[Window], first_axis: int, padding: float) -> Any:
    """A view of the padded values, with new axes at the end that run over each window."""
    axes = tuple(range(first_axis, first_axis + len(found)))
    sides = dict(
        zip(axes, ((each.before, each.after + each.overhang) for each in found), strict=True)
    )
    widths = [sides.get(axis, (0, 0)) for axis in range(x.ndim)]
    strides = dict(zip(axes, (each.stride for each in found), strict=True))
    steps = [strides.get(axis) for axis in range(x.ndim)] + [each.dilation for each in found]
    spans, index = tuple(each.span for each in found), tuple(slice(None, None, by) for by in steps)
    padded = nn.pad(x, widths, padding) if np.any(widths) else x
    return viewed(padded, lambda values: sliding_window_view(values, spans, axes)[index])


def in_a_plane(found: Sequence[Window]) -> Sequence[Window]:
    if len(found) > 2:
        raise ValueError(f"its images have {len(found)} axes, where it takes one or two")
    return [Window(1), *found][-2:]


def placement(plane: Sequence[Window]) -> dict[str, Any]:
    """As `conv2d` and the pools take it."""
    return {
        "stride": tuple(each.stride for each in plane),
        "padding": tuple((each.before, each.after + each.overhang) for each in plane),
    }
