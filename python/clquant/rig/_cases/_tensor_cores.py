"""Float products with an accumulator. Small floats are given as bits, which every host has."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from clquant._formats._format import Format
from clquant.rig._case import Case, make
from clquant.rig._cases._draw import Draw

_ROWS, _DEPTH, _COLUMNS = 21, 300, 37


def _encoded(d: Draw, lines: int, name: str, *, whole_numbers: bool = False) -> dict[str, Any]:
    format = Format(name)
    element, shape = format.element, format._scales_shape((lines, _DEPTH))
    codes = d.integers((lines, _DEPTH), element.low, element.high, element.stored)
    is_special = ~np.isfinite(element.values()[codes.view(np.uint8)])
    is_special[0] = False
    codes[is_special] = 0
    low, high = {"float8_e8m0fnu": (120, 134), "float8_e4m3fn": (0, 126)}.get(
        format.scale_dtype, (0, 0)
    )
    low, high = (126, 128) if whole_numbers else (low, high)
    scales = d.integers(shape, low, high, "uint8") if high else d.scales(shape)
    whole = {"global_scale": float(d.scales(()))} if format._two_level else {}
    return make("Encoded", codes=codes, scales=scales, format=name, **whole)


def _pair(d: Draw, a: str, b: str, **options: bool) -> dict[str, Any]:
    left, right = _encoded(d, _ROWS, a, **options), _encoded(d, _COLUMNS, b, **options)
    return {"a": left, "b": make("Transposed", x=right)}


def _wide_floats() -> Iterator[Case]:
    forms = [(chip, "float16") for chip in ("v100", "a100", "h100", "mi300")]
    forms += [(chip, dtype) for chip in ("a100", "h100") for dtype in ("bfloat16", "float32")]
    for chip, dtype in forms:
        d = Draw("gemm", chip, dtype)
        a, b = d.floats((_ROWS, _DEPTH), dtype), d.floats((_DEPTH, _COLUMNS), dtype)
        a[0] = d.wild(a[0], 100)
        core = make("TensorCore", chip=chip)
        quick = (chip, dtype) == ("h100", "float16")
        yield d.case(a=a, b=b, accumulator=core, dtype="float32", quick=quick)
    d = Draw("gemm", "own_unit")
    a, b = d.floats((_ROWS, _DEPTH), "float16"), d.floats((_DEPTH, _COLUMNS), "float16")
    core = make("TensorCore", terms=5, fraction_bits=31, result_bits=12, rounding="half_even")
    yield d.case(a=a, b=b, accumulator=core, initial=d.floats(_COLUMNS), dtype="float32")


def _formats() -> Iterator[Case]:
    e4m3, e5m2 = "float8_e4m3fn", "float8_e5m2"
    forms: dict[str, tuple[str, str, dict[str, Any]]] = {
        "ada": (e4m3, e5m2, {"chip": "ada"}),
        "h100": (e4m3, e4m3, {"chip": "h100"}),
        "h100_promoted": (e4m3, e4m3, {"chip": "h100", "promote_every": 128}),
        "h100_blocks": ("fp8_block", "fp8_block", {"chip": "h100"}),
        "b200_mma": (e5m2, e4m3, {"chip": "b200", "instruction": "mma"}),
        "b200_mx": ("mxfp8", "mxfp6_e2m3", {"chip": "b200"}),
        "b200_mxfp4": ("mxfp4", "mxfp4", {"chip": "b200"}),
        "b200_nvfp4": ("nvfp4", "nvfp4", {"chip": "b200"}),
        "mi300": ("float8_e4m3fnuz", "float8_e5m2fnuz", {"chip": "mi300"}),
    }
    for name, (a, b, fields) in forms.items():
        d = Draw("gemm", name)
        yield d.case(**_pair(d, a, b), accumulator=make("TensorCore", **fields))
    for a, b in ((e5m2, e5m2), ("mxfp4", "nvfp4"), ("int4", "nf4")):
        d = Draw("gemm", "exact", *(name.removeprefix("float8_") for name in (a, b)))
        yield d.case(**_pair(d, a, b), accumulator="exact", initial=d.floats((_ROWS, _COLUMNS)))
    d = Draw("gemm", "fastest", "mxfp4")
    yield d.case(**_pair(d, "mxfp4", "mxfp4", whole_numbers=True), accumulator=None)


MAKERS = (_wide_floats, _formats)
