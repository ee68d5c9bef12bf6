"""A matrix in a format, on the host, and the checks of one that was made elsewhere."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant._base._host import host_array
from clquant._formats._elements import Element
from clquant._formats._format import Format
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input


class Encoded(NamedTuple):
    """A weight as users see it: `[out, in]`, and twice `[out, groups]`."""

    codes: NDArray[Any]
    scales: NDArray[np.float32]
    zero_points: NDArray[Any]

    def copied(self) -> Encoded:
        return Encoded(*(np.array(each) for each in self))


def _within_range(values: Input, element: Element, what: str) -> NDArray[Any]:
    low, high = element.low, element.high
    numbers = _arguments.host_numbers(values, what)
    if numbers.size and (numbers.min() < low or numbers.max() > high):
        place = np.unravel_index(np.argmax((numbers < low) | (numbers > high)), numbers.shape)
        where = f" at {list(map(int, place))}" if place else ""
        raise ValueError(
            f"{what} must be from {low} to {high} for weights={element.name!r}, but holds "
            f"{numbers[place]}{where}. Name the width and sign that they were made for, and "
            "give one code to an element"
        )
    return np.asarray(_arguments.integers(numbers, element.dtype, what))


def _by_block(
    values: NDArray[Any], format: Format, matrix: tuple[int, int], what: str, *, may_be_one: bool
) -> NDArray[Any]:
    shape = (matrix[0], format._scales_shape(matrix)[1])
    if values.shape == shape or (may_be_one and values.shape in ((), (1,), (1, 1))):
        return np.broadcast_to(values, shape)
    if (*values.shape, 1) == shape:
        return values[:, None]
    cure = ""
    if values.shape == shape[::-1]:
        cure = ". Transpose it"
    elif values.ndim == 2 and values.shape[0] == shape[0] and values.shape[1] > 0:
        cure = f". Is group_size {-(-matrix[1] // values.shape[1])}?"
    raise ValueError(
        f"{what} must have shape [out, groups] = {shape} for codes of shape {matrix} and "
        f"group_size={format.group_size}, but has shape {values.shape}{cure}"
    )


def checked_encoded(
    label: str,
    format: Format,
    shape: tuple[int, int],
    codes: Input,
    scales: Input,
    zero_points: Input | None,
) -> Encoded:
    element = format.element
    what = f"{label}: scales"
    factors = np.asarray(_arguments.positive_scales(host_array(scales, what), what))
    factors = _by_block(factors, format, shape, what, may_be_one=format.group_size is None)
    what = f"{label}: zero_points"
    zeros = _within_range(element.middle if zero_points is None else zero_points, element, what)
    zeros = _by_block(zeros, format, shape, what, may_be_one=True)
    return Encoded(_within_range(codes, element, f"{label}: codes"), factors, zeros)
