"""Small floats and block formats. Only an id that names one of ml_dtypes' types needs that."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator
from typing import Any

import numpy as np

from clquant._base import _dtypes
from clquant._formats._fields import NAMED, NVFP4_LIBRARIES, ROUNDINGS, SCALE_RULES
from clquant.rig._case import Case, Values, make
from clquant.rig._cases._draw import Draw


def _format(name: Any, **fields: Any) -> dict[str, Any]:
    return make("Format", name_or_element=name, **fields)


_FORMATS: dict[str, Any] = {
    **{name: name for name in NAMED},
    **{f"mxfp4-{rule}": _format("mxfp4", scale_rule=rule) for rule in SCALE_RULES[1:]},
    **{f"nvfp4-{match}": _format("nvfp4", match=match) for match in NVFP4_LIBRARIES[1:]},
    "e4m3fnuz-rows": "float8_e4m3fnuz",
    "e5m2-tensor": _format("float8_e5m2", per_tensor=True),
    "e3m1": _format("e3m1", group_size=24, scale_dtype="float16"),
    "int4-full_range": _format("int4", group_size=32, full_range=True),
    "int4-zero_point": _format("int4", group_size=32, symmetric=False),
    "uint4-offset": _format("uint4", group_size=32, offset="float"),
    "table": _format((0.0, 1.0, -1.0, 0.25, 3.0)),
    "stochastic": _format("mxfp4", rounding="stochastic", seed=5),
}


def _ties(d: Draw, shape: tuple[int, ...]) -> Values:
    return np.asarray(d.ties(shape, 0.25, reach=24) * d.scales((*shape[:-1], 1), -3, 3))


def _encoding() -> Iterator[Case]:
    for op in ("encode", "fake_quantize"):
        for name, format in _FORMATS.items():
            d = Draw(op, name)
            x = _ties(d, (131, 256))
            x[3] = 0
            yield d.case(x=x, format=format, quick=name in ("mxfp4", "nvfp4"))
        for name in ("mxfp8", "nvfp4", "nf4"):
            d = Draw(op, name, "extremes")
            given: dict[str, Any] = {"global_scale": 0.01} if name == "nvfp4" else {}
            yield d.case(x=d.wild(d.floats((3, 7, 77)), 99), format=name, **given)
        d = Draw(op, "long")  # too long for one team
        yield d.case(x=d.floats((1, 70004)), format="int8", place="host")
        d = Draw(op, "float16")
        yield d.case(x=d.floats((67, 128), "float16"), format="mxfp4")


def _decoding() -> Iterator[Case]:
    d = Draw("Encoded", "mxfp6")
    codes, scales = d.integers((37, 77), 0, 63, "uint8"), d.integers((37, 3), 90, 160, "uint8")
    yield d.case(codes=codes, scales=scales, format="mxfp6_e3m2", quick=True)
    d = Draw("Encoded", "nvfp4")
    codes, scales = d.integers((37, 64), 0, 15, "uint8"), d.codes((37, 4), "uint8")
    yield d.case(codes=codes, scales=scales, format="nvfp4", global_scale=0.3, dtype="float16")
    d = Draw("Encoded", "checkpoint")
    yield d.case(
        codes=d.integers((9, 77), 0, 15, "uint8"),
        scales=d.floats((9, 3), "float16"),
        format=_format("uint4", group_size=32, offset="float", scale_dtype="float16"),
        offsets=d.floats((9, 3)),
        permutation=np.arange(77, dtype=np.int32) * 10 % 77,
    )


def _casts() -> Iterator[Case]:
    for rounding in ROUNDINGS:
        d = Draw("cast", rounding)
        seed = 5 if rounding == "stochastic" else None
        x = d.wild(d.ties(1031, 2.0**-10, reach=4000))
        yield d.case(x=x, dtype="float16", rounding=rounding, seed=seed, quick=bool(seed))
    if not importlib.util.find_spec("ml_dtypes"):
        return
    for dtype in _dtypes.BYTE_FLOATS:
        d = Draw("cast", "to", dtype)
        x = d.wild(d.ties((3, 7, 37), 0.25, reach=32) * d.scales((7, 1), -12, 12))
        yield d.case(x=x, dtype=dtype, saturate=False)
    for dtype in ("float8_e4m3fn", "float8_e5m2fnuz"):
        d = Draw("dequantize", dtype)
        q = d.codes((7, 259), "uint8").view(_dtypes.named(dtype))
        yield d.case(q=q, scale=d.scales(7), axis=0)
        d = Draw("quantize", dtype)
        yield d.case(x=d.wild(d.floats((7, 259))), scale=d.scales(7), dtype=dtype, axis=0)


def _rotations() -> Iterator[Case]:
    for width, size in ((5, 4096), (576, 4096), (700, 32), (8200, 4096)):
        for inverse in (False, True):
            d = Draw("hadamard", width, size, inverse)
            quick = width == 576 and not inverse
            yield d.case(x=d.floats((9, width)), block_size=size, inverse=inverse, quick=quick)


MAKERS = (_encoding, _decoding, _casts, _rotations)
