"""Turns what users pass into operands of the types that the core takes, checking host values.

`what` names the argument in a message, as in "matmul: bias".
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clquant._base import _dtypes
from clquant._base._host import host_array, refuse_masked
from clquant._runtime._array import Array, Described, Spec, to_device
from clquant._runtime._view import View

Input: TypeAlias = ArrayLike | Array | Spec
Output: TypeAlias = NDArray[Any] | Array | None
Operand: TypeAlias = NDArray[Any] | Described

# The least scale whose multiplier would need a shift of 31.
_SCALE_LIMIT = 2.0**30 - 0.25


class CodeRange(NamedTuple):
    """The least and the greatest code."""

    low: int
    high: int

    def __str__(self) -> str:
        return f"({self.low}, {self.high})"


class Sealed(Described):
    """Stands for a host array, to show whether a description would read its values."""

    __slots__ = ()

    def __init__(self, array: NDArray[Any]) -> None:
        self._view = View(None, _dtypes.name_of(array.dtype), array.shape, array.strides)

    def __array__(self, *how: object, **more: object) -> NoReturn:
        raise TypeError("its values are sealed")


def operand(value: Input | Described) -> Operand:
    return value if isinstance(value, Described) else host_array(value)


def float_data(value: Input | Described) -> Operand:
    """Float data. Python's own integers count as floats; an integer array does not."""
    array = operand(value)
    if isinstance(array, np.ndarray) and array.dtype.kind == "i" and not hasattr(value, "dtype"):
        return array.astype(np.float32)
    return array


def host_numbers(value: Any, what: str) -> NDArray[Any]:
    array = host_array(value, what)
    huge_integers = array.dtype == object and all(isinstance(item, int) for item in array.ravel())
    is_added = _dtypes.name_of(array.dtype) in _dtypes.FROM_ML_DTYPES
    if array.dtype.kind == "b" or huge_integers or is_added:
        return array.astype(np.float64)
    if array.dtype.kind in "iuf":
        return array
    raise TypeError(f"{what} must be a number or an array of numbers, not {value!r:.60}")


def _parameter(
    value: Input,
    dtypes: tuple[str, ...],
    convert: Callable[[NDArray[Any]], NDArray[Any]],
    what: str,
) -> Operand:
    """A device array of a wanted type is taken as it is. Any other is converted on the host."""
    if isinstance(value, Array | Spec) and value._view.dtype in dtypes:
        return value
    if isinstance(value, Spec):
        return Spec(value.shape, dtypes[0])
    converted = convert(host_numbers(value, what))
    if isinstance(value, Array):
        with value.context:
            return to_device(converted)
    return converted


def _require(holds: NDArray[np.bool_], values: NDArray[Any], message: str) -> None:
    if not holds.all():
        raise ValueError(f"{message}, but holds {values[~holds].flat[0]}")


def integers(
    value: Input,
    dtype: str,
    what: str,
    within: tuple[int, int] | None = None,
    error: type[Exception] = ValueError,
) -> Operand:
    low, high = within or _dtypes.limits(dtype)
    if type(value) is int and low <= value <= high:
        return np.array(value, dtype)

    def convert(values: NDArray[Any]) -> NDArray[Any]:
        if values.dtype.kind == "f":
            _require(values == np.trunc(values), values, f"{what} must be whole numbers")
        for extreme in (values.min().item(), values.max().item()) if values.size else ():
            if not low <= extreme <= high:
                raise error(f"{what} must be from {low} to {high}, but holds {extreme}")
        return values.astype(dtype, copy=False)

    return _parameter(value, (dtype,), convert, what)


def sums(value: Input, what: str) -> Operand:
    """Python's own integers count as int32."""
    if hasattr(value, "dtype"):
        return operand(value)
    return integers(value, "int32", what, error=OverflowError)


def integer_bias(value: Input, codes: Operand, what: str) -> Operand:
    """It is as wide as the sums of these codes."""
    return integers(
        value, "int64" if codes.dtype.itemsize == 2 else "int32", what, error=OverflowError
    )


def zero_points(value: Input | None, codes: Operand, what: str) -> Operand | None:
    """None for codes of a type that the core is about to refuse."""
    dtype = _dtypes.name_of(codes.dtype)
    known = dtype in _dtypes.CODES or dtype == "int32"
    return integers(value, dtype, what) if known and value is not None else None


def is_nonzero(value: Input) -> bool:
    """A `Spec` stands for a value that was checked when it was there."""
    return not isinstance(value, Spec) and bool(np.any(host_array(value)))


def _as_float32(values: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False)


def floats(value: Input, what: str) -> Operand:
    return _parameter(value, ("float32",), _as_float32, what)


