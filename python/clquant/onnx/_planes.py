"""A convolution of one to three axes as one of `conv2d`'s two.

A volume's last axis joins the batch, and its taps join the channels. The products keep their order,
which matters where pairs of them saturate.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant import nn
from clquant._models._graph import Node
from clquant._ops.conv import conv2d
from clquant._ops.general import broadcast, permuted
from clquant._runtime._array import Array
from clquant.onnx._windows import Window, in_a_plane, placement, taps, windows


def _taps_of_rows(x: Any, window: Window, zero_point: Any) -> Any:
    if not isinstance(zero_point, Array):
        return taps(x, [window], 3, int(zero_point))
    before, after = (
        broadcast(zero_point, (*x.shape[:3], width, x.shape[4]))
        for width in (window.before, window.after)
    )
    return taps(nn.concatenate([before, x, after], 3), [window._replace(before=0, after=0)], 3, 0)


class Planes:
    def __init__(self, node: Node, weights: NDArray[Any]) -> None:
        if weights.ndim != len(node.input().shape) or not weights.size or weights.ndim > 5:
            raise ValueError(
                f"its weights have shape {weights.shape} and its input {node.input().shape}"
            )
        found = windows(node, weights.shape[2:])
        plane, self._rest = in_a_plane(found[:2]), found[2:]
        sizes = (each.size for each in plane)
        self._filters = np.moveaxis(weights, 1, -1).reshape(len(weights), *sizes, -1)
        self._groups = node.options.get("group", 1)
        self._geometry = {**placement(plane), "dilation": tuple(each.dilation for each in plane)}

    def convolved(self, x: Any, x_zero_point: Any, **options: Any) -> Any:
        """x has its channels last, and a row as an image of one. The options are `conv2d`'s."""
        options.update(self._geometry, x_zero_point=x_zero_point, groups=self._groups)
        if not self._rest:
            return conv2d(x, self._filters, **options)
        rows = _taps_of_rows(x, self._rest[0], x_zero_point)
        count, depth, height, width, channels, size = rows.shape
        grouped = rows.reshape(*rows.shape[:4], self._groups, channels // self._groups, size)
        images = permuted(grouped, (0, 3, 1, 2, 4, 6, 5))
        shape = count * width, depth, height, math.prod(images.shape[4:])
        result = conv2d(images.reshape(shape), self._filters, **options)
        return permuted(result.reshape(count, width, *result.shape[1:]), (0, 2, 3, 1, 4))
