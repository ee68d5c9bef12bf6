"""What one code is. The table is the core's, in csrc/base/format.h."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant import _core


class Element(NamedTuple):
    name: str
    dtype: str  # of a code that has an array's entry to itself
    bits: int
    low: int
    high: int
    held_as: str  # the name of the element that stands for it on a device

    @property
    def middle(self) -> int:
        """The zero point of a symmetric format."""
        return (self.low + self.high + 1) // 2

    @property
    def held(self) -> Element:
        return ELEMENTS[self.held_as]

    def to_held(self, codes: NDArray[Any]) -> NDArray[Any]:
        """Codes and zero points move alike, so their differences stay as they are."""
        return _moved(codes, self, self.held)

    def from_held(self, codes: NDArray[Any]) -> NDArray[Any]:
        return _moved(codes, self.held, self)


def _moved(codes: NDArray[Any], source: Element, target: Element) -> NDArray[Any]:
    step = np.uint8((target.middle - source.middle) % 256)
    return (codes.view(np.uint8) + step).view(target.dtype)


ELEMENTS = {row["name"]: Element(**row) for row in _core.elements()}
