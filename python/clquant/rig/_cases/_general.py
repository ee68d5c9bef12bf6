"""The steps round a model's quantized body. Each operator has one program for all its types."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from clquant.rig._case import Case, Values
from clquant.rig._cases._draw import Draw


def _numbers(d: Draw, shape: tuple[int, ...], dtype: str) -> Values:
    return d.wild(d.floats(shape), 300) if dtype == "float32" else d.codes(shape, dtype)


def _elementwise() -> Iterator[Case]:
    for dtype, functions in {
        "float32": "add multiply divide maximum less",
        "int32": "multiply divide floor_divide floor_modulo bit_xor",
    }.items():
        for function in functions.split():
            d = Draw("general.elementwise", function, dtype)
            a, b = _numbers(d, (3, 5, 137), dtype), _numbers(d, (5, 1), dtype)
            divisors = np.where((b == 0) | (b == -1), 3, b).astype(dtype)
            yield d.case(function=function, a=a, b=divisors, quick=function == "divide")
    for function, result in ("round", None), ("sqrt", None), ("identity", "int8"):
        d = Draw("general.elementwise", function)
        yield d.case(function=function, a=d.wild(d.ties(1031, 1)), dtype=result)


def _choosing() -> Iterator[Case]:
    for dtype, axis in ("int8", 0), ("float32", 1):
        d = Draw("general.gather", dtype)
        indexes = d.integers((3, 23, 1), 0, 36)
        yield d.case(x=_numbers(d, (37, 37), dtype), indexes=indexes, axis=axis, quick=not axis)
        d = Draw("general.top", dtype)
        yield d.case(x=_numbers(d, (3, 701), dtype), count=45, takes_least=axis, quick=not axis)


def _reduce() -> Iterator[Case]:
    for function, dtype, axes in [
        ("sum", "float32", 0b011),
        ("sum", "int32", 0b101),
        ("greatest", "int16", 0b100),
        ("argmax", "uint8", 0b010),
        ("argmin", "float32", 0b100),
    ]:
        d = Draw("general.reduce", function, dtype)
        x = _numbers(d, (3, 21, 301), dtype)
        yield d.case(function=function, x=x, axes=axes, quick=function == "sum")


def _bilinear() -> Iterator[Case]:
    for method, dtype in ("weights_first", "float32"), ("ties_away", "int16"), ("ties_up", "uint8"):
        d = Draw("general.bilinear", method)
        tables = []
        for size, count in (5, 11), (7, 19):
            weights = (d.integers((count, 1), 0, 32, "float32") / np.float32(32)).view(np.int32)
            tables.append(np.hstack([d.integers((count, 2), 0, size - 1), weights]))
        x = d.floats((2, 5, 7, 21)) if dtype == "float32" else d.codes((2, 5, 7, 21), dtype)
        yield d.case(x=x, rows=tables[0], columns=tables[1], method=method, quick=dtype == "uint8")


def _ordered_sums() -> Iterator[Case]:
    for name in "fused", "groups":
        d = Draw("general.ordered_sums", name)
        ends = np.where(np.arange(1, 42) % 16, 0, 1)
        ends[-1] = 2
        groups: dict[str, Any] = {"shifts": d.integers(70, 0, 9)} if name == "groups" else {}
        yield d.case(
            x=d.floats((2, 200)),
            w=d.floats((41, 70)),
            bias=d.floats(70),
            starts=d.integers(37, 0, 99),
            terms=np.stack([d.integers(41, 0, 90), ends], axis=1).astype(np.int32),
            fuses=int(not groups),
            quick=not groups,
            **groups,
        )


MAKERS = (_elementwise, _choosing, _reduce, _bilinear, _ordered_sums)
