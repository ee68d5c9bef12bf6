"""The ring round the valid region of each matrix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from clquant._runtime import _arguments


@dataclass(frozen=True, init=False)
class BorderSize:
    """The widths of a border's four sides, for `fill_border`.

    It unpacks clockwise from the top. `border * scale` scales each side, and rounds it down.

    Parameters
    ----------
    *widths : int
        One for all sides, `(vertical, horizontal)`, or `(top, right, bottom, left)`.
    **sides : int
        In their place, any of `top`, `right`, `bottom` and `left`. The others are 0.

    Attributes
    ----------
    top, right, bottom, left : int
        The widths, in elements.

    Raises
    ------
    TypeError
        If a width is not an integer.
    ValueError
        If a width is negative, or the widths come in none of those forms.

    Examples
    --------
    >>> border = clq.BorderSize(1, 4)
    >>> border.limit(clq.BorderSize(2))
    BorderSize(top=1, right=2, bottom=1, left=2)
    >>> border.empty(), border.uniform()
    (False, False)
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
        """Tell whether there is no border.

        Returns
        -------
        bool
            True if every side is 0.
        """
        return not any(self)

    def uniform(self) -> bool:
        """Tell whether the border is the same all round.

        Returns
        -------
        bool
            True if the four sides are equal.
        """
        return len(set(self)) == 1

    def limit(self, limit: Border) -> BorderSize:
        """Narrow each side that is wider than another border's.

        Parameters
        ----------
        limit : BorderSize, int or sequence of int
            The greatest widths, in any form that `BorderSize` takes.

        Returns
        -------
        BorderSize
            The lesser width on each side.

        Raises
        ------
        TypeError, ValueError
            If `BorderSize` refuses `limit`.
        """
        return BorderSize(*map(min, self, border_of(limit)))


Border: TypeAlias = BorderSize | int | Sequence[int]


def border_of(border: Any) -> BorderSize:
    if isinstance(border, BorderSize | tuple | list) or np.ndim(border) == 1:
        return BorderSize(*border)
    return BorderSize(border)
