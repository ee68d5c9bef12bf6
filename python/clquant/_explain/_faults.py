"""The usual causes of a difference, each a change to a recipe. One name may have several kinds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from clquant._explain._evidence import Evidence
from clquant._explain._operands import Offsets, Operands, wrapped
from clquant._explain._recipes import Recipe, Sample, Tail, split
from clquant._ops.epilogue import _ROUNDINGS
from clquant.reference._operator import Values

_VECTOR_WIDTHS = (4, 8, 16, 32)
# Rounding a scale up must not take it past the greatest that has a multiplier.
_GREATEST_SCALE = 2.0**30 - 1
# A constant that is read off the output must account for this many different values.
_LEAST_SUPPORT = 3


@dataclass(frozen=True, eq=False)
class Fault:
    name: str
    description: str
    changes: dict[str, Any]  # to the fields of a recipe
    detail: Callable[[int], str] | None = None  # what it does at a place

    def applied(self, recipe: Recipe) -> Recipe:
        return recipe._replace(**self.changes)

    def __add__(self, other: Fault) -> Fault:
        return Fault(
            f"{self.name} + {other.name}",
            f"{self.description}, and {other.description}",
            self.changes | other.changes,
            self.detail or other.detail,
        )


def _in_float32(scale: Values) -> Any:
    return np.minimum(scale.astype(np.float32).astype(np.float64), _GREATEST_SCALE)


def _in_16_bits(round_up: int, scale: Values) -> Any:
    multiplier, bits = split(scale)
    short = np.clip((multiplier + round_up) >> 16, 1, 2**15 - 1)
    return np.where(multiplier == 0, scale, short * 2.0 ** (16 - bits))


FLOAT32_MULTIPLIER = Fault(
    "float32_multiplier", "the multiplier is made from a float32 scale", {"rescale": _in_float32}
)


def _in_the_scale(evidence: Evidence) -> Iterator[Fault]:
    yield FLOAT32_MULTIPLIER
    for verb, round_up in (("rounded", 2**15), ("cut", 0)):
        rescale = partial(_in_16_bits, round_up)
        yield Fault("short_multiplier", f"the multiplier is {verb} to int16", {"rescale": rescale})
    if any(np.ptp(scales) for scales in evidence.scales.values()):
        first = {"rescale": lambda scale: np.full_like(scale, scale[0])}
        yield Fault("first_scale_only", "every column has the first column's scale", first)


def _in_the_rounding(evidence: Evidence) -> Iterator[Fault]:
    kinds = [
        ("floor", "fixed floor", "the fixed-point product is shifted without rounding"),
        ("floor", "high half floor", "the second of two steps shifts without rounding"),
        ("floor", "float32 floor", "the float32 product is rounded down"),
        ("truncation", "fixed truncate", "the fixed-point product is rounded toward zero"),
        ("truncation", "float32 truncate", "the float32 product is rounded toward zero"),
    ]
    for ties in ("half_even", "half_away"):
        description = f"{ties} rounds a float64 product"
        if ties == "half_away":
            description += ', as Requantize(rounding="float64") does'
        kinds.append(("float64_product", f"float64 {ties}", description))
        if evidence.zero_point:
            description = f"the zero point is added in float32 before {ties} rounds"
            kinds.append(("early_zero_point", f"offset {ties}", description))
    for name, rounding, description in kinds:
        yield Fault(name, description, {"rounding": rounding})


def _in_the_last_columns(evidence: Evidence) -> Iterator[Fault]:
    """A kernel's vector loop and the loop for what is left over may round differently."""
    starts = {evidence.columns // width * width for width in _VECTOR_WIDTHS}
    for start in sorted(starts - {0, evidence.columns}, reverse=True):
        for rounding in _ROUNDINGS:
            description = f"the columns from {start} on use {rounding}"
            yield Fault("tail_rounding", description, {"tail": Tail(start, rounding)})


def _in_the_zero_point(evidence: Evidence, steps: Values) -> Iterator[Fault]:
    given, observed = evidence.zero_point, evidence.observed
    if given:
        description = f"the zero point {given} is subtracted instead of added"
        yield Fault("zero_point_sign", description, {"zero_point": -given})
        yield Fault("missing_zero_point", f"the zero point {given} is left out", {"zero_point": 0})
    unclamped = (observed > evidence.limits[0]) & (observed < evidence.limits[1])
    if np.unique(observed[unclamped]).size >= _LEAST_SUPPORT:
        offsets, counts = np.unique((observed - steps)[unclamped], return_counts=True)
        likeliest = int(offsets[np.argmax(counts)])
        if likeliest not in (given, -given, 0):
            description = f"the zero point is {likeliest}, not {given}"
            yield Fault("other_zero_point", description, {"zero_point": likeliest})


def _in_the_clamp(evidence: Evidence, steps: Values) -> Iterator[Fault]:
    low, high = evidence.limits
    if evidence.limits != evidence.type_limits:
        description = f"the clamp to ({low}, {high}) is missing"
        yield Fault("missing_clamp", description, {"limits": evidence.type_limits})
    description = f"there is no clamp at all, so codes wrap round {evidence.dtype.name}"
    yield Fault("missing_clamp", description, {"limits": None})

    codes = steps + evidence.zero_point
    least, greatest = int(evidence.observed.min()), int(evidence.observed.max())
    usual_bottom = least in (evidence.zero_point, evidence.type_limits[0] + 1)
    if usual_bottom or np.unique(codes[codes < least]).size >= _LEAST_SUPPORT:
        low = least
    if np.unique(codes[codes > greatest]).size >= _LEAST_SUPPORT:
        high = greatest
    narrower = evidence.limits[0] <= low and high <= evidence.limits[1]
    if narrower and least < greatest and (low, high) != evidence.limits:
        description = f"codes are clamped to ({low}, {high}), as by a fused activation"
        yield Fault("extra_clamp", description, {"limits": (low, high)})


def _in_the_operands_zero_points(operands: Operands) -> Iterator[Fault]:
    def sums(a_factor: int, b_factor: int) -> dict[str, Any]:
        return {"sums": partial(operands.with_zero_points_times, a_factor, b_factor)}

    signs = []
    for letter, side, flipped, left_out in (
        ("a", operands.a, sums(-1, 1), sums(0, 1)),
        ("b", operands.b, sums(1, -1), sums(1, 0)),
    ):
        if side.zero_point.any():
            name = f"{letter}_zero_point"
            signs.append(Fault(f"{name}_sign", f"{name} is added instead of subtracted", flipped))
            yield signs[-1]
            yield Fault(f"missing_{name}", f"{name} is left out", left_out)
    if len(signs) == 2:
        both = signs[0] + signs[1]
        yield Fault(both.name, both.description, sums(-1, -1))


def _in_the_sums(evidence: Evidence, operands: Operands | None) -> Iterator[Fault]:
    narrow = {"sums": lambda places: wrapped(evidence.acc.take(places), 16)}
    yield Fault("wrapped_sums", "the sums wrap in 16 bits", narrow)
    if operands is None:
        return
    if (operands.product != evidence.acc.ravel()).any():
        yield Fault("missing_bias", "the bias is left out", {"sums": operands.product.take})
    yield from _in_the_operands_zero_points(operands)

    # x86 multiplies only uint8 by int8, so a kernel moves other types by 128 first.
    kinds: dict[Offsets, str] = {Offsets(0, 0): ""}
    as_on_x86 = Offsets(128 if operands.a.signed else 0, 0 if operands.b.signed else -128)
    kinds.setdefault(as_on_x86, ", with the codes moved by 128 to uint8 x int8")
    if operands.a.zero_point.any() or operands.b.zero_point.any():
        kinds[Offsets(None, None)] = ", with the zero points subtracted first"
    for offsets, manner in kinds.items():
        yield Fault(
            "saturated_pairs",
            f"adjacent pairs of products saturate to 16 bits{manner}",
            {"sums": partial(operands.with_saturated_pairs, offsets)},
            partial(operands.first_saturated_pair, offsets),
        )


def usual_faults(
    evidence: Evidence, operands: Operands | None, whole: Sample, closest: Recipe
) -> list[Fault]:
    """Those that the arguments allow, in the order of the steps that they spoil."""
    steps = whole.steps(closest)
    return [
        *_in_the_sums(evidence, operands),
        *_in_the_scale(evidence),
        *_in_the_rounding(evidence),
        *_in_the_last_columns(evidence),
        *_in_the_zero_point(evidence, steps),
        *_in_the_clamp(evidence, steps),
    ]
