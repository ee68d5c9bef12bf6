"""Resize. Coordinates and weights are float32, as in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from clquant._models._graph import BYTES, Node, require_types
from clquant._models._steps import Step, batch_axis
from clquant._ops import general
from clquant._runtime._array import Array
from clquant.onnx._movement import taken
from clquant.onnx._steps import Prepare, known

_F = np.float32
_LONGEST_AXIS = 1 << 24  # float32 counts no further
_HALF = 0.5 + 1e-6  # ONNX Runtime takes a place that is this near to a tie for one


class _Axis(NamedTuple):
    before: int
    after: int
    scale: np.float32


def _half_pixel(at: Any, axis: _Axis) -> Any:
    return (at + _F(0.5)) / axis.scale - _F(0.5)


def _symmetric(at: Any, axis: _Axis) -> Any:
    shortfall = 1 - _F(axis.after) / (axis.scale * _F(axis.before))
    offset = _F(axis.before) / 2 * shortfall
    return (offset + (at.astype(np.float64) + 0.5) / axis.scale - 0.5).astype(_F)


_SOURCES: dict[str, Callable[[Any, _Axis], Any]] = {
    "align_corners": lambda at, axis: at * _F(axis.before - 1) / _F(max(axis.after - 1, 1)),
    "asymmetric": lambda at, axis: at / axis.scale,
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda at, axis: _half_pixel(at, axis) * (axis.after > 1),
    "tf_half_pixel_for_nn": lambda at, axis: (at + _F(0.5)) / axis.scale,
}
_NEAREST: dict[str, Callable[[Any], Any]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda x: np.floor(x.astype(np.float64) + _HALF),
    "round_prefer_floor": lambda x: np.ceil(x.astype(np.float64) - _HALF),
}


def _axes(node: Node) -> dict[int, _Axis]:
    """Those that change, by their places on the device."""
    shape, is_old = node.input().shape, node.options["opset"] < 11
    places = [
        batch_axis(axis, len(shape)) for axis in node.options.get("axes") or range(len(shape))
    ]
    lengths = [shape[place - 1] for place in places]
    factors, sizes = known(node, 1 if is_old else 2), known(node, 3)
    if sizes is not None and sizes.size:
        after = node.integers(3)
        scales = [_F(new) / _F(old) for new, old in zip(after, lengths, strict=True)]
    else:
        scales = [] if factors is None else list(factors.astype(_F).flat)
        after = [int(each * _F(old)) for each, old in zip(scales, lengths, strict=True)]
    if not all(0 < size <= _LONGEST_AXIS for size in (*after, *lengths)):
        raise ValueError(f"it makes sizes {after} of {lengths}")
    axes = dict(zip(places, map(_Axis, lengths, after, scales), strict=True))
    is_same = after == lengths
    return {place: axis for place, axis in axes.items() if axis.scale != 1 and not is_same}


def _setting(node: Node, name: str, usual: str, allowed: Any) -> str:
    value = str(node.options.get(name, usual))
    if value not in allowed:
        raise ValueError(f"its {name} is {value!r}, where it takes {', '.join(allowed)}")
    return value


def _sources(node: Node, axis: _Axis) -> Any:
    usual = "asymmetric" if node.options["opset"] < 11 else "half_pixel"
    mode = _setting(node, "coordinate_transformation_mode", usual, _SOURCES)
    places = np.arange(axis.after, dtype=_F)
    return places if axis.scale == 1 else _SOURCES[mode](places, axis)


def _nearest(node: Node, axis: _Axis) -> Any:
    usual = "round_prefer_floor"
    if node.options["opset"] < 11:
        usual = "ceil" if axis.scale < 1 else "floor"
    rounded = _NEAREST[_setting(node, "nearest_mode", usual, _NEAREST)](_sources(node, axis))
    return np.clip(rounded, 0, axis.before - 1)


def _samples(node: Node, axis: _Axis) -> general.Samples:
    places = np.clip(_sources(node, axis), 0, axis.before - 1)
    low = np.floor(places)
    high = np.minimum(low + 1, axis.before - 1)
    return general.Samples(low, high, np.where(low == high, _F(0.5), places - low))


def _plane(node: Node, axes: dict[int, _Axis]) -> dict[int, _Axis]:
    """The height and the width, of an image with its channels first or last."""
    x = node.input()
    first = 2 if 2 in axes else 3
    if len(x.shape) != 4 or not axes.keys() <= {first, first + 1}:
        raise ValueError("it interpolates along other axes than an image's height and width")
    sizes = {at: x.shape[at - 1] for at in (first, first + 1)}
    return {at: axes.get(at, _Axis(size, size, _F(1))) for at, size in sizes.items()}


def _cubic_taps(node: Node, axis: _Axis) -> tuple[Any, Any]:
    """Four pixels for each place, and their weights."""
    places, a = _sources(node, axis), _F(node.options.get("cubic_coeff_a", -0.75))
    low = np.floor(places)
    ahead = places - low
    far, near = np.stack([ahead + 1, 2 - ahead]), np.stack([ahead, 1 - ahead])
    outer = ((a * far - _F(5) * a) * far + _F(8) * a) * far - _F(4) * a
    inner = ((a + _F(2)) * near - (a + _F(3))) * near * near + 1
    pixels = low.astype(np.int64)[:, None] + np.arange(-1, 3)
    weights = np.stack([outer[0], *inner, outer[1]], axis=1)
    if node.options.get("exclude_outside"):
        weights = np.where((pixels >= 0) & (pixels < axis.before), weights, _F(0))
        weights /= weights.sum(1, keepdims=True)
    return np.clip(pixels, 0, axis.before - 1), weights


def _cubic(node: Node, axes: dict[int, _Axis]) -> Step:
    require_types([node.input()], "float32")
    passes = [(at, *_cubic_taps(node, axis)) for at, axis in reversed(_plane(node, axes).items())]

    def run(values: Array) -> Any:
        for at, pixels, weights in passes:
            spread = weights[(..., *[None] * (values.ndim - 1 - at))]
            terms = general.elementwise("multiply", general.gather(values, pixels, at), spread)
            values = general.reduce("sum", terms, [at + 1])
        return values

    return Step([node.input()], run, exact=_cubic_is_exact(node))


def _cubic_is_exact(node: Node) -> bool:
    return not node.options.get("exclude_outside")


def _linear(node: Node, axes: dict[int, _Axis]) -> Step:
    x, plane = node.input(), _plane(node, axes)
    require_types([x], "float32", *BYTES)
    order = (0, 1, *plane, *{2, 3, 4} - plane.keys())
    rows, columns = (_samples(node, axis) for axis in plane.values())

    def run(values: Array) -> Any:
        turned = general.convert(general.permuted(values, order), _F)
        images = turned.reshape(len(values) * x.shape[0], *turned.shape[2:])
        result = general.convert(general.bilinear(images, rows, columns, "weights_first"), x.dtype)
        stacked = result.reshape(len(values), x.shape[0], *result.shape[1:])
        return general.permuted(stacked, np.argsort(order).tolist())

    return Step([x], run, exact=x.dtype == _F)


def _resize(node: Node, match: str) -> Step:
    mode = _setting(node, "mode", "nearest", ("nearest", "linear", "cubic"))
    _setting(node, "keep_aspect_ratio_policy", "stretch", ["stretch"])
    if node.options.get("antialias"):
        raise ValueError("it has antialias=1, which is not implemented")
    axes = _axes(node)
    if mode != "nearest" and axes:
        return (_linear if mode == "linear" else _cubic)(node, axes)
    indexes = {place: _nearest(node, axis) for place, axis in axes.items()}
    # Open sizes may happen to be the same at load, and what it says must hold for others too.
    is_exact = mode == "nearest" or (node.input().dtype == _F and _cubic_is_exact(node))
    return Step([node.input()], lambda x: taken(x, indexes), exact=is_exact)


OPERATORS: dict[str, Prepare] = {"Resize": _resize}
