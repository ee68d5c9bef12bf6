"""The ring round the valid region of each matrix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clquant import _arguments, _dtypes
from clquant._array import Array, Spec
from clquant._call import Call, operator

_TYPES = (*_dtypes.CODES, "int32", "uint32", *_dtypes.FLOATS)


@dataclass(frozen=True, init=False)
class BorderSize:
    """A border's widths: one for all sides, `(vertical, horizontal)`, or all four, clockwise.

    >>> clq.BorderSize(1, 4).limit(clq.BorderSize(2))
    BorderSize(top=1, right=2, bottom=1, left=2)
    """

    SIDES: ClassVar = ("top", "right", "bottom", "left")
    top: int
    right: int
    bottom: int
    left: int

    def __init__(self, *widths: int, **sides: int) -> None:
        if len(widths) not in (0, 1, 2, 4) or (widths and sides) or set(sides) - set(self.SIDES):
            raise ValueError(
                "BorderSize: give one width, (vertical, horizontal), (top, right, bottom, left), "
                f"or sides by those names; not {widths or sides}"
            )
        for place, side in enumerate(self.SIDES):
            given = widths[place % len(widths)] if widths else sides.get(side, 0)
            width = _arguments.whole_number(given, f"BorderSize: {side}")
            if width < 0:
                raise ValueError(f"BorderSize: {side} must be 0 or more, not {width}")
            object.__setattr__(self, side, width)

    def __iter__(self) -> Iterator[int]:
        return iter((self.top, self.right, self.bottom, self.left))

    def __mul__(self, scale: float) -> BorderSize:
        return BorderSize(*(int(width * scale) for width in self))

    def empty(self) -> bool:
        return not any(self)

    def uniform(self) -> bool:
        return len(set(self)) == 1

    def limit(self, limit: Border) -> BorderSize:
        """This border, with no side wider than `limit`'s."""
        return BorderSize(*map(min, self, border_of(limit)))


Border: TypeAlias = BorderSize | int | Sequence[int]


def border_of(border: Any) -> BorderSize:
    if isinstance(border, BorderSize | tuple | list) or np.ndim(border) == 1:
        return BorderSize(*border)
    return BorderSize(border)


def fill_value(value: Any, dtype: str, what: str) -> NDArray[Any]:
    if np.ndim(value) != 0:
        raise ValueError(f"{what} must be one number, but has shape {np.shape(value)}")
    if dtype not in _dtypes.FLOATS:
        return np.asarray(_arguments.integers(np.asarray(value), dtype, f"{what} for {dtype}"))
    exact = _arguments.host_numbers(value, what).astype(np.float64)
    with np.errstate(over="ignore", under="ignore"):
        rounded = exact.astype(_dtypes.named(dtype))
    if np.isinf(rounded) != np.isinf(exact) or (rounded == 0) != (exact == 0):
        raise ValueError(f"{what} is {value}, which is out of {dtype}'s range")
    return rounded


class _FillBorder(Call):
    def is_plain(self) -> bool:
        return not isinstance(self.arguments["x"], np.ndarray)

    def run(self) -> Any:
        """A host array goes to the device one side at a time, so its valid region never travels."""
        x = self.arguments["x"]
        if not isinstance(x, np.ndarray):
            return super().run()
        self.check()
        top, right, bottom, left = (self.arguments[side] for side in BorderSize.SIDES)
        height, width = x.shape[-2:]
        source = int(self.arguments["mode"] == "replicate")
        valid_rows = x[..., top : height - bottom, :]
        strips = {
            "left": valid_rows[..., : left + source],
            "right": valid_rows[..., width - right - source :],
            "top": x[..., : top + source, :],
            "bottom": x[..., height - bottom - source :, :],
        }
        for side, strip in strips.items():
            if self.arguments[side] and self.arguments["mode"] != "undefined":
                others = {other: 0 for other in strips if other != side}
                Call(self.op, {**self.arguments, **others, "x": strip, "out": strip}).run()
        return x


@operator("fill_border")
def fill_border(
    x: NDArray[Any] | Array | Spec,
    border: Border,
    mode: str = "constant",
    value: float = 0,
    *,
    variant: str | None = None,
) -> Call:
    """Fill the outer ring of the last two axes, in place. Returns `x`, which includes its border.

    `mode` is "constant", for `value`; "replicate", for the nearest valid element; or "undefined",
    which writes nothing.

    >>> x = np.array([[0, 0, 0], [0, 1, 2]], np.uint8)
    >>> clq.fill_border(x, (1, 0, 0, 1), "replicate").tolist()
    [[1, 1, 2], [1, 1, 2]]
    """
    place = _arguments.writable(x, "fill_border: x")
    dtype = _dtypes.one_of(place.dtype, _TYPES, "fill_border: x")
    arguments = {
        "x": place,
        "value": fill_value(value, dtype, "fill_border: value"),
        "mode": str(mode),
        **dict(zip(BorderSize.SIDES, border_of(border), strict=True)),
        "out": place,
        "variant": variant,
    }
    return _FillBorder("fill_border", arguments, in_place=True)
