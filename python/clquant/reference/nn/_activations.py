from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from clquant import nn as device
from clquant._ops.epilogue import Activation
from clquant.nn import _libm, _onnxruntime
from clquant.reference._epilogue import activated
from clquant.reference._operator import (
    OnHost,
    Values,
    as_reference,
    float32,
    int64,
    on_host,
    reference_of,
)
from clquant.reference._quantize import rounded
from clquant.reference.nn import _int16
from clquant.reference.nn._steps import (
    as_codes,
    multiplier_of,
    quantized,
    rounded_twice,
    scaled,
    ties_away,
    ties_up,
    type_of,
)


def _coarsely(x: Values, ratio: Any) -> Any:
    return ties_up(x * int(np.rint(256 * ratio)), 8)


def _leaky_relu(x: Values, slope: Any, before: Any, after: Any, match: str) -> Any:
    up, down = before / after, before / after * slope
    if (
        match == "xnnpack"
        and min(up, abs(down)) >= 1 / 256
        and max(up, down, 1 / 256 - down) <= 128
    ):
        return _coarsely(np.maximum(x, 0), up) + _coarsely(np.minimum(x, 0), down)
    up = float(before) / float(after)
    down = np.clip(float(before) * float(slope) / float(after), -(2**29), 2**29)
    return scaled(np.maximum(x, 0), up) + scaled(np.minimum(x, 0), down)


