"""The arrays that an encoded tensor consists of, and the checks of those made elsewhere."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes
from clquant._formats._elements import ELEMENTS
from clquant._formats._format import Format
from clquant._runtime import _arguments
from clquant._runtime._array import Array, Described, Spec, to_device
from clquant._runtime._view import View


class Parts(NamedTuple):
    """All on the host, all on the device or all `Spec`s. Small floats are uint8 bits, so that none
    needs ml_dtypes."""

    codes: Any
    scales: Any
    zero_points: Any = None
    offsets: Any = None
    global_scale: Any = None
    permutation: Any = None

    @property
    def shifts(self) -> Any:
        return self.offsets if self.zero_points is None else self.zero_points


def stored_scale(format: Format) -> str:
    return "uint8" if format.scale_dtype in _dtypes.BYTE_FLOATS else format.scale_dtype


def _dtype_of(array: Any) -> str:
    return array._view.dtype if isinstance(array, Described) else _dtypes.name_of(array.dtype)


def _with_view(array: Any, view: View) -> Any:
    """It keeps the array's class, and so what traces it."""
    made = array._viewed(array._geometry()) if isinstance(array, Array) else object.__new__(Spec)
    made._view = view
    return made


def retyped(array: Any, dtype: str) -> Any:
    """A view of the same bits as another type of their size."""
    if isinstance(array, np.ndarray):
        return array.view(_dtypes.named(dtype))
    return _with_view(array, View._make(array._view)._replace(dtype=dtype))


def swapped(array: Any) -> Any:
    """A view with the last two axes swapped."""
    if array.ndim < 2 or isinstance(array, np.ndarray):
        return array if array.ndim < 2 else array.swapaxes(-1, -2)
    if isinstance(array, Array):
        return array._viewed(array._geometry().swapaxes(-1, -2))
    return Spec((*array.shape[:-2], *array.shape[:-3:-1]), array._view.dtype)


def _size(dtype: str) -> int:
    return {"float32": 4, "float16": 2, "bfloat16": 2}.get(dtype, 1)


