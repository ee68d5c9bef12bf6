"""Operators that move elements. They take any type of number but float64."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np

from clquant._base import _dtypes
from clquant._base._host import host_array
from clquant._ops.acl import fill_value
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Operand, Output
from clquant._runtime._array import Array, Spec
from clquant._runtime._call import Call, operator, operator_giving
from clquant._runtime._results import Joined
from clquant.nn import _codes, _onnxruntime, _tables

# Under a name of its own, since a plan takes each `Input` for one array.
Several: TypeAlias = Sequence[Input]

_MOVABLE = tuple(name for name in _dtypes.PLAIN if name not in ("bool", "float64"))
_MOST_PARTS = 9
_JOINING = "nn.concatenate"


def _movable(value: Input, what: str) -> tuple[Operand, str]:
    array = _arguments.operand(value)
    return array, _dtypes.one_of(array.dtype, _MOVABLE, what)


@operator("nn_pad", prefix="nn.")
def pad(
    x: Input,
    widths: int | Sequence[Sequence[int]],
    value: float = 0,
    *,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Put a constant border round an array.

    Parameters
    ----------
    x : array_like or Array
        Integers, or floats other than float64.
    widths : int or sequence of (int, int)
        How many elements to add `(before, after)` along each axis, or one number for all.
    value : int or float, optional
        What to fill the border with. For codes, give the zero point.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        The larger array, of x's type.

    Raises
    ------
    TypeError
        If `x` has another type.
    ValueError
        If a width is negative, `widths` does not match the axes, or there are more than 16 axes.

    Examples
    --------
    >>> clq.nn.pad(np.int8([[1, 2]]), [(0, 1), (1, 0)], value=-3).tolist()
    [[-3, 1, 2], [-3, -3, -3]]
    """
    label = "nn.pad"
    array, dtype = _movable(x, f"{label}: x")
    forms = f"an integer, or (before, after) for each of x's {array.ndim} axes"
    numbers = _codes.whole_numbers(widths, (array.ndim, 2), forms, f"{label}: widths")
    names = (f"{side}{axis}" for axis in range(array.ndim) for side in ("before", "after"))
    filler = fill_value(value, dtype, f"{label}: value")
    margins = dict(zip(names, numbers, strict=True))
    return _codes.call("nn_pad", label, out, variant, x=array, value=filler, **margins)


@operator("nn_concatenate", prefix="nn.")
def transpose(
    x: Input, axes: Sequence[int] | None = None, *, out: Output = None, variant: str | None = None
) -> Call:
    """Make a dense copy of an array, with its axes in another order.

    Parameters
    ----------
    x : array_like or Array
        Integers, or floats other than float64.
    axes : sequence of int, optional
        Each axis once, in the new order. The default reverses them.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        The copy, of x's type.

    Raises
    ------
    TypeError
        If `x` has another type.
    ValueError
        If `axes` does not name each axis once.

    Examples
    --------
    >>> clq.nn.transpose(np.zeros((1, 3, 8, 9), np.int8), (0, 2, 3, 1)).shape
    (1, 8, 9, 3)
    """
    label = "nn.transpose"
    array, dtype = _movable(x, f"{label}: x")
    named = reversed(range(array.ndim)) if axes is None else np.atleast_1d(np.array(axes, object))
    order = [_codes.axis_of(axis, array.ndim, label) for axis in named]
    if sorted(order) != list(range(array.ndim)):
        raise ValueError(f"{label}: axes must name each of x's {array.ndim} axes once, not {axes}")
    if isinstance(array, Array):
        array = array._viewed(array._geometry().transpose(order))
    elif isinstance(array, Spec):
        array = Spec([array.shape[axis] for axis in order], dtype)
    elif isinstance(array, np.ndarray):
        array = array.transpose(order)
    return _codes.call("nn_concatenate", label, out, variant, x=array)


@dataclass(slots=True)
class _InGroups(Call):
    """More arrays than the core takes at once: it joins groups of them, and then the groups."""

    groups: Sequence[Call] = ()

    def _last_step(self, joined: list[Operand]) -> Call:
        axis, out, variant = (self.arguments[name] for name in ("axis", "out", "variant"))
        return _joining(joined, None, axis, out, variant)

    def check(self) -> Any:
        return self._last_step([group.check() for group in self.groups]).check()

    def run(self) -> Any:
        self.check()
        with contextlib.nullcontext() if self.recorder() else self.placement()[0]:
            return self._last_step([group.run() for group in self.groups]).run()

    def lowered(self) -> NoReturn:
        raise ValueError(
            f"{self.label}: a plan joins {_MOST_PARTS} arrays at most. Configure one for each "
            "group of them, with a slice of the result as its out"
        )


