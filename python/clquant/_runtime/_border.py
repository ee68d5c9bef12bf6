"""The ring round the valid region of each matrix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from clquant._runtime import _arguments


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
