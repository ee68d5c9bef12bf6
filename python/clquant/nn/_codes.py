"""The checks of arguments that all of these operators share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from clquant._base import _dtypes
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Operand, Output
from clquant._runtime._call import Call, Parameters, operator
from clquant._runtime._results import Operator

BYTES = ("int8", "uint8")
CODES = (*BYTES, "int16")

_LEAST_SCALE, _GREATEST_SCALE = 2.0**-149, float(np.finfo(np.float32).max)
RATIO_LIMIT = 2.0**29  # shifts then stay below 31


class Coding(NamedTuple):
    """What an array's codes mean: `(code - zero_point) * scale`."""

    dtype: str
    scale: np.float32
    zero_point: int

    def ratio_to(self, other: Coding) -> float:
        """In float64, where a plain quotient of scales is rounded to float32."""
        return float(self.scale) / float(other.scale)


def codes(
    value: Input | Operand, what: str, dtypes: tuple[str, ...] = CODES
) -> tuple[Operand, str]:
    array = _arguments.operand(value)
    dtype = _dtypes.name_of(array.dtype)
    if dtype not in dtypes:
        cure = (
            "Turn floats into codes with clq.quantize"
            if dtype in (*_dtypes.FLOATS, "float64")
            else "Convert it with astype, if its values fit"
        )
        allowed = f"{', '.join(dtypes[:-1])} or {dtypes[-1]}"
        raise TypeError(f"{what} must be {allowed}, not {dtype}. {cure}")
    return array, dtype


def one_scale(value: Any, what: str) -> np.float32:
    number = value if type(value) is float else _arguments.finite_number(value, what)
    if not _LEAST_SCALE <= number <= _GREATEST_SCALE:
        raise ValueError(f"{what} must be positive, and within float32's range, not {value}")
    return np.float32(number)


def coding(dtype: str, scale: Any, zero_point: Any, what: str) -> Coding:
    """`what` is the start of both names, as in "nn.add: a"."""
    code = np.asarray(_arguments.integers(zero_point, dtype, f"{what}_zero_point"))
    if code.ndim:
        raise ValueError(f"{what}_zero_point must be one number, but has shape {code.shape}")
    return Coding(dtype, one_scale(scale, f"{what}_scale"), int(code))


def check_ratio(scale: float | np.float32, out: Coding, label: str) -> None:
    if float(scale) / float(out.scale) >= RATIO_LIMIT:
        raise ValueError(
            f"{label}: out_scale is {out.scale:g}, but must be more than 2**-29 of the scale that "
            f"it replaces, {scale:g}"
        )


def runtime(match: Any, label: str) -> str:
    if not isinstance(match, str) or match not in ("reference", "xnnpack", "onnxruntime"):
        raise ValueError(
            f'{label}: match must be "reference" or "xnnpack" for LiteRT, or "onnxruntime", '
            f"not {match!r}"
        )
    return match


def check_wide(label: str, match: str, *codings: Coding, symmetric: bool = True) -> None:
    """Codes of more than 8 bits follow LiteRT's 16 x 8 scheme."""
    wide = [each for each in codings if each.dtype not in BYTES]
    if wide and match == "onnxruntime":
        raise ValueError(f'{label}: match="onnxruntime" is for 8-bit codes, not {wide[0].dtype}')
    if symmetric and any(each.zero_point for each in wide):
        raise ValueError(f"{label}: int16 codes must have the zero point 0. Use nn.rescale first")


def result_coding(x: Coding, scale: Any, zero_point: Any, label: str) -> Coding:
    """What is not given is x's."""
    scale = x.scale if scale is None else scale
    zero_point = x.zero_point if zero_point is None else zero_point
    found = coding(x.dtype, scale, zero_point, f"{label}: out")
    check_ratio(x.scale, found, label)
    return found


def axis_of(axis: Any, ndim: int, label: str) -> int:
    number = _arguments.whole_number(axis, f"{label}: an axis")
    if not -ndim <= number < ndim:
        raise ValueError(f"{label}: there is no axis {number} in an array with {ndim} axes")
    return number % ndim


def call(op: str, label: str, out: Output, variant: str | None, **arguments: Any) -> Call:
    place = _arguments.destination(out, f"{label}: out")
    return Call(op, {**arguments, "out": place, "variant": variant}, label)


def named_operator(
    op: str, name: str, doc: str, describe: Callable[Parameters, Call]
) -> Operator[Parameters]:
    """One of several operators that a factory makes, since they share a signature."""
    describe.__name__ = describe.__qualname__ = name
    describe.__doc__ = doc
    return operator(op, prefix="nn.")(describe)


def whole_numbers(value: Any, shape: tuple[int, ...], forms: str, what: str) -> list[int]:
    """In C order. A single number stands for all."""
    given = np.array(value, object)
    if given.shape not in ((), shape) and (given.size or all(shape)):
        raise ValueError(f"{what} must be {forms}, not {value!r}")
    items = np.broadcast_to(given, shape).ravel() if all(shape) else ()
    return [_arguments.whole_number(item, what) for item in items]
