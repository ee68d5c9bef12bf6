"""A layer's weight on the host, and the checks of one that was made elsewhere."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes
from clquant._base._host import host_array
from clquant._formats import _parts
from clquant._formats._elements import ELEMENTS, Element
from clquant._formats._format import Format
from clquant._layers.linear._recipe import Recipe
from clquant._ops.encoded import Encoded
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input


class HostWeight(NamedTuple):
    """The codes are `[out, in]`, of their element's stored type. The next three have the shape
    `Recipe.blocks`, and the scales are float32 whatever type they were rounded to."""

    codes: NDArray[Any]
    scales: NDArray[np.float32]
    zero_points: NDArray[Any]
    offsets: NDArray[np.float32] | None = None
    global_scale: NDArray[np.float32] | None = None

    def copied(self) -> HostWeight:
        return HostWeight(*(None if each is None else np.array(each) for each in self))  # type: ignore[arg-type]


def usual_zero_point(format: Format) -> int:
    """Of a format that stores none."""
    return 0 if format.offset == "float" else format.element.middle


def scale_bytes(scales: NDArray[np.float32], dtype: str) -> NDArray[np.uint8]:
    return _parts.rounded_scales(scales, dtype)[0]


def scale_values(scales: NDArray[Any], dtype: str) -> NDArray[np.float32]:
    """Where the format's scales are bytes, uint8 are their bits."""
    name = scales.dtype.name
    if name in _dtypes.BYTE_FLOATS or (name == "uint8" and dtype in _dtypes.BYTE_FLOATS):
        return ELEMENTS[dtype if name == "uint8" else name].values()[scales.view(np.uint8)]
    return scales


def weight_of(recipe: Recipe, given: _parts.Parts) -> HostWeight:
    """The codes stay where they lie."""
    format = recipe.weights
    scales = scale_values(np.asarray(given.scales), format.scale_dtype).astype(np.float32)
    zero_points = usual_zero_point(format) if given.zero_points is None else given.zero_points
    return HostWeight(
        given.codes,
        np.broadcast_to(scales, recipe.blocks),
        np.broadcast_to(np.asarray(zero_points, format.element.stored), recipe.blocks),
        None if given.offsets is None else np.broadcast_to(given.offsets, recipe.blocks),
        None if given.global_scale is None else np.asarray(given.global_scale),
    )


def encoded_of(kind: type[Encoded], recipe: Recipe, weight: HostWeight) -> Encoded:
    format = recipe.weights
    own = np.s_[:1] if format.per_tensor else np.s_[:]
    return kind(
        weight.codes,
        weight.scales[own],
        format,
        zero_points=weight.zero_points[own] if format.offset == "zero_point" else None,
        offsets=None if weight.offsets is None else weight.offsets[own],
        global_scale=weight.global_scale,
        permutation=recipe.permutation,
    )


def _first(wrong: NDArray[np.bool_], values: NDArray[Any]) -> str:
    place = np.unravel_index(np.argmax(wrong), wrong.shape)
    return f"{values[place]}{f' at {list(map(int, place))}' if place else ''}"


def _within_range(values: Input, element: Element, what: str) -> NDArray[Any]:
    low, high = element.low, element.high
    numbers = _arguments.host_numbers(values, what)
    if numbers.size and (numbers.min() < low or numbers.max() > high):
        raise ValueError(
            f"{what} must be from {low} to {high} for weights={element.name!r}, but holds "
            f"{_first((numbers < low) | (numbers > high), numbers)}. Name the width and sign that "
            "they were made for, and give one code to an element"
        )
    return np.asarray(_arguments.integers(numbers, element.stored, what))


def _checked_codes(codes: Input, element: Element, what: str) -> NDArray[Any]:
    """Floats that are not given as their bits are left to `checked_parts`."""
    given = host_array(codes, what)
    has_bits = element.kind != "float" or given.dtype.kind in "iu" or not given.size
    return _within_range(given, element, what) if has_bits else given


def _finite(values: Input, what: str) -> NDArray[np.float32]:
    return np.asarray(_arguments.finite_floats(host_array(values, what), what))


def _checked_scales(scales: Input, recipe: Recipe, what: str) -> NDArray[np.float32]:
    given = host_array(scales, what)
    if recipe.version == 1:
        return np.asarray(_arguments.positive_scales(given, what))
    return _finite(scale_values(given, recipe.weights.scale_dtype), what)


def _by_block(values: NDArray[Any], recipe: Recipe, what: str, *, may_be_one: bool) -> NDArray[Any]:
    shape, matrix, format = recipe.blocks, recipe.shape, recipe.weights
    if values.shape == shape or (may_be_one and values.shape in ((), (1,), (1, 1))):
        return np.broadcast_to(values, shape)
    if (*values.shape, 1) == shape:
        return values[:, None]
    cure = ""
    if values.shape == shape[::-1]:
        cure = ". Transpose it"
    elif values.ndim == 2 and values.shape[0] == shape[0] and values.shape[1] > 0:
        cure = f". Is group_size {-(-matrix[1] // values.shape[1])}?"
    rows = "out" if format.group_rows == 1 else f"out / {format.group_rows}"
    raise ValueError(
        f"{what} must have shape [{rows}, groups] = {shape} for codes of shape {matrix} and "
        f"group_size={format.group_size}, but has shape {values.shape}{cure}"
    )


def _check_values(weight: HostWeight, format: Format, label: str) -> None:
    """An `Encoded` may hold what a layer's kernels do not decode."""
    values, scale = format.element.values(), weight.global_scale
    if any((weight.codes == code).any() for code in np.flatnonzero(~np.isfinite(values)).tolist()):
        found = _first(~np.isfinite(values)[weight.codes], values[weight.codes])
        raise ValueError(f"{label}: codes must be finite, but holds {found}")
    if scale is not None and format.match == "compressed-tensors" and not scale:
        raise ValueError(f"{label}: global_scale divides in {format!r}, so it must not be 0")
    blocks = [each for each in weight[1:4] if each is not None]
    if format.per_tensor and any(np.any(each != each[:1]) for each in blocks):
        raise ValueError(f"{label}: the format is per_tensor, but the outputs' scales differ")


def checked_weight(
    label: str,
    recipe: Recipe,
    codes: Input,
    scales: Input,
    zero_points: Input | None = None,
    offsets: Input | None = None,
    global_scale: Input | None = None,
) -> HostWeight:
    format, element = recipe.weights, recipe.weights.element
    what = f"{label}: scales"
    factors = _checked_scales(scales, recipe, what)
    factors = _by_block(factors, recipe, what, may_be_one=format.group_size is None)
    if format.offset == "zero_point":
        what = f"{label}: zero_points"
        zeros = _within_range(element.middle if zero_points is None else zero_points, element, what)
        zero_points = _by_block(zeros, recipe, what, may_be_one=True)
    if offsets is not None:
        what = f"{label}: offsets"
        offsets = _by_block(_finite(offsets, what), recipe, what, may_be_one=True)
    if global_scale is not None:
        global_scale = _finite(global_scale, f"{label}: global_scale")
    codes = _checked_codes(codes, element, f"{label}: codes")
    given = _parts.Parts(codes, factors, zero_points, offsets, global_scale)
    by_row = Format(format, per_tensor=False) if format.per_tensor else format
    weight = weight_of(recipe, _parts.checked_parts(by_row, given, label))
    _check_values(weight, format, label)
    return weight
