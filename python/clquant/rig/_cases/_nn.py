"""The operators of clquant.nn."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from clquant.rig._case import Case
from clquant.rig._cases._draw import Draw

_IMAGE = (2, 7, 9, 37)
_MATCHES = ("reference", "xnnpack", "onnxruntime")
_SOURCE: dict[str, Any] = {"x_scale": 0.03, "x_zero_point": -5}
_TARGET: dict[str, Any] = {"out_scale": 0.05, "out_zero_point": 7}


def _arithmetic() -> Iterator[Case]:
    pairs = {"ties": (0.5, 0.25, 1.0), "broadcast": (0.03, 0.02, 0.05)}
    for match in _MATCHES:
        for op in ("add", "sub", "mul"):
            for name, (a_scale, b_scale, out_scale) in pairs.items():
                d = Draw(f"nn.{op}", name, match)
                yield d.case(
                    a=d.codes(_IMAGE),
                    b=d.codes(_IMAGE if name == "ties" else (7, 1, 37)),
                    a_scale=a_scale,
                    b_scale=b_scale,
                    out_scale=out_scale * (8 if (op, name) == ("mul", "ties") else 1),
                    b_zero_point=9,
                    out_zero_point=-7,
                    match=match,
                    quick=(name, match) == ("ties", "reference"),
                )
        d, first = Draw("nn.mean", match), match == "reference"
        yield d.case(x=d.codes(_IMAGE), axis=(1, 2), match=match, **_SOURCE, **_TARGET, quick=first)
        d = Draw("nn.softmax", match)
        yield d.case(x=d.codes((19, 67)), x_scale=0.05, match=match, libm=not first, quick=first)


def _int16() -> Iterator[Case]:
    scales: dict[str, Any] = {"a_scale": 0.03, "b_scale": 0.02, "out_scale": 0.05}
    d = Draw("nn.add", "int16")
    yield d.case(a=d.codes(_IMAGE, "int16"), b=d.codes(37, "int16"), **scales)
    options: dict[str, dict[str, Any]] = {
        "average_pool2d": {"size": (2, 3), "padding": "same"},
        "mean": {"axis": (1, 2), "out_scale": 0.7},
        "rescale": {**_SOURCE, **_TARGET},
        "softmax": {"x_scale": 1e-4, "libm": True},
    }
    for op, keywords in options.items():
        d = Draw(f"nn.{op}", "int16")
        yield d.case(x=d.codes(_IMAGE, "int16"), **keywords)


def _tables() -> Iterator[Case]:
    for name, shape in {"one": (1,), "tails": _IMAGE}.items():
        d = Draw("nn.lookup", name)
        yield d.case(x=d.codes(shape), table=d.codes(256), quick=True)
    for op in ("logistic", "tanh"):
        d = Draw(f"nn.{op}", "tails")
        yield d.case(x=d.codes(_IMAGE), **_SOURCE, libm=True, quick=True)
    d = Draw("nn.activate", "hard_swish")
    yield d.case(x=d.codes(_IMAGE), activation="hard_swish", **_SOURCE, **_TARGET, quick=True)
    d = Draw("nn.rescale", "tails")
    yield d.case(x=d.codes(_IMAGE), **_SOURCE, **_TARGET, quick=True)


def _windows_and_layouts() -> Iterator[Case]:
    for op in ("average_pool2d", "max_pool2d"):
        for dtype in ("int8", "uint8"):
            d = Draw(f"nn.{op}", dtype)
            x, quick = d.codes(_IMAGE, dtype), dtype == "int8"
            yield d.case(x=x, size=(2, 3), stride=(2, 1), padding="same", quick=quick)
        d = Draw(f"nn.{op}", "words")  # of four channels, which a GPU's items share
        yield d.case(x=d.codes((2, 13, 11, 24)), size=(7, 5), stride=4, padding="same")
    d = Draw("nn.average_pool2d", "onnxruntime")
    yield d.case(x=d.codes(_IMAGE), size=3, padding=1, **_SOURCE, **_TARGET, match="onnxruntime")
    d = Draw("nn.mean", "words")
    yield d.case(x=d.codes((2, 13, 11, 24)), axis=(1, 2), **_SOURCE, **_TARGET)
    d = Draw("nn.pad", "tails")
    yield d.case(x=d.codes((7, 9, 37)), widths=((4, 5), (0, 2), (1, 0)), value=-5, quick=True)
    for dtype in ("int8", "int32"):
        d = Draw("nn.transpose", dtype)
        yield d.case(x=d.codes(_IMAGE, dtype), axes=(0, 3, 1, 2), quick=dtype == "int8")
    d = Draw("nn.concatenate", "tails")
    yield d.case(arrays=tuple(d.codes((7, size)) for size in (3, 1, 37)), axis=1, quick=True)
    d = Draw("nn.concatenate", "rescaled")
    yield d.case(arrays=(d.codes((7, 37)), d.codes((5, 37))), x_scales=(0.03, 0.1), **_TARGET)


MAKERS = (_arithmetic, _int16, _tables, _windows_and_layouts)
