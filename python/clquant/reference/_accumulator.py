"""An accumulator, one step at a time. No sum comes near the limits of int64."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from clquant._ops.accumulator import Accumulator, RawPairs
from clquant.reference._epilogue import apply_stage
from clquant.reference._operator import Values, int64_or_zero


@dataclass
class Terms:
    """What a product or a convolution adds up, with its columns last."""

    label: str
    sums: Callable[[], Values]
    """The exact ones."""
    products: Iterator[Values]
    """Those of each k, in order."""
    shape: tuple[int, ...]
    arranged: Callable[[Values], Values]
    """Gives a result the operator's own axes."""
    raw_products: Iterator[Values]
    """As `products`, but of the codes with their zero points left on."""
    is_wide: bool
    """Whether they are of int16 codes, whose sums have 64 bits."""


def fitting(sums: Any, label: str) -> Any:
    if np.any((sums < -(2**31)) | (sums >= 2**31)):
        raise OverflowError(f"{label}: a sum does not fit int32")
    return sums


def _fitted(values: Values, bits: int | None, overflow: str) -> Any:
    if bits is None or bits == 64 or (bits > 60 and overflow == "saturate"):
        return values
    half = 2 ** (bits - 1)
    if overflow == "saturate":
        return np.clip(values, -half, half - 1)
    return values << 64 - bits >> 64 - bits


class _Step(NamedTuple):
    """The accumulator and the block that was added to it, each as fitted and as it came."""

    held: Values
    exact: Values
    narrowed: Values
    block: Values


def _steps(terms: Terms, bias: Any, accumulator: Accumulator) -> Iterator[_Step]:
    exact = np.broadcast_to(int64_or_zero(bias), terms.shape)
    held = _fitted(exact, accumulator.bits, accumulator.overflow)
    yield _Step(held, exact, held, held)
    for first in terms.products:
        block = sum(itertools.islice(terms.products, (accumulator.block or 1) - 1), first)
        narrowed = _fitted(block, accumulator.block_bits, "saturate")
        exact = held + narrowed
        held = _fitted(exact, accumulator.bits, accumulator.overflow)
        yield _Step(held, exact, narrowed, block)


def overflows(terms: Terms, bias: Any, accumulator: Accumulator) -> Values:
    counts = np.zeros(terms.shape, np.int32)
    for held, exact, narrowed, block in _steps(terms, bias, accumulator):
        counts += (held != exact) | (narrowed != block)
    return terms.arranged(counts)


def accumulated(terms: Terms, bias: Any, accumulator: Accumulator | None, stage: Any) -> Values:
    rule = accumulator or Accumulator(64 if terms.is_wide else 32)
    if isinstance(rule, RawPairs):
        pairs = (first + next(terms.raw_products, 0) for first in terms.raw_products)
        lost = sum(pair - _fitted(pair, 16, "saturate") for pair in pairs)
        held = _fitted(terms.sums() - lost + int64_or_zero(bias), 32, "wrap")
    elif rule.overflow == "wrap" and rule.block_bits is None:  # in any order, the same
        sums = terms.sums() if accumulator or terms.is_wide else fitting(terms.sums(), terms.label)
        held = _fitted(sums + int64_or_zero(bias), rule.bits, "wrap")
    else:
        for step in _steps(terms, bias, rule):
            held = step.held
    is_int64 = rule.bits > 32 and stage is None
    return terms.arranged(np.array(held) if is_int64 else apply_stage(held, stage))
