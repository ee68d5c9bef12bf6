"""A recipe is one guess at the way from sums to codes. A sample follows it for some elements."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from clquant import reference
from clquant._explain._evidence import Evidence
from clquant._explain._operands import wrapped
from clquant._ops.epilogue import _ROUNDINGS, Requantize
from clquant.reference._epilogue import scaled_sums
from clquant.reference._operator import Values, float32, int64
from clquant.reference._quantize import rounded

_CACHED_ELEMENTS = 2**23


class Tail(NamedTuple):
    """The columns from `start` on have a rounding of their own."""

    start: int
    rounding: str


class Split(NamedTuple):
    multiplier: Values
    fraction_bits: Values


class Recipe(NamedTuple):
    rounding: str  # one of Requantize's, or of _OTHER_ROUNDINGS
    form: str
    zero_point: int
    limits: tuple[int, int] | None  # None wraps round the type
    sums: Callable[[Values], Any] | None = None  # from places to what stands for acc there
    rescale: Callable[[Values], Any] | None = None  # changes the scales of all columns
    tail: Tail | None = None


def sound_recipes(evidence: Evidence) -> list[Recipe]:
    return [
        Recipe(rounding, form, evidence.zero_point, evidence.limits)
        for rounding in _ROUNDINGS
        for form in evidence.scales
    ]


def split(scale: Any) -> Split:
    multiplier, shift = reference.quantize_multiplier(scale)
    return Split(int64(multiplier), 31 - int64(shift))


def _floor(acc: Values, scale: Values) -> Any:
    multiplier, bits = split(scale)
    return acc * multiplier >> bits


def _floor_of_high_half(acc: Values, scale: Values) -> Any:
    multiplier, bits = split(scale)
    first = np.minimum(bits, 31)
    return (acc * multiplier + (1 << first) // 2) >> bits


def _after_the_zero_point(ties: str, acc: Values, scale: Values, zero_point: int) -> Any:
    return rounded(float32(acc) * float32(scale) + np.float32(zero_point), ties) - zero_point


# Ways to scale and round that `Requantize` does not offer, from sums, scales and the zero point.
_OTHER_ROUNDINGS: dict[str, Callable[[Values, Values, int], Any]] = {
    "fixed floor": lambda acc, scale, _: _floor(acc, scale),
    "fixed truncate": lambda acc, scale, _: np.sign(acc) * _floor(np.abs(acc), scale),
    "high half floor": lambda acc, scale, _: _floor_of_high_half(acc, scale),
    "float32 floor": lambda acc, scale, _: np.floor(float32(acc) * float32(scale)),
    "float32 truncate": lambda acc, scale, _: np.trunc(float32(acc) * float32(scale)),
    "float64 half_even": lambda acc, scale, _: rounded(acc * scale, "half_even"),
    "float64 half_away": lambda acc, scale, _: rounded(acc * scale, "half_away"),
    "offset half_even": functools.partial(_after_the_zero_point, "half_even"),
    "offset half_away": functools.partial(_after_the_zero_point, "half_away"),
}


def scaled(acc: Values, scale: Values, rounding: str, zero_point: int) -> Values:
    """Rounded, but without the zero point and the clamp."""
    if rounding in _OTHER_ROUNDINGS:
        return int64(_OTHER_ROUNDINGS[rounding](acc, scale, zero_point))
    return int64(scaled_sums(acc, Requantize(scale, rounding=rounding)))


class Sample:
    """The elements at `places`, or all. Recipes share steps, so it remembers their results."""

    def __init__(self, evidence: Evidence, places: Values | None = None) -> None:
        self._evidence = evidence
        if places is None:
            self.places = np.arange(evidence.acc.size).reshape(evidence.acc.shape)
            self._columns = self.places[0]
        else:
            self.places, self._columns = places, places % evidence.columns
        self.observed = evidence.observed.ravel()[self.places]
        self._remembered: dict[object, Values] = {}

    def _recall(self, key: object, compute: Callable[[], Values]) -> Values:
        value = self._remembered.pop(key) if key in self._remembered else compute()
        if len(self._remembered) > max(2, _CACHED_ELEMENTS // self.places.size):
            del self._remembered[next(iter(self._remembered))]
        self._remembered[key] = value
        return value

    def sums(self, recipe: Recipe) -> Values:
        source = recipe.sums or self._evidence.acc.take
        return self._recall(recipe.sums, lambda: source(self.places))

    def scales(self, recipe: Recipe) -> Values:
        scales = self._evidence.scales[recipe.form]
        if recipe.rescale:
            scales = recipe.rescale(scales)
        return np.asarray(scales[self._columns])

    def steps(self, recipe: Recipe) -> Values:
        """How far each code is from the zero point, ahead of the clamp."""
        if recipe.tail is not None:
            head = recipe._replace(tail=None)
            tail = head._replace(rounding=recipe.tail.rounding)
            return np.where(self._columns < recipe.tail.start, self.steps(head), self.steps(tail))
        return self._recall(
            (recipe.sums, recipe.form, recipe.rescale, recipe.rounding),
            lambda: scaled(
                self.sums(recipe), self.scales(recipe), recipe.rounding, self._evidence.zero_point
            ),
        )

    def codes(self, recipe: Recipe) -> Values:
        codes = self.steps(recipe) + recipe.zero_point
        if recipe.limits is None:
            low, high = self._evidence.type_limits
            return int64(wrapped(codes, (high - low).bit_length(), low))
        return int64(codes.clip(*recipe.limits))

    def differences(self, recipe: Recipe) -> Values:
        """The places where the recipe does not give what was observed."""
        return np.asarray(self.places[self.codes(recipe) != self.observed])