def finite_floats(value: Input, what: str) -> Operand:
    def convert(values: NDArray[Any]) -> NDArray[Any]:
        rounded = _as_float32(values)
        _require(np.isfinite(rounded), values, f"{what} must be finite in float32")
        return rounded

    return _parameter(value, ("float32",), convert, what)


def finite_number(value: Any, what: str) -> float:
    if np.shape(value) != ():
        raise ValueError(f"{what} must be one number, but has shape {np.shape(value)}")
    return float(np.asarray(finite_floats(value, what)))


def floats_like(value: Input, data: Operand, what: str) -> Operand:
    """Any numbers, rounded to the type of float16 or float32 data."""
    return floats_of(value, "float16" if data.dtype.name == "float16" else "float32", what)


def floats_of(value: Input, dtype: str, what: str) -> Operand:
    def convert(values: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            return values.astype(_dtypes.named(dtype), copy=False)

    return _parameter(value, (dtype,), convert, what)


def _is_usual_scale(value: Input) -> bool:
    """Far inside float32's range, so that it needs none of the slower checks."""
    return isinstance(value, float | np.float32) and 1e-30 < float(value) < 1e30


def positive_scales(value: Input, what: str) -> Operand:
    if _is_usual_scale(value):
        return np.array(value, np.float32)

    def convert(values: NDArray[Any]) -> NDArray[Any]:
        scales = _as_float32(values)
        _require(
            (scales > 0) & (scales < np.inf),
            values,
            f"{what} must be positive and finite in float32",
        )
        return scales

    return _parameter(value, ("float32",), convert, what)


def output_scales(value: Input, what: str) -> Operand:
    """Zero, infinity and NaN pass, since `quantize_rows` gives them for a row that needs them."""
    if _is_usual_scale(value):
        return np.array(value, np.float32)

    def convert(values: NDArray[Any]) -> NDArray[Any]:
        _require(~(values < 0), values, f"{what} must not be negative")
        return _as_float32(values)

    return _parameter(value, ("float32",), convert, what)


def exact_floats(
    value: Input, what: str, holds: Callable[[NDArray[Any]], NDArray[np.bool_]], needs: str
) -> Operand:
    """Values for float64 arithmetic, which kernels take as float32 or float64 bits."""

    def convert(values: NDArray[Any]) -> NDArray[Any]:
        widened = values.astype(np.float64, copy=False)
        _require(holds(widened), widened, f"{what} must be {needs}")
        return widened

    return _parameter(value, ("float64", "float32"), convert, what)


def fixed_point_scales(value: Input, what: str, *, zero_allowed: bool) -> Operand:
    above = np.greater_equal if zero_allowed else np.greater
    return exact_floats(
        value,
        what,
        lambda scales: above(scales, 0) & (scales < _SCALE_LIMIT),
        f"{'0 or more' if zero_allowed else 'positive'} and below 2**30, for a shift of 30 at most",
    )


def whole_number(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, not {value!r}") from None


def code_range(dtype: str, bits: int | None, label: str) -> CodeRange:
    low, high = _dtypes.limits(dtype)
    if bits is None:
        return CodeRange(low, high)
    width = (high - low).bit_length()
    bits = whole_number(bits, f"{label}: bits")
    if not 2 <= bits <= width:
        raise ValueError(f"{label}: bits must be from 2 to {width} for {dtype}, not {bits}")
    return CodeRange(low >> (width - bits), high >> (width - bits))


def clamped(limits: tuple[int, int], clamp: Any, label: str) -> CodeRange:
    """What is left of `limits` within `clamp`."""
    if clamp is None:
        return CodeRange(*limits)
    if np.shape(clamp) != (2,):
        raise ValueError(f"{label}: clamp must be a pair (low, high), not {clamp!r}")
    low, high = np.asarray(integers(clamp, "int64", f"{label}: clamp")).tolist()
    if max(low, limits[0]) > min(high, limits[1]):
        raise ValueError(f"{label}: clamp=({low}, {high}) leaves none of the codes in {limits}")
    return CodeRange(max(low, limits[0]), min(high, limits[1]))


def destination(out: Any, what: str) -> Operand | None:
    return None if out is None else writable(out, what)


def writable(out: Any, what: str) -> Operand:
    if isinstance(out, Array | Spec | Sealed):
        return out
    if not isinstance(out, np.ndarray):
        raise TypeError(f"{what} must be a NumPy array or a clq.Array, not {type(out).__name__}")
    if not out.flags.writeable:
        raise ValueError(f"{what} is read-only. Pass a copy of it")
    refuse_masked(out, what)
    return out