def _hard_swish(x: Values, before: Any, after: Any) -> Any:
    def int16(values: Any) -> Any:
        return np.clip(values, -32768, 32767)

    gate_multiplier, gate_shift = multiplier_of(min(before / 128 / float32(3 / 32768), 2**29))
    multiplier, shift = multiplier_of(before / 128 / after)
    gate = int16(x * 128 * 2 ** max(gate_shift - 1, 0))
    gate = ties_up(gate * int16(ties_up(gate_multiplier, 16)), 15)
    gate = int16(gate * 2) if gate_shift > 0 else ties_away(gate, -gate_shift)
    unshifted = ties_up(x * 128 * int16(ties_up(multiplier, 16)), 15)
    product = int64(np.trunc((gate + 32768) // 2 * unshifted / 32768))
    return product * 2**shift if shift > 0 else ties_away(product, -shift)


def _in_float64(x: Values, activation: Activation) -> Any:
    """Those that LiteRT has are float32 steps round a function of the C library."""
    a, b = float32([activation.a or 0, activation.b or 0])
    if activation.name == "tanh":
        return a * _libm.apply("tanhf", b * x)
    if activation.name == "elu":
        return np.maximum(x, 0) + a * _libm.apply("expm1f", np.minimum(x, 0))
    if activation.name == "logistic":
        return np.reciprocal(_libm.apply("expf", -x) + 1)
    if activation.name == "gelu":
        return 0.5 * x * _libm.apply("erfcf", -x * float32(0.5**0.5))
    if activation.name == "gelu_tanh":
        cubic = (x + float32(0.044715) * x * x * x) * float32((2 / math.pi) ** 0.5)
        return 0.5 * x * (_libm.apply("tanhf", cubic) + 1)
    return activated(x, activation)


def _integer_steps(x: Values, activation: Activation, before: Any, after: Any, match: str) -> Any:
    """None for an activation that LiteRT computes in floats."""
    name, a, b = activation.name, activation.a, activation.b
    ratio = float(before) / float(after)
    bounds = {"relu": (0, np.inf), "relu6": (0, 6), "bounded_relu": (0, a)}.get(name, (b, a))
    if name in ("relu", "relu6", "bounded_relu", "lu_bounded_relu"):
        return np.clip(scaled(x, ratio), *rounded(float32(bounds) / after, "half_away"))
    if name == "leaky_relu":
        return _leaky_relu(x, float32(a), before, after, match)
    if name == "hard_swish":
        return _hard_swish(x, before, after)
    if name == "sqrt":
        return rounded(np.sqrt(float32(x) * before) / after, "truncate")
    return scaled(np.abs(x), ratio) if name == "abs" else None


def _activated(x: Any, activation: Activation, scales: Any, zero_points: Any, match: str) -> Any:
    (before, after), dtype = float32(scales), type_of(x)
    centred, zero_point = int64(x) - int(zero_points[0]), int(zero_points[1])
    if match == "onnxruntime":
        own = _onnxruntime.FUNCTIONS[activation.name]
        floats = own(float32(centred) * before, *float32([activation.a or 0, activation.b or 0]))
        return quantized(floats, after, zero_point, dtype)
    if dtype == np.int16 and activation.name in ("logistic", "tanh"):
        return as_codes(_int16.squashed(activation.name, centred, before, match), dtype)
    if dtype == np.int16 and activation.name.startswith("gelu"):
        gelu = functools.partial(_in_float64, activation=activation)
        ends = float32([-32768, 32767]) * before
        return as_codes(_int16.looked_up(gelu, centred, ends, after), dtype)
    steps = _integer_steps(
        centred, activation, before, after, "reference" if dtype == np.int16 else match
    )
    if steps is not None:
        return as_codes(steps + zero_point, dtype)
    floats = float32(centred) * before
    delegated = ["logistic", "tanh", "elu"] if dtype == np.int8 else ["logistic", "tanh"]
    if match == "xnnpack" and activation in map(Activation, delegated):
        function = activated if activation.name == "logistic" else _in_float64
        shifted = function(floats, activation) * (1 / after) + float32(zero_point)
        return as_codes(np.rint(shifted), dtype)
    return as_codes(
        rounded(_in_float64(floats, activation) * (1 / after), "half_away") + zero_point, dtype
    )


@reference_of(device.activate)
def activate(
    x: Any,
    activation: Activation | str,
    x_scale: float,
    x_zero_point: int,
    out_scale: float,
    out_zero_point: int,
    match: str,
) -> Any:
    if isinstance(activation, str):
        activation = Activation(activation)
    return _activated(x, activation, (x_scale, out_scale), (x_zero_point, out_zero_point), match)


def _squashing(operator: Callable[..., Any], usual_zero_points: dict[str, int]) -> OnHost:
    def arithmetic(
        x: Any, x_scale: float, x_zero_point: int, out_scale: float, out_zero_point: Any, match: str
    ) -> Any:
        usual = usual_zero_points[type_of(x).name]
        zero_points = x_zero_point, usual if out_zero_point is None else out_zero_point
        function = Activation(operator.__name__)
        return _activated(x, function, (x_scale, out_scale), zero_points, match)

    return as_reference(operator, arithmetic)


logistic = _squashing(device.logistic, {"int8": -128, "uint8": 0, "int16": 0})
tanh = _squashing(device.tanh, {"int8": 0, "uint8": 128, "int16": 0})


@reference_of(device.lookup)
def lookup(x: Any, table: Any) -> Any:
    return np.asarray(on_host(table))[int64(x) - np.iinfo(type_of(x)).min]


@reference_of(device.rescale)
def rescale(
    x: Any,
    dtype: Any,
    x_scale: float,
    out_scale: float,
    x_zero_point: int,
    out_zero_point: int,
    match: str,
) -> Any:
    dtype = type_of(x) if dtype is None else np.dtype(dtype)
    centred, (before, after) = int64(x) - int(x_zero_point), float32([x_scale, out_scale])
    if match == "onnxruntime":
        return quantized(float32(centred) * before, after, out_zero_point, dtype)
    if max(dtype.itemsize, type_of(x).itemsize) > 1:
        match = "reference"
    if match == "xnnpack" and dtype == type_of(x) and 1 / 256 <= before / after <= 128:
        steps = _coarsely(centred, before / after)
    else:
        second = ties_up if match == "xnnpack" else ties_away
        steps = rounded_twice(centred, *multiplier_of(float(before) / float(after)), second)
    return as_codes(steps + int(out_zero_point), dtype)
