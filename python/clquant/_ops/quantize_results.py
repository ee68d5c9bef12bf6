"""The named pairs that the quantizing operators return."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar, overload

import numpy as np

from clquant._runtime._array import Array
from clquant._runtime._results import A, generic_record

Many = TypeVar("Many", bound=np.ndarray | Sequence[object])
Values = TypeVar("Values", covariant=True)

if TYPE_CHECKING:  # a NamedTuple cannot be generic before Python 3.11

    class Params(NamedTuple, Generic[Values]):
        scale: Values
        zero_point: Values

    class QuantizedRows(NamedTuple, Generic[Values]):
        codes: Values
        scales: Values

    class FixedPoint(NamedTuple, Generic[Values]):
        multiplier: Values
        shift: Values

else:
    Params = generic_record("Params", "scale zero_point", __name__)
    QuantizedRows = generic_record("QuantizedRows", "codes scales", __name__)
    FixedPoint = generic_record("FixedPoint", "multiplier shift", __name__)


class FixedPoints(Protocol):
    """One number gives ints. So does a host array with no axes, which its type does not show."""

    @overload
    def __call__(self, scale: Array, **kwargs: Any) -> FixedPoint[Array]: ...
    @overload
    def __call__(self, scale: float | np.generic, **kwargs: Any) -> FixedPoint[int]: ...
    @overload
    def __call__(self, scale: Many, **kwargs: Any) -> FixedPoint[np.ndarray]: ...
    @overload
    def __call__(
        self, scale: A = ..., *args: Any, **kwargs: Any
    ) -> FixedPoint[int | np.ndarray | Array]: ...
