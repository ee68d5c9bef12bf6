"""The two resizes. Where each pixel is sampled follows from the sizes, and each kernel of LiteRT
works that out in its own arithmetic."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant._models._graph import Node, require_types
from clquant._models._steps import Step, as_images
from clquant._ops.general import Samples, bilinear, elementwise, gather
from clquant._runtime._array import Array
from clquant.tflite._steps import CODES, Kernels, Prepare

_F = np.float32
_LONGEST = 1 << 20  # beyond this, LiteRT's places overflow their 32 bits


class _Axis(NamedTuple):
    size: int
    resized: int
    aligns_corners: bool
    takes_centres: bool

    @property
    def ratio(self) -> tuple[int, int]:
        """Of the source's length to the result's."""
        shortened = self.aligns_corners and self.resized > 1
        return self.size - shortened, self.resized - shortened

    @property
    def scale(self) -> np.float32:
        return _F(self.ratio[0]) / _F(self.ratio[1])

    @property
    def places(self) -> NDArray[np.float32]:
        return np.arange(self.resized, dtype=_F)


def _axes(node: Node) -> list[_Axis]:
    shape, output = node.input().shape, node.output
    if node.input(1)._known is not None:
        sizes = node.integers(1)
    elif {1, 2} & {*output._dynamic_axes}:
        raise ValueError("its output's shape depends on the values of the model's inputs")
    else:
        sizes = list(output.shape[1:3])
    if (
        len(shape) != 4
        or len(sizes) != 2
        or not all(0 < each <= _LONGEST for each in (*sizes, *shape[1:3]))
    ):
        raise ValueError(f"it resizes {shape} to {sizes}")
    options = bool(node.options["AlignCorners"]), bool(node.options["HalfPixelCenters"])
    return [_Axis(*pair, *options) for pair in zip(shape[1:3], sizes, strict=True)]


def _nearest_places(axis: _Axis, in_integers: bool) -> NDArray[Any]:
    if in_integers and not (axis.aligns_corners or axis.takes_centres):
        places = np.arange(axis.resized) * ((axis.size << 16) // axis.resized + 1) >> 16
    else:
        exact = ((axis.places + _F(axis.takes_centres / 2)) * axis.scale).astype(np.float64)
        places = np.floor(exact + axis.aligns_corners / 2).astype(np.int64)
    return np.asarray(np.minimum(places, axis.size - 1), np.int32)


def _nearest(node: Node, kernels: Kernels) -> Step:
    x = node.input()
    in_integers = kernels != "reference" and x.dtype.itemsize == 1
    rows, columns = (_nearest_places(axis, in_integers) for axis in _axes(node))
    # Columns go first, so that the larger of the two copies is of whole rows.
    return Step([x], as_images(lambda images: gather(gather(images, columns, 2), rows, 1)))


def _between(places: Any, size: int) -> Samples:
    """As LiteRT's own kernels find them. A weight may be negative, where both are the first."""
    low = np.maximum(np.floor(places), 0)
    return Samples(low, np.minimum(np.ceil(places), size - 1), places - low)


def _float_samples(axis: _Axis) -> Samples:
    half = _F(axis.takes_centres / 2)
    return _between((axis.places + half) * axis.scale - half, axis.size)


def _integer_samples(axis: _Axis) -> Samples:
    """In 1024ths."""
    top, bottom = axis.ratio
    scale = (1024 * top + bottom // 2) // bottom
    places = np.arange(axis.resized) * scale + (scale // 2 - 512) * axis.takes_centres
    if places[-1] >= 1024 * axis.size:
        raise ValueError(
            f"LiteRT reads beyond its input when it resizes {axis.size} to {axis.resized}"
        )
    return _between(places / 1024, axis.size)


def _delegate_samples(axis: _Axis, in_integers: bool) -> Samples:
    offset = _F(0.5) * axis.scale - _F(0.5) if axis.takes_centres else _F(0)
    places = np.clip(axis.places * axis.scale + offset, _F(0), _F(axis.size - 1))
    low = np.floor(places)
    weight = np.rint((places - low) * 2048) / 2048 if in_integers else places - low
    return Samples(low, np.minimum(low + 1, axis.size - 1), weight)


def _bilinear(node: Node, kernels: Kernels) -> Step:
    x, axes = node.input(), _axes(node)
    require_types([x], "float32", *CODES)
    if axes[0].aligns_corners and axes[0].takes_centres:
        raise ValueError("it both aligns corners and takes the pixels' centres")
    is_float = x.dtype == _F
    if kernels == "xnnpack":
        method = "differences" if is_float else "ties_up"
        rows, columns = (_delegate_samples(axis, not is_float) for axis in axes)
    elif x.dtype.kind == "i":
        method, (rows, columns) = "ties_away", map(_integer_samples, axes)
    else:
        method = "values_first" if kernels == "reference" else "weights_first"
        rows, columns = map(_float_samples, axes)

    def run(images: Array) -> Any:
        result = bilinear(images, rows, columns, method)
        # The reference adds what rounds integers, which for floats only turns -0 into 0.
        return elementwise("add", result, _F(0)) if is_float and kernels == "reference" else result

    return Step([x], as_images(run), exact=not is_float or kernels != "optimized")


OPERATORS: dict[str, Prepare] = {"RESIZE_BILINEAR": _bilinear, "RESIZE_NEAREST_NEIGHBOR": _nearest}
