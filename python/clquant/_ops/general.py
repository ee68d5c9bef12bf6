"""The steps round a model's quantized body, on plain integers and floats. Importers share them.

Each takes NumPy arrays or `Array`s with any strides, and can be traced.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from clquant._runtime._array import Array
from clquant._runtime._call import run_op

INEXACT = frozenset({"cos", "erf", "exp", "expm1", "log", "logistic", "power", "sin", "tanh"})
"""The functions that come from the device's library. The others round as IEEE 754 says."""


def _operand(value: Any) -> Any:
    return value if value is None or isinstance(value, Array) else np.asarray(value)


def _name(dtype: DTypeLike | None) -> str | None:
    return None if dtype is None else np.dtype(dtype).name


def elementwise(
    function: str,
    a: Any,
    b: Any = None,
    *,
    dtype: DTypeLike | None = None,
    clamp: tuple[float, float] | None = None,
    flushes: bool = False,
) -> Any:
    """One of kernels/general/names.h, then the clamp, then a conversion to `dtype`.

    a and b have one type, and broadcast. Integers wrap, their `divide` truncates, and a divisor of
    0 is a ValueError. A comparison gives bool. With `flushes`, subnormal floats count as zeros.
    """
    b = _operand(b)
    arguments = {"a": _operand(a), "b": b, "function": function, "dtype": _name(dtype)}
    if clamp:
        arguments.update(low=float(clamp[0]), high=float(clamp[1]))
    is_safe = isinstance(b, np.ndarray) and b.all()
    return run_op("elementwise", arguments | {"flushes": int(flushes), "unguarded": int(is_safe)})


def convert(x: Any, dtype: DTypeLike) -> Any:
    """An integer wraps. A float truncates and saturates, and a NaN gives the greatest integer."""
    return x if x.dtype == dtype else elementwise("identity", x, dtype=dtype)


def where(condition: Any, a: Any, b: Any) -> Any:
    """`np.where`, for a `condition` of bool."""
    ones = convert(_operand(condition), np.int8)
    chosen = elementwise("bit_and", a, elementwise("negative", ones))
    others = elementwise("bit_and", b, elementwise("subtract", ones, np.int8(1)))
    return elementwise("bit_or", chosen, others)


def viewed(x: Any, function: Callable[[NDArray[Any]], Any]) -> Any:
    """For a function that gives a view of a NumPy array, and reads none of its values."""
    return x._viewed(function(x._geometry())) if isinstance(x, Array) else function(x)


def broadcast(x: Any, shape: Sequence[int]) -> Any:
    return viewed(x, lambda values: np.broadcast_to(values, shape))


def permuted(x: Any, axes: Sequence[int]) -> Any:
    return viewed(x, lambda values: values.transpose(axes))


def _gathered(
    x: Any, indexes: Any, axis: int, *, from_end: bool, unguarded: bool = False, batch_axes: int
) -> Any:
    """A guard makes the caller wait for the device, so indexes on the host are checked here."""
    sizes = np.array(x.shape[axis : axis + indexes.shape[-1]], np.int64)
    if isinstance(indexes, np.ndarray) and len(sizes) == indexes.shape[-1]:
        unguarded = True
        if not np.all((indexes >= -sizes * from_end) & (indexes < sizes)):
            raise ValueError("gather: an index is beyond the ends of its axis")
    options = {"axis": axis, "batch_axes": batch_axes, "from_end": int(from_end)}
    return run_op("gather", {"x": x, "indexes": indexes, "unguarded": int(unguarded), **options})


def gather(
    x: Any,
    indexes: Any,
    axis: int,
    *,
    batch_axes: int = 0,
    from_end: bool = False,
    unguarded: bool = False,
) -> Any:
    """`np.take`, for each place along the first `batch_axes`, which x and `indexes` share. A caller
    who knows that all are in range may ask for it `unguarded`."""
    axis += x.ndim * (axis < 0)
    places = _operand(indexes)[..., None]
    return _gathered(x, places, axis, from_end=from_end, unguarded=unguarded, batch_axes=batch_axes)


def gather_nd(x: Any, indexes: Any, *, batch_axes: int = 0, from_end: bool = False) -> Any:
    """The last axis of `indexes` runs over the first axes of x after the shared ones."""
    return _gathered(x, _operand(indexes), batch_axes, from_end=from_end, batch_axes=batch_axes)


def reduce(
    function: str,
    x: Any,
    axes: Sequence[int],
    *,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
) -> Any:
    """The "sum", "product", "maximum", "minimum", "argmax" or "argmin" over these axes.

    Integers wrap to `dtype`, and floats are taken in C order. Of equal extremes the first counts,
    and a NaN is more extreme than any number.
    """
    reduced = {range(x.ndim)[axis] for axis in axes}
    options = {
        "function": {"maximum": "greatest", "minimum": "least"}.get(function, function),
        "axes": sum(1 << axis for axis in reduced),
        "dtype": None if function[:3] != "arg" and x.dtype == dtype else _name(dtype),
    }
    result = run_op("reduce", {"x": x, **options})
    kept = [1 if axis in reduced else size for axis, size in enumerate(x.shape)]
    return result.reshape(kept) if keepdims else result


def top(x: Any, count: int, *, takes_least: bool = False) -> tuple[Any, Any]:
    """The greatest values along the last axis in order, and their places. Of equal ones the first
    goes ahead, and a NaN is greater than any number."""
    places = run_op("top", {"x": x, "count": count, "takes_least": int(takes_least)})
    return gather(x, places, -1, batch_axes=x.ndim - 1, unguarded=True), places


class Samples(NamedTuple):
    """For each place along an axis of a result, the two that it lies between in the source."""

    low: NDArray[Any]
    high: NDArray[Any]
    weight: NDArray[Any]
    """That of `high`."""

    def table(self) -> NDArray[np.int32]:
        bits = self.weight.astype(np.float32).view(np.int32)
        return np.stack([self.low.astype(np.int32), self.high.astype(np.int32), bits], axis=1)


def bilinear(x: Any, rows: Samples, columns: Samples, method: str) -> Any:
    """Resizes `[N, H, W, C]` by one of the methods in kernels/general/bilinear.cl."""
    tables = {"rows": rows.table(), "columns": columns.table()}
    return run_op("bilinear", {"x": x, "method": method, **tables})
