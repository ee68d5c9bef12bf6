"""Between floats and codes, output stages, and the other element-wise operators."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator
from typing import Any

import numpy as np

from clquant.rig._case import Case, make
from clquant.rig._cases._draw import Draw

ROWS = {"one": (1, 1), "tails": (3, 7, 37), "wide": (5, 1031), "tall": (301, 3)}
HALVES = ("float16", "bfloat16") if importlib.util.find_spec("ml_dtypes") else ("float16",)
_SHARINGS: dict[str, tuple[dict[str, int], tuple[int, ...]]] = {
    "tensor": ({}, ()),
    "rows": ({"axis": 1}, (7,)),
    "columns": ({"axis": 2}, (37,)),
    "groups": ({"axis": 2, "group_size": 8}, (3, 7, 5)),
    "row_groups": ({"axis": 1, "group_size": 4}, (3, 2, 37)),
}
_EXACT_ACTIVATIONS: dict[str, dict[str, float]] = {
    "linear": {"a": 0.3, "b": -1.7},
    "relu6": {},
    "lu_bounded_relu": {"a": 2.5, "b": -0.75},
    "leaky_relu": {},
    "sqrt": {},
    "hard_swish": {},
}
TRANSCENDENTAL = ("soft_relu", "elu", "logistic", "tanh", "swish", "gelu", "gelu_tanh")


def _by_rows() -> Iterator[Case]:
    for op in ("scale_factor", "quantize_rows"):
        for name, shape in ROWS.items():
            d = Draw(op, name)
            yield d.case(x=d.floats(shape), quick=name in ("tails", "wide"))
        d = Draw(op, "ties")
        x = d.ties((9, 67), 0.25, reach=126)
        x[:, 5], x[3] = -127 * 0.25, 0
        yield d.case(x=x, quick=True)
        d = Draw(op, "extremes")
        yield d.case(x=d.wild(d.floats((41, 19)), 24), quick=True)
        d = Draw(op, "long")  # too long for one group of a GPU to keep
        yield d.case(x=d.floats((3, 70001)))
        d = Draw(op, "host")
        yield d.case(x=d.floats((67, 259)), place="host")
        for dtype in HALVES:
            d = Draw(op, dtype)
            yield d.case(x=d.floats((7, 131), dtype), place="unaligned")


def _quantize() -> Iterator[Case]:
    for rounding in ("half_even", "half_away", "half_up", "floor", "truncate"):
        d = Draw("quantize", "ties", rounding)
        x = d.wild(d.ties((7, 301), 0.125))
        yield d.case(
            x=x, scale=0.125, zero_point=3, rounding=rounding, quick=rounding == "half_even"
        )
    d = Draw("quantize", "division")
    yield d.case(x=d.ties(4099, 1) * np.float32(0.3), scale=0.3, zero_point=-1, quick=True)
    d = Draw("quantize", "transposed")
    yield d.case(x=make("Transposed", x=d.floats((37, 21))), scale=0.07, bits=4)
    for dtype in ("uint8", "int16", "uint16"):
        d = Draw("quantize", dtype)
        yield d.case(x=d.wild(d.floats(1031, high=12)), scale=0.07, zero_point=100, dtype=dtype)
    for dtype in HALVES:
        d = Draw("quantize", dtype)
        yield d.case(x=d.wild(d.floats(1031, dtype)), scale=0.07, clamp=(-100, 90))
        d = Draw("dequantize", dtype)
        yield d.case(q=d.codes(1031, "int16"), scale=2.37, zero_point=-9, dtype=dtype)
    d = Draw("dequantize", "large")  # enough for a CPU to store it past its caches
    yield d.case(q=d.codes((1031, 1031)), scale=0.3, zero_point=-9)
    d = Draw("dequantize", "int32")
    yield d.case(q=d.sums(1031), scale=0.3, place="unaligned")


def _shared_scales() -> Iterator[Case]:
    shape = ROWS["tails"]
    for name, (sharing, sizes) in _SHARINGS.items():
        for op in ("quantize", "dequantize"):
            d = Draw(op, name)
            data = {"x": d.floats(shape)} if op == "quantize" else {"q": d.codes(shape)}
            terms = {"scale": d.scales(sizes), "zero_point": d.codes(sizes), **sharing}
            yield d.case(**data, **terms, quick=op == "dequantize" and name == "columns")  # type: ignore[arg-type]
        for symmetric in (False, True):
            d = Draw("choose_params", name, "symmetric" if symmetric else "asymmetric")
            options: dict[str, Any] = {"symmetric": symmetric, **sharing}
            yield d.case(x=d.floats(shape), **options, quick=name == "tensor")
    d = Draw("choose_params", "long")
    yield d.case(x=d.floats(70001), dtype="uint8", bits=5)


def _parameters() -> Iterator[Case]:
    d = Draw("quantize_bias", "ties")
    yield d.case(bias=d.ties((3, 67), 2.0**-7, 5000), scale=d.scales(67, -9, -7), quick=True)
    d = Draw("quantize_multiplier", "extremes")
    scales = d.scales(301, -40, 28).astype(np.float64)
    scales *= 1 + d.integers(301, -4, 4) * 2.0**-33  # on and round the ties of 31 bits
    yield d.case(scale=scales, quick=True)


def requantizing(d: Draw, columns: int, shifts: tuple[int, int], **fields: Any) -> dict[str, Any]:
    multipliers = d.sprinkled(d.integers(columns, 2**30, 2**31 - 1), [2**30, 2**30, 2**31 - 1], 2)
    return make("Requantize", multiplier=multipliers, shift=d.integers(columns, *shifts), **fields)


def _stages() -> Iterator[Case]:
    for rounding in ("double", "double_up", "single", "half_even", "half_away"):
        d = Draw("requantize", "ties", rounding)
        stage = requantizing(d, 67, (-12, 2), zero_point=-3, rounding=rounding)
        yield d.case(acc=d.sums((101, 67)), stage=stage, quick=rounding == "double")
        d = Draw("requantize", "extremes", rounding)
        stage = requantizing(d, 131, (-31, 30), clamp=(-120, 126), rounding=rounding)
        yield d.case(acc=d.sums((37, 131)), stage=stage, quick=rounding == "double")
    for dtype in ("uint8", "int16"):
        d = Draw("requantize", dtype)
        stage = make("Requantize", scale=0.0123, zero_point=77, dtype=dtype)
        yield d.case(acc=d.sums((3, 7, 37)), stage=stage, place="unaligned")
    for dtype in ("float32", *HALVES):
        d = Draw("requantize", dtype)
        factors = {"scale": d.scales(67), "row_scale": d.scales(19), "bias": d.floats(67)}
        yield d.case(acc=d.sums((19, 67)), stage=make("Dequantize", **factors, dtype=dtype))
    for name in (*_EXACT_ACTIVATIONS, *TRANSCENDENTAL):
        d = Draw("requantize", name)
        activation = make("Activation", name=name, **_EXACT_ACTIVATIONS.get(name, {}))
        acc = d.integers((19, 67), -2000, 2000)
        yield d.case(acc=acc, stage=make("Dequantize", scale=d.scales(67), activation=activation))


def _in_place() -> Iterator[Case]:
    for dtype in ("float32", "float16"):
        d = Draw("accumulate_biases", dtype)
        accum, biases = d.wild(d.floats((3, 7, 37), dtype)), d.floats(37, dtype)
        yield d.case(accum=accum, biases=biases, quick=dtype == "float32")
    for dtype in ("uint8", "int16", "int32"):
        for mode in ("constant", "replicate"):
            d = Draw("fill_border", mode, dtype)
            x, quick = d.codes((2, 11, 37), dtype), (mode, dtype) == ("replicate", "uint8")
            yield d.case(x=x, border=(1, 4, 3, 2), mode=mode, value=77, quick=quick)


MAKERS = (_by_rows, _quantize, _shared_scales, _parameters, _stages, _in_place)
