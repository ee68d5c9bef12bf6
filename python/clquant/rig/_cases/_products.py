"""Matrix products, convolutions, sums and accumulators."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from clquant.rig._case import Case, make
from clquant.rig._cases._draw import Draw
from clquant.rig._cases._quantizing import requantizing

# M, K and N: ragged against every tile, and on both sides of where kernels for few rows take over.
_SIZES = {
    "one": (1, 1, 1),
    "vector": (1, 259, 131),
    "few_rows": (5, 1031, 67),
    "tails": (70, 161, 41),
    "whole_tiles": (128, 512, 256),
    "many_tiles": (261, 387, 517),
    "more_tiles_than_cores": (2203, 48, 2099),
    "deep": (19, 8209, 35),
    "deep_enough_to_overflow": (3, 70001, 19),
}
_PAIRS = [(a, b) for a in ("int8", "uint8") for b in ("int8", "uint8")]


def _matmul() -> Iterator[Case]:
    for name, (m, k, n) in _SIZES.items():
        d = Draw("matmul", name)
        yield d.case(a=d.codes((m, k)), b=d.codes((k, n), "uint8"), quick=name == "tails")
    m, k, n = _SIZES["tails"]
    for left, right in _PAIRS:
        d = Draw("matmul", "extremes", left, right)
        a, b = d.extreme_codes((m, k), left), d.extreme_codes((k, n), right)
        yield d.case(a=a, b=b, quick=(left, right) == ("int8", "uint8"))
    for place in ("host", "unaligned"):
        d = Draw("matmul", place)
        yield d.case(a=d.codes((m, k)), b=d.codes((k, n), "uint8"), place=place)
    d = Draw("matmul", "batches")
    yield d.case(a=d.codes((2, 1, m, k)), b=d.codes((3, k, n), "uint8"))
    d = Draw("matmul", "transposed")
    yield d.case(a=d.codes((m, k)), b=make("Transposed", x=d.codes((n, k), "uint8")))
    for name in ("vector", "tails"):
        m, k, n = _SIZES[name]
        d = Draw("matmul", "requantize", name)
        yield d.case(
            a=d.codes((m, k), "uint8"),
            b=make("Packed", b=d.codes((k, n))),
            a_zero_point=d.codes(m, "uint8"),
            b_zero_point=d.codes(n),
            bias=d.integers(n, -9999, 9999),
            output=requantizing(d, n, (-13, -9), zero_point=-3),
            quick=name == "tails",
        )
    d = Draw("matmul", "dequantize")
    stage = make("Dequantize", scale=d.scales(n), row_scale=d.scales(m), bias=d.floats(n))
    yield d.case(a=d.codes((m, k)), b=d.codes((k, n)), output=stage)
    for dtype in ("int8", "int16"):
        d = Draw("matmul", "int16", dtype)
        yield d.case(a=d.extreme_codes((m, k), "int16"), b=d.extreme_codes((k, n), dtype))


def _sums_and_packing() -> Iterator[Case]:
    for name, shape in {"one": (1, 1), "tails": (3, 19, 161), "long": (5, 8209)}.items():
        for op, operand in (("row_sums", "a"), ("column_sums", "b"), ("pack", "b")):
            d = Draw(op, name)
            codes: dict[str, Any] = {operand: d.codes(shape, "uint8")}
            yield d.case(**codes, quick=name == "tails")
    d = Draw("row_sums", "extremes")
    yield d.case(a=d.extreme_codes((7, 1031), "int8"), k=1029, scalar=-3)
    d = Draw("column_sums", "extremes")
    yield d.case(b=d.extreme_codes((1031, 37), "int8"), k=1029, scalar=-3)


def _accumulators() -> Iterator[Case]:
    registers: dict[str, dict[str, Any]] = {
        "wrap16": {"bits": 16, "overflow": "wrap"},
        "saturate16": {"bits": 16, "overflow": "saturate"},
        "pairs": {"bits": 32, "overflow": "wrap", "block": 2, "block_bits": 16},
        "saturate40": {"bits": 40, "overflow": "saturate", "block": 4},
    }
    for name, register in registers.items():
        d = Draw("matmul", "accumulator", name)
        a, b, bias = d.codes((19, 67), "uint8"), d.codes((67, 37)), d.sums(37)
        accumulator = make("Accumulator", **register)
        yield d.case(a=a, b=b, bias=bias, accumulator=accumulator)
    narrow = make("Accumulator", **registers["saturate16"])
    d = Draw("count_overflows", "matmul")
    a, b = d.codes((19, 67)), d.codes((67, 37))
    yield d.case(op="matmul", a=a, b=b, accumulator=narrow, quick=True)
    d = Draw("conv2d", "accumulator")
    x, w = d.codes((2, 7, 9, 5), "uint8"), d.codes((6, 3, 3, 5))
    yield d.case(x=x, w=w, padding=1, x_zero_point=131, accumulator=narrow)
    d = Draw("accumulator_bits", "matmul")
    yield d.case(
        op="matmul", weights=d.codes((161, 37)), bias=d.sums(37), input_range=(0, 255), quick=True
    )


def _gemm() -> Iterator[Case]:
    for dtype in ("float32", "float16"):
        for name in ("one", "vector", "tails", "whole_tiles", "many_tiles"):
            m, k, n = _SIZES[name]
            d = Draw("gemm", name, dtype)
            a, b, c = (d.floats(shape, dtype, high=1) for shape in ((m, k), (k, n), (m, n)))
            quick = (name, dtype) == ("tails", "float32")
            yield d.case(a=a, b=b, c=c, alpha=0.3, beta=-1.7, quick=quick)


def _conv2d() -> Iterator[Case]:
    forms: dict[str, tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = {
        "3x3": ((2, 13, 11, 64), (40, 3, 3, 64), {"padding": "same"}),
        "pointwise": ((2, 7, 9, 48), (35, 1, 1, 48), {}),
        "stem": ((1, 23, 19, 3), (24, 7, 7, 3), {"stride": 2, "padding": 3}),
        "dilated": ((2, 13, 11, 19), (17, 3, 2, 19), {"dilation": 2, "padding": ((1, 0), (2, 3))}),
        "depthwise": ((2, 13, 11, 19), (19, 3, 3, 1), {"groups": 19, "padding": 1}),
    }
    for name, (image, filters, geometry) in forms.items():
        d = Draw("conv2d", name)
        w, count = d.codes(filters), filters[0]
        yield d.case(
            x=d.codes(image, "uint8"),
            w=make("Packed", b=w) if name == "3x3" else w,
            x_zero_point=131,
            w_zero_point=d.codes(count),
            bias=d.integers(count, -9999, 9999),
            output=requantizing(d, count, (-13, -9), zero_point=-3),
            quick=name == "depthwise",
            **geometry,
        )
        if name in ("dilated", "depthwise"):
            d = Draw("conv2d", name, "float32")
            yield d.case(x=d.floats(image), w=d.floats(filters), bias=d.floats(count), **geometry)
        if name in ("3x3", "stem"):  # with no zero point, the product gathers its own patches
            d = Draw("conv2d", name, "symmetric")
            x, w = d.codes(image), d.codes(filters)
            stage = requantizing(d, count, (-13, -9), zero_point=-3)
            yield d.case(x=x, w=w, x_zero_point=-5, output=stage, **geometry)
    for name in ("3x3", "depthwise"):
        d, (image, filters, geometry) = Draw("conv2d", name, "int16"), forms[name]
        stage = requantizing(d, filters[0], (-17, -14), dtype="int16", rounding="single")
        bias = d.sums(filters[0]).astype("int64") * 2
        x, w = d.codes(image, "int16"), d.codes(filters)
        yield d.case(x=x, w=w, x_zero_point=-300, bias=bias, output=stage, **geometry)
    d = Draw("conv2d", "nchw")
    yield d.case(x=d.codes((2, 19, 7, 9)), w=d.codes((17, 19, 3, 3), "uint8"), layout="nchw")
    d = Draw("conv2d", "winograd")
    x, w = (d.integers(shape, -3, 3, "float32") for shape in ((2, 13, 11, 5), (18, 3, 3, 5)))
    yield d.case(x=x, w=w, padding=1, algorithm="winograd")


def _mobile_layers() -> Iterator[Case]:
    """The shapes for which a GPU has kernels of their own."""
    forms: dict[str, tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = {
        "depthwise_3x3": ((2, 13, 11, 24), (24, 3, 3, 1), {"groups": 24, "padding": 1}),
        "depthwise_5x5": ((2, 13, 11, 8), (8, 5, 5, 1), {"groups": 8, "padding": 2, "stride": 2}),
        "first": ((2, 23, 19, 3), (16, 3, 3, 3), {"stride": 2, "padding": "same"}),
        "expansion": ((2, 13, 11, 24), (144, 1, 1, 24), {}),
        "projection": ((1, 7, 7, 576), (24, 1, 1, 576), {}),
    }
    for name, (image, filters, geometry) in forms.items():
        d, count = Draw("conv2d", "mobile", name), filters[0]
        dtype, w_zero_point = ("uint8", 131) if name in ("depthwise_5x5", "first") else ("int8", 0)
        yield d.case(
            x=d.codes(image, dtype),
            w=d.codes(filters, dtype),
            x_zero_point=77,
            w_zero_point=w_zero_point,
            bias=d.integers(count, -9999, 9999),
            output=requantizing(d, count, (-12, -7), zero_point=-3),
            **geometry,
        )


MAKERS = (_matmul, _conv2d, _mobile_layers, _gemm, _accumulators, _sums_and_packing)