def _joining(
    parts: list[Operand], tables: Any, axis: int, out: Output, variant: str | None
) -> Call:
    names = ["x", *(f"x{index}" for index in range(1, len(parts)))]
    named = dict(zip(names, parts, strict=True))
    whole = _codes.call("nn_concatenate", _JOINING, out, variant, axis=axis, tables=tables, **named)
    if len(parts) <= _MOST_PARTS:
        return whole
    groups = [
        _joining(parts[cut], None if tables is None else tables[cut], axis, None, variant)
        for cut in (np.s_[at : at + _MOST_PARTS] for at in range(0, len(parts), _MOST_PARTS))
    ]
    return _InGroups(whole.op, whole.arguments, whole.label, groups=groups)


def _parts(arrays: Several, axis: int) -> tuple[list[Operand], str, int]:
    if not isinstance(arrays, list | tuple):
        raise TypeError(
            f"{_JOINING}: arrays must be a list or a tuple, not {type(arrays).__name__}"
        )
    if not arrays:
        raise ValueError(f"{_JOINING}: arrays is empty. Give at least one")
    parts = [_movable(each, f"{_JOINING}: arrays[{index}]") for index, each in enumerate(arrays)]
    first, dtype = parts[0]
    axis = _codes.axis_of(axis, first.ndim, _JOINING)
    for index, (part, other) in enumerate(parts):
        if other != dtype:
            raise TypeError(
                f"{_JOINING}: arrays[0] is {dtype} but arrays[{index}] is {other}. "
                "Give them one type"
            )
        if part.ndim != first.ndim or any(
            part.shape[each] != first.shape[each] for each in range(first.ndim) if each != axis
        ):
            raise ValueError(
                f"{_JOINING}: arrays[0] has shape {first.shape} but arrays[{index}] has shape "
                f"{part.shape}. They may differ only along axis {axis}"
            )
    return [part for part, _ in parts], dtype, axis


@operator_giving[Joined]("nn_concatenate", prefix="nn.")
def concatenate(
    arrays: Several,
    axis: int = 0,
    *,
    x_scales: Sequence[float] | None = None,
    x_zero_points: Sequence[int] | None = None,
    out_scale: float | None = None,
    out_zero_point: int = 0,
    match: str = "reference",
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Join arrays along an axis. With a scale for each, rescale their codes too.

    Parameters
    ----------
    arrays : list or tuple of array_like or Array
        Arrays of one type: integers, or floats other than float64. To be rescaled they are int8 or
        uint8.
    axis : int, optional
        The only axis along which their shapes may differ.
    x_scales : sequence of float, optional
        Each array's scale.
    x_zero_points : sequence of int, optional
        Each array's zero point. The default is 0.
    out_scale : float, optional
        The result's scale. It goes with `x_scales`.
    out_zero_point : int, optional
        The result's zero point.
    match : {"reference", "xnnpack", "onnxruntime"}, optional
        Whose rescaling to give: LiteRT's, for either of the first two, or ONNX Runtime's.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        The joined array, of the same type.

    Raises
    ------
    TypeError
        If `arrays` is not a list or a tuple, or the types differ.
    ValueError
        If there are no arrays, their shapes do not fit, or a scale is missing or out of range.

    Examples
    --------
    >>> parts = [np.uint8([10, 20]), np.uint8([30])]
    >>> clq.nn.concatenate(parts, x_scales=[1, 2], out_scale=2).tolist()
    [5, 10, 30]
    """
    parts, dtype, axis = _parts(arrays, axis)
    is_litert = _codes.runtime(match, _JOINING) != "onnxruntime"
    if x_scales is None and x_zero_points is None and out_scale is None and out_zero_point == 0:
        return _joining(parts, None, axis, out, variant)
    _codes.codes(parts[0], f"{_JOINING}: to be rescaled, each array", _codes.BYTES)
    scales = host_array(x_scales)
    zero_points = np.zeros(len(parts), int) if x_zero_points is None else host_array(x_zero_points)
    if out_scale is None or not scales.shape == zero_points.shape == (len(parts),):
        raise ValueError(
            f"{_JOINING}: to rescale, give out_scale, and one value for each of the {len(parts)} "
            "arrays in x_scales and in any x_zero_points"
        )
    after = _codes.coding(dtype, out_scale, out_zero_point, f"{_JOINING}: out")
    codings = [
        _codes.coding(dtype, scale, zero_point, f"{_JOINING}: x")
        for scale, zero_point in zip(scales, zero_points, strict=True)
    ]
    _codes.check_ratio(max(each.scale for each in codings), after, _JOINING)
    table_of = _tables.joining_table if is_litert else _onnxruntime.rescaling_table
    tables = np.stack([table_of(each, after) for each in codings])
    return _joining(parts, None if set(codings) == {after} else tables, axis, out, variant)
