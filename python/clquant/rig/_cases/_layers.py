"""Linear's recipes, the LSTM and calibration."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from clquant.rig._case import Case, make
from clquant.rig._cases._draw import Draw

_RECIPES: dict[str, dict[str, Any]] = {
    "int8": {},
    "uint8-asymmetric": {"weights": "uint8", "symmetric": False},
    "int8-static": {"per_tensor": True, "input_scale": 0.11},
    "int8-groups": {"group_size": 24},
    "int4-groups": {"weights": "int4", "group_size": 32},
    "uint3-asymmetric": {"weights": "uint3", "group_size": 128, "symmetric": False},
    "int4-float": {"weights": "int4", "group_size": 128, "inputs": "float"},
    "int8-float": {"inputs": "float"},
    "int8-int16": {"inputs": "int16"},
}


def _linear() -> Iterator[Case]:
    for name, recipe in _RECIPES.items():
        for rows in (3, 70) if name in ("int8", "int4-groups", "int4-float") else (19,):
            d = Draw("Linear", name, rows)
            x, weight, bias = d.floats((rows, 387)), d.floats((67, 387), high=-1), d.floats(67)
            yield d.case(x=x, weight=weight, bias=bias, **recipe)
    d = Draw("Linear", "smoothed")
    yield d.case(x=d.floats((19, 161)), weight=d.floats((67, 161)), smoothing=d.scales(161, -2, 2))
    d = Draw("Linear", "rotated")
    yield d.case(x=d.floats((19, 161)), weight=d.floats((67, 161)), rotation="hadamard")
    for rows in (1, 19):
        d = Draw("Linear", "int4-float", "float16", rows)
        x, weight = d.floats((rows, 512), "float16"), d.floats((136, 512), high=-1)
        yield d.case(x=x, weight=weight, **_RECIPES["int4-float"])
    d = Draw("Linear", "from_quantized")
    codes, scales = d.integers((37, 161), -8, 7, "int8"), d.scales((37, 6))
    x = d.floats((19, 161))
    yield d.case(x=x, codes=codes, scales=scales, weights="int4", group_size=32, quick=True)
    for match in ("one", "tflite"):
        d = Draw("fully_connected_hybrid", match)
        x = d.ties((19, 161), 0.25, reach=126)
        x[:, 5], x[3] = 127 * 0.25, 0
        weights, scales, bias = d.codes((67, 161)), d.scales(67), d.floats(67)
        yield d.case(
            x=x, weights=weights, weight_scale=scales, bias=bias, match=match, quick=match == "one"
        )


_FORMATS: dict[str, dict[str, Any]] = {
    "mxfp4": {"weights": "mxfp4", "inputs": "mxfp4"},
    "nvfp4": {"weights": "nvfp4", "inputs": "nvfp4"},
    "nvfp4-float": {"weights": "nvfp4", "inputs": "float"},
    "nf4-float": {"weights": "nf4", "inputs": "float"},
    "mxfp8-float": {"weights": "mxfp8", "inputs": "float"},
    "int4-int4": {"weights": "int4", "group_size": 32, "inputs": "int4"},
}


def _linear_formats() -> Iterator[Case]:
    for name, recipe in _FORMATS.items():
        for rows in (3, 19) if name == "nvfp4-float" else (19,):
            d = Draw("Linear", name, rows)
            x, weight, bias = d.floats((rows, 392)), d.floats((67, 392), high=-1), d.floats(67)
            yield d.case(x=x, weight=weight, bias=bias, **recipe)
    d = Draw("Linear", "signed-permuted")
    codes, scales = d.integers((37, 161), -8, 7, "int8"), d.floats((37, 6))
    order = (np.arange(161, dtype=np.int32) * 37) % 161
    given: dict[str, Any] = {"codes": codes, "scales": scales, "permutation": order}
    yield d.case(x=d.floats((19, 161)), **given, weights="int4", group_size=32)
    d = Draw("Linear", "offsets")
    given = {"codes": d.integers((37, 161), 0, 15, "uint8"), "scales": d.floats((37, 6))}
    given["offsets"] = d.floats((37, 6))
    yield d.case(x=d.floats((19, 161)), **given, weights="uint4", group_size=32, inputs="float")


def _linear_accumulators() -> Iterator[Case]:
    forms = {
        "h100": ("float8_e4m3fn", make("TensorCore", chip="h100")),
        "h100-blocks": ("fp8_block", make("TensorCore", chip="h100")),
        "b200-mxfp4": ("mxfp4", make("TensorCore", chip="b200")),
        "b200-nvfp4": ("nvfp4", make("TensorCore", chip="b200")),
        "exact-mxfp8": ("mxfp8", "exact"),
        "saturating-int4": ("int4", make("Accumulator", bits=8, overflow="saturate")),
    }
    for name, (format, accumulator) in forms.items():
        d = Draw("Linear", name)
        x, weight, bias = d.floats((19, 300)), d.floats((131, 300), high=-1), d.floats(131)
        recipe: dict[str, Any] = {"weights": format, "inputs": format, "accumulator": accumulator}
        yield d.case(x=x, weight=weight, bias=bias, **recipe)


def _gate(d: Draw, outputs: int, peephole: bool, normalized: bool) -> dict[str, Any]:
    gate = make(
        "Gate",
        input_weights=(d.codes((37, 21)), 0.004),
        recurrent_weights=(d.codes((37, outputs)), 2.0**-8),
        bias=d.integers(37, -5000, 5000) * (2000 if normalized else 1),
    )
    if peephole:
        gate["peephole_weights"] = d.codes(37, "int16") >> 7, 2.0**-8
    if normalized:
        gate |= {"layer_norm_weights": (d.codes(37, "int16"), 6e-5), "intermediate_scale": 5e-4}
    return gate


def _lstm() -> Iterator[Case]:
    for name, full in (("plain", False), ("every_option", True)):
        d, outputs = Draw("QLSTM", name), 19 if full else 37
        model: dict[str, Any] = {
            f"{gate}_gate": _gate(d, outputs, full and gate != "cell", full)
            for gate in ("input", "forget", "cell", "output")
        }
        if full:
            model |= {"input_gate": None, "cell_clip": 0.9, "projection_clip": 0.7}
            model |= {"hidden_scale": 0.007, "hidden_zero_point": 11}
            model["projection_weights"] = d.codes((outputs, 37)), 0.003
            model["projection_bias"] = d.integers(outputs, -3000, 3000)
        yield d.case(
            x=d.codes((3, 5, 21)),
            state=(d.codes((3, outputs)), d.codes((3, 37), "int16")),
            input_scale=0.015,
            input_zero_point=-7,
            output_scale=2.0**-7,
            output_zero_point=5,
            cell_scale=2.0**-11,
            quick=not full,
            **model,
        )


def _calibration() -> Iterator[Case]:
    methods: dict[str, dict[str, Any]] = {
        "minmax": {},
        "channels": {"axis": -1, "symmetric": True},
        "percentile": {"method": "percentile", "percentile": 99.0},
        "mse": {"method": "mse", "bits": 4},
    }
    for name, options in methods.items():
        d = Draw("Calibrator", name)
        batches = d.floats((67, 37)), d.floats((5, 37), high=6)
        yield d.case(batches=batches, **options, quick=name == "minmax")
    d = Draw("smoothing_factors", "tails")
    yield d.case(x=d.floats((3, 7, 67)), weight=d.floats((19, 67)), alpha=0.7, quick=True)


MAKERS = (_linear, _linear_formats, _linear_accumulators, _lstm, _calibration)