def _carved(memory: Any, start: int, dtype: str, shape: tuple[int, ...]) -> Any:
    size = _size(dtype)
    if isinstance(memory, np.ndarray):
        return retyped(memory[start : start + size * math.prod(shape)], dtype).reshape(shape)
    strides = tuple(size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    if isinstance(memory, Spec):
        return _with_view(memory, View(None, dtype, shape, strides))
    buffer, _, _, _, offset, _ = memory._view
    return _with_view(memory, View(buffer, dtype, shape, strides, offset + start))


def from_results(format: Format, codes: Any, rest: Any) -> Parts:
    """`rest` is the scales, or else their bytes and a third part's, with the wider type first."""
    if format.symmetric and not format._two_level:
        return Parts(codes, rest)
    blocks, dtype = format._scales_shape(codes.shape), stored_scale(format)
    if format.offset == "zero_point":
        start = _size(dtype) * math.prod(blocks)
        zero_points = _carved(rest, start, format.element.stored, blocks)
        return Parts(codes, _carved(rest, 0, dtype, blocks), zero_points)
    floats = _carved(rest, 0, "float32", blocks if format.offset else ())
    scales = _carved(rest, 4 * math.prod(floats.shape), dtype, blocks)
    if format.offset:
        return Parts(codes, scales, offsets=floats)
    return Parts(codes, scales, global_scale=floats)


def _codes(values: Any, format: Format, what: str) -> Any:
    element = format.element
    array: Any = _arguments.operand(values)
    dtype = _dtype_of(array)
    if dtype == element.dtype != element.stored:
        array = retyped(array, element.stored)
    elif element.kind == "float" and dtype != "uint8":
        names = " or ".join(dict.fromkeys((element.dtype, "uint8")))
        raise TypeError(f"{what} must be {names}, with one code's bits to a byte, not {dtype}")
    return _arguments.integers(array, element.stored, what, (element.low, element.high))


def rounded_scales(numbers: NDArray[Any], dtype: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """As they are stored, and the values that those have."""
    if dtype not in _dtypes.BYTE_FLOATS:
        with np.errstate(over="ignore"):
            stored = numbers.astype(_dtypes.named(dtype))
        return stored, stored.astype(np.float64)
    table = ELEMENTS[dtype].values()
    order = np.argsort(table, kind="stable")
    codes = order[np.minimum(np.searchsorted(table[order], numbers), 255)]
    return np.asarray(codes, np.uint8), table[codes]


def _scales(values: Any, format: Format, what: str) -> Any:
    array: Any = _arguments.operand(values)
    stored = stored_scale(format)
    if _dtype_of(array) in (format.scale_dtype, stored) and array.dtype.isnative:
        return retyped(array, stored)
    if stored == "float32" and _dtype_of(array) != "uint8":
        return _arguments.floats(array, what)
    numbers = _arguments.host_numbers(array, what)
    scales, kept = rounded_scales(numbers, format.scale_dtype)
    if _dtype_of(array) == "uint8" or not np.array_equal(kept, numbers, equal_nan=True):
        raise ValueError(
            f"{what} must be values of {format.scale_dtype}, and these {_dtype_of(array)} are not. "
            "Give the format their scale_dtype"
        )
    return scales


def _by_block(array: Any, format: Format, shape: tuple[int, ...], what: str) -> Any:
    blocks = format._scales_shape(shape)
    is_one = math.prod(blocks) == math.prod(array.shape) == 1
    if array.shape == blocks:
        return array
    if is_one or (*array.shape, 1) == blocks:
        return Spec(blocks, array.dtype) if isinstance(array, Spec) else array.reshape(blocks)
    cure = ""
    if array.shape == blocks[::-1]:
        cure = ". Transpose it"
    elif array.shape[:-1] == blocks[:-1] and array.ndim and array.shape[-1]:
        cure = f". Is group_size {-(-shape[-1] // array.shape[-1])}?"
    raise ValueError(
        f"{what} must have shape {blocks} for codes of shape {shape} in {format!r:.80}, but has "
        f"shape {array.shape}{cure}"
    )


def checked_permutation(values: Any, length: int, what: str) -> Any:
    columns = _arguments.integers(values, "int32", what)
    is_wrong = isinstance(columns, np.ndarray) and np.any(
        np.sort(columns, None) != range(columns.size)
    )
    if columns.shape != (length,) or is_wrong:
        raise ValueError(
            f"{what} must hold each of 0 to {length - 1} once. For GPTQ's g_idx it is "
            'np.argsort(g_idx, kind="stable"), and the codes are codes[..., permutation]'
        )
    return columns


def _check_presence(format: Format, given: Parts, label: str) -> None:
    for name, is_needed, kind in (
        ("zero_points", format.offset == "zero_point", "symmetric=False"),
        ("offsets", format.offset == "float", "offset='float'"),
        ("global_scale", format._two_level, "the name 'nvfp4'"),
    ):
        if is_needed and getattr(given, name) is None:
            raise ValueError(f"{label}: {format!r:.80} needs {name}")
        if not is_needed and getattr(given, name) is not None:
            raise ValueError(f"{label}: only a format with {kind} has {name}, not {format!r:.80}")


def _together(parts: Parts) -> Parts:
    context = next((each.context for each in parts if isinstance(each, Array)), None)
    if context is None:
        return parts
    with context:
        return Parts(*(to_device(each) if isinstance(each, np.ndarray) else each for each in parts))


def checked_parts(format: Format, given: Parts, label: str) -> Parts:
    _check_presence(format, given, label)
    codes = _codes(given.codes, format, f"{label}: codes")
    if not codes.ndim and (not format.per_tensor or given.permutation is not None):
        raise ValueError(f"{label}: codes must have shape [..., K], but have no axes")
    blocks = {"scales": _scales(given.scales, format, f"{label}: scales")}
    if given.zero_points is not None:
        blocks["zero_points"] = _codes(given.zero_points, format, f"{label}: zero_points")
    if given.offsets is not None:
        blocks["offsets"] = _arguments.floats(given.offsets, f"{label}: offsets")
    rest = {
        name: _by_block(each, format, codes.shape, f"{label}: {name}")
        for name, each in blocks.items()
    }
    if given.global_scale is not None:
        scale: Any = _arguments.floats(given.global_scale, f"{label}: global_scale")
        if math.prod(scale.shape) != 1:
            raise ValueError(f"{label}: global_scale must be one number, not {scale.shape} of them")
        rest["global_scale"] = scale.reshape(()) if scale.ndim else scale
    if given.permutation is not None:
        what = f"{label}: permutation"
        rest["permutation"] = checked_permutation(given.permutation, codes.shape[-1], what)
    return _together(Parts(codes, **rest))
