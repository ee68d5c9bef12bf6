"""The operators that choose values by their places."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from clquant import nn
from clquant._models._graph import Node, require_types
from clquant._models._steps import Step, along, batch_axis, constant_beside
from clquant._models._views import view
from clquant._ops import general
from clquant._runtime._array import Array
from clquant.onnx._layout import along_the_last
from clquant.onnx._steps import Prepare, listed

_MOST_PLACES = 1 << 26  # in a table that is worked out on the host


def _gather(node: Node, match: str) -> Step:
    x, indexes = node.input(), node.input(1)
    require_types([indexes], "int32", "int64")
    axis = batch_axis(node.options.get("axis", 0), len(x.shape))
    places = indexes._known
    if places is not None and not places.ndim:
        return view(x, lambda values: values[along(axis, int(places))])
    return Step(
        [x, indexes],
        lambda values, at: (
            general.gather(values, at, axis, batch_axes=1, from_end=True)
            if places is None
            else general.gather(values, places, axis, from_end=True)
        ),
        fold=lambda values, at: values.take(at[0], axis),
    )


def _indexes(node: Node, sizes: Any) -> Any:
    """Their values, if those are known. The device then need not check them, nor a call wait."""
    require_types([node.input(1)], "int32", "int64")
    places = node.input(1)._known
    if places is not None and not np.all((places >= np.negative(sizes)) & (places < sizes)):
        raise ValueError(f"it has an index beyond the ends of its input, {node.input().shape}")
    return places


def _gather_elements(node: Node, match: str) -> Step:
    x, indexes = node.input(), node.input(1)
    axis = batch_axis(node.options.get("axis", 0), len(x.shape))
    if len(indexes.shape) != len(x.shape):
        raise ValueError(f"its indexes {indexes.shape} do not fit its input {x.shape}")
    is_checked = _indexes(node, x.shape[axis - 1]) is not None
    sizes = enumerate((None, *indexes.shape))
    cut = tuple(slice(None if place == axis else size) for place, size in sizes)

    def of_rows(rows: Array, places: Array) -> Any:
        shared = rows.ndim - 1
        return general.gather(
            rows, places, -1, batch_axes=shared, from_end=True, unguarded=is_checked
        )

    return Step(
        [x, indexes],
        lambda values, at: along_the_last(of_rows, axis)(values[cut], at),
        fold=lambda values, at: np.take_along_axis(values[cut], at, axis),
    )


def _gather_nd(node: Node, match: str) -> Step:
    x, indexes, shared = node.input(), node.input(1), node.options.get("batch_dims", 0)
    if not 0 <= shared < len(indexes.shape) or shared + indexes.shape[-1] > len(x.shape):
        raise ValueError(f"its indexes {indexes.shape} do not fit its input {x.shape}")
    _indexes(node, x.shape[shared : shared + indexes.shape[-1]])
    return Step(
        [x, indexes],
        lambda values, at: general.gather_nd(values, at, batch_axes=1 + shared, from_end=True),
        fold=None if shared else lambda values, at: values[(0, *np.moveaxis(at, -1, 0))],
    )


def _scatter_nd(node: Node, match: str) -> Step:
    """With constant indexes, each slice of the result has one source among the two inputs'."""
    x, updates, places = node.input(), node.input(2), node.constant(1, "int64")
    require_types([x, updates], x.dtype.name)
    if node.options.get("reduction", "none") != "none":
        raise ValueError("it has a reduction, which is not implemented")
    outer, inner = x.shape[: places.shape[-1]], x.shape[places.shape[-1] :]
    count = math.prod(outer)
    if updates.shape != (*places.shape[:-1], *inner) or count > _MOST_PLACES:
        raise ValueError(f"it puts {updates.shape} at {places.shape} into {x.shape}")
    _indexes(node, outer)
    sources = np.arange(count, dtype=np.int32).reshape(outer)
    updated = np.arange(math.prod(places.shape[:-1]))
    sources[tuple(places.reshape(len(updated), len(outer)).T)] = count + updated

    def slices(values: Any, new: Any) -> list[Any]:
        return [
            values.reshape(len(values), count, *inner),
            new.reshape(len(new), len(updated), *inner),
        ]

    return Step(
        [x, updates],
        lambda *pair: general.gather(nn.concatenate(slices(*pair), 1), sources, 1),
        fold=lambda *pair: np.concatenate(slices(*pair), 1).take(sources, 1),
        exact=np.count_nonzero(sources >= count) == len(updated),  # else threads race for a place
    )


def _triangle(node: Node, match: str) -> Step:
    x, [offset] = node.input(), listed(node, 1, "k") or [0]
    rows, columns = (np.arange(size) for size in x.shape[-2:])
    first, second = (rows + offset)[:, None], columns
    lower, higher = (first, second) if node.options.get("upper", 1) else (second, first)
    zero = np.zeros((), x.dtype)

    def run(values: Array) -> Any:
        is_kept = general.elementwise("less_equal", constant_beside(values, lower), higher)
        return general.where(is_kept, values, zero)

    return Step([x], run, fold=lambda values: np.where(lower <= higher, values, zero))


def _top(node: Node, match: str) -> Step:
    x, [count] = node.input(), listed(node, 1, "k") or []
    takes_least = not node.options.get("largest", 1)
    run = along_the_last(
        lambda rows: list(general.top(rows, count, takes_least=takes_least)),
        batch_axis(node.options.get("axis", -1), len(x.shape)),
    )
    return Step([x], run, exact=bool(node.options.get("sorted", 1)))


OPERATORS: dict[str, Prepare] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "ScatterND": _scatter_nd,
    "TopK": _top,
    "Trilu": _triangle,
}
