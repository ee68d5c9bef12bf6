"""Cuts a failing case down for as long as it fails in the same way."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clquant.rig import _subjects
from clquant.rig._case import arrays_in, mapped
from clquant.rig._expectation import Expectation, expectation_of
from clquant.rig._runs import Outcome, Run

_SIZE_ARGUMENTS = ("k", "groups", "info_m", "info_n", "info_k")
_OPTIONAL = ("output", "bias", "c", "a_zero_point", "b_zero_point", "x_zero_point", "w_zero_point")


@dataclass(frozen=True)
class Failure:
    run: Run
    expectation: Expectation
    outcome: Outcome


def _cut(arguments: dict[str, Any], kept: dict[int, slice]) -> dict[str, Any]:
    """Axes of one size are taken to be one axis. If they are not, the reference refuses."""

    def change(path: str, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            index: Any = (*(kept.get(size, slice(None)) for size in value.shape), ...)
            return value[index].copy()
        if path in _SIZE_ARGUMENTS and value in kept:
            return len(range(value)[kept[value]])
        return value

    cut: dict[str, Any] = mapped(arguments, change)
    return cut


def _smaller(arguments: dict[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Boldest first, each with a name by which it is tried only once."""
    arrays = arrays_in(arguments)
    sizes = sorted({size for x in arrays.values() for size in x.shape if size > 1}, reverse=True)
    if sizes:
        yield "all", _cut(arguments, dict.fromkeys(sizes, slice(1)))
    for size in sizes:
        half = size // 2
        for start, stop in ((0, 1), (0, half), (half, size), (0, half + half // 2), (0, size - 1)):
            yield (size, start, stop), _cut(arguments, {size: slice(start, stop)})
    for name in _OPTIONAL:
        if name in arguments:
            yield name, {key: value for key, value in arguments.items() if key != name}


def _manner(outcome: Outcome) -> tuple[str, bool]:
    """A variant that is set aside is "wrong" too, but gives no values."""
    return outcome.status, bool(outcome.observed)


def shrunk(
    failure: Failure, attempt: Callable[[Run, Expectation], Outcome], deadline: float
) -> Failure:
    tried = set()
    candidates = _smaller(failure.run.case.arguments)
    while time.monotonic() < deadline and (candidate := next(candidates, None)):
        name, arguments = candidate
        if name in tried:
            continue
        tried.add(name)
        case = replace(failure.run.case, arguments=arguments)
        try:
            expectation = expectation_of(case)
            run = Run(case, _subjects.variant_table(case), failure.run.variant)
        except (TypeError, ValueError, OverflowError):
            continue
        if run.table != failure.run.table or not expectation.results[0].size:
            continue
        outcome = attempt(run, expectation)
        if _manner(outcome) == _manner(failure.outcome):
            failure, candidates = Failure(run, expectation, outcome), _smaller(arguments)
    return failure
