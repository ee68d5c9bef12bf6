"""Codes, scales and zero points that were made elsewhere, checked against a recipe."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant._layers.linear._recipe import Recipe
from clquant._runtime import _arguments


class Quantized(NamedTuple):
    """A weight as users see it: `[out, in]`, and twice `[out, groups]`."""

    codes: NDArray[Any]
    scales: NDArray[np.float32]
    zero_points: NDArray[Any]


def _within_width(values: Any, recipe: Recipe, what: str) -> NDArray[Any]:
    low, high = _arguments.code_range(recipe.dtype, recipe.bits, what)
    numbers = _arguments.host_numbers(values, what)
    if numbers.size and (numbers.min() < low or numbers.max() > high):
        place = np.unravel_index(np.argmax((numbers < low) | (numbers > high)), numbers.shape)
        where = f" at {list(map(int, place))}" if place else ""
        raise ValueError(
            f"{what} must be from {low} to {high} for weights={recipe.weights!r}, but holds "
            f"{numbers[place]}{where}. Name the width and sign that they were made for, and "
            "give one code to an element"
        )
    return np.asarray(_arguments.integers(numbers, recipe.dtype, what))


def _by_group(values: NDArray[Any], recipe: Recipe, what: str, *, may_be_one: bool) -> NDArray[Any]:
    shape = (recipe.shape[0], recipe.groups)
    if values.shape == shape or (may_be_one and values.shape in ((), (1,), (1, 1))):
        return np.broadcast_to(values, shape)
    if values.shape == shape[:1] and recipe.groups == 1:
        return values[:, None]
    cure = ""
    if values.shape == shape[::-1]:
        cure = ". Transpose it"
    elif values.ndim == 2 and values.shape[0] == shape[0] and values.shape[1] > 0:
        cure = f". Is group_size {-(-recipe.shape[1] // values.shape[1])}?"
    raise ValueError(
        f"{what} must have shape [out, groups] = {shape} for codes of shape {recipe.shape} and "
        f"group_size={recipe.group_size}, but has shape {values.shape}{cure}"
    )


def checked_codes(
    label: str, recipe: Recipe, codes: Any, scales: Any, zero_points: Any
) -> Quantized:
    what = f"{label}: scales"
    factors = np.asarray(_arguments.positive_scales(np.asarray(scales), what))
    factors = _by_group(factors, recipe, what, may_be_one=recipe.group_size is None)
    what = f"{label}: zero_points"
    zeros = _within_width(recipe.middle if zero_points is None else zero_points, recipe, what)
    zeros = _by_group(zeros, recipe, what, may_be_one=True)
    return Quantized(_within_width(codes, recipe, f"{label}: codes"), factors, zeros)
