"""Names the accumulator behind a float product, by trying each on some of its results."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from clquant._base import _dtypes
from clquant._explain._report import _listed, _values, _wrapped
from clquant._formats import _chips
from clquant._ops.gemm import gemm
from clquant._ops.tensor_core import FloatAccumulator, TensorCore, rule_options
from clquant._runtime import _arguments
from clquant._runtime._call import validate
from clquant.reference._gemm import Product, product_of
from clquant.reference._operator import Values, on_host
from clquant.reference._tensor_core import Lines

_FIRST_SAMPLE = 48
_MOST_PRODUCTS = 1 << 21  # in the sample that a match is confirmed on
_ROWS_SHOWN = 8


def name_of(accumulator: FloatAccumulator) -> str:
    return accumulator if isinstance(accumulator, str) else repr(accumulator)


class _Sample:
    """Results from all over the product, each with its own row and column."""

    def __init__(self, whole: Product, observed: Values, count: int) -> None:
        shape = whole.scales.shape
        places = np.random.default_rng(0).choice(observed.size, min(count, observed.size), False)
        at = np.unravel_index(places, shape)
        a, b = (
            Lines(*(np.broadcast_to(x, (*shape, x.shape[-1]))[at] for x in lines))
            for lines in (whole.a, whole.b)
        )
        self.product = whole._replace(a=a, b=b, initial=whole.initial[at], scales=whole.scales[at])
        self.observed = observed.reshape(shape)[at]
        self._counts: dict[tuple[Any, ...], int] = {}

    def differing(self, accumulator: FloatAccumulator) -> int:
        rule = tuple(rule_options(accumulator, *self.product.sides, "explain").items())
        if rule not in self._counts:  # chips share rules
            sums = self.product.scaled_sums(accumulator).astype(self.observed.dtype)
            agree = (sums == self.observed) | ((sums != sums) & (self.observed != self.observed))
            self._counts[rule] = int((~agree).sum())
        return self._counts[rule]


def _intervals(depth: int) -> list[int | None]:
    """The usual ones, and those that cut K evenly, as split-K does."""
    lengths = {16 << shift for shift in range(depth.bit_length())}
    lengths |= {depth // parts for parts in range(2, 9) if depth % parts == 0}
    return [None, *sorted(each for each in lengths if 16 <= each < depth)]


def _chips_and_exact(depth: int) -> Iterator[FloatAccumulator]:
    yield "exact"
    for interval, (chip, instructions) in itertools.product(
        _intervals(depth), _chips.CHIPS.items()
    ):
        for instruction in instructions:
            yield TensorCore(chip, instruction=instruction, promote_every=interval)


def _other_units() -> Iterator[FloatAccumulator]:
    for terms, bits in itertools.product((4, 8, 16, 32, 64), range(10, 31)):
        for result_bits in sorted({min(bits, 23), 23}):
            yield TensorCore(terms=terms, fraction_bits=bits, result_bits=result_bits)
        yield TensorCore(terms=terms, fraction_bits=bits, rounding="half_even")


def _suitable(candidates: Iterable[FloatAccumulator], whole: Product) -> list[FloatAccumulator]:
    """Those that take the operands. A chip with two instructions of one rule is named once."""
    found: dict[tuple[Any, ...], FloatAccumulator] = {}
    for each in candidates:
        with contextlib.suppress(TypeError, ValueError):
            rule = rule_options(each, *whole.sides, "explain")
            found.setdefault((getattr(each, "chip", None), *rule.items()), each)
    return list(found.values())


def _backing(matches: list[FloatAccumulator], whole: Product) -> Iterator[str]:
    a, b = whole.sides
    cores = (each for each in matches if isinstance(each, TensorCore))
    for chip, instruction in dict.fromkeys((each.chip, each.instruction) for each in cores):
        form = _chips.form_for(chip, instruction, a.name, b.name) if chip else None
        if form and not form.has_records:
            core = TensorCore(chip, instruction=instruction)
            yield f"{core!r} follows a published model, which no hardware records back."


def _verdict(matches: list[FloatAccumulator], sample: _Sample, total: int) -> Iterator[str]:
    size, dtype = sample.observed.size, sample.observed.dtype.name
    if not matches:
        yield "No accumulator reproduces the output."
        yield _wrapped(
            "The other side may split K unevenly, apply its scales in another order, or add a bias."
        )
        return
    compared = _values(size) if size == total else f"{size:,} of {total:,} values"
    yield f"Reproduced by {_listed(map(name_of, matches))}: {compared}, none differing."
    if len(matches) > 1:
        cure = "" if dtype == "float32" else f" Results in float32 would tell more than {dtype}."
        yield f"The data cannot tell these apart.{cure}"
    yield from _backing(matches, sample.product)


def _table(candidates: list[FloatAccumulator], sample: _Sample) -> Iterator[str]:
    yield f"Differing values among {sample.observed.size}, for the closest"
    for each in sorted(candidates, key=sample.differing)[:_ROWS_SHOWN]:
        yield f"  {sample.differing(each):>4}  {name_of(each)}"


def _checked_result(a: Any, b: Any, observed: Any, initial: Any) -> Values:
    try:
        shape = validate(gemm, a, b, initial=initial).shape
    except (TypeError, ValueError) as error:
        raise type(error)(f"explain: {str(error).removeprefix('gemm: ')}") from None
    result = np.asarray(_arguments.float_data(on_host(observed)))
    dtype = _dtypes.one_of(result.dtype, (*_dtypes.FLOATS, "float64"), "explain: observed")
    if result.shape != shape or not result.size:
        raise ValueError(
            f"explain: observed must have the product's shape, {shape}, and not be empty, but has "
            f"shape {result.shape}"
        )
    return result.astype(np.float32) if dtype == "float64" else result


def explain_sums(
    a: Any, b: Any, observed: Any, initial: Any
) -> tuple[tuple[FloatAccumulator, ...], str]:
    """The accumulators that reproduce `observed`, and the report."""
    with np.errstate(all="ignore"):
        result, whole = _checked_result(a, b, observed, initial), product_of(a, b, initial, True)
        depth = whole.a.values.shape[-1]
        first = _Sample(whole, result, _FIRST_SAMPLE)
        large = _Sample(whole, result, max(_MOST_PRODUCTS // max(depth, 1), _FIRST_SAMPLE))
        tried: list[FloatAccumulator] = []
        for candidates in (_chips_and_exact(depth), _other_units()):
            tried += _suitable(candidates, whole)
            matches = [
                each for each in tried if not (first.differing(each) or large.differing(each))
            ]
            if matches:
                break
        lines = [*_verdict(matches, large, result.size), *_table(tried, first)]
    return tuple(matches), "\n".join(lines)
