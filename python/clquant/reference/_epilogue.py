from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from clquant._ops import epilogue as device
from clquant._ops.epilogue import Activation, Dequantize, Requantize
from clquant._runtime._results import InPlace
from clquant.reference._operator import Values, float32, int64, reference_giving, reference_of
from clquant.reference._quantize import code_limits, float_type, quantize_multiplier, rounded

__all__ = ["accumulate_biases", "requantize"]

_Function = Callable[[Values, Any, Any], Any]
_F = np.float32


def _between(x: Values, low: Any, high: Any) -> Values:
    return np.where(x < low, _F(low), np.where(x > high, _F(high), x))


# Defined step by step in float32.
_EXACT: dict[str, _Function] = {
    "identity": lambda x, a, b: x,
    "linear": lambda x, a, b: a * x + b,
    "relu": lambda x, a, b: _between(x, 0, np.inf),
    "relu6": lambda x, a, b: _between(x, 0, 6),
    "bounded_relu": lambda x, a, b: _between(x, 0, a),
    "lu_bounded_relu": lambda x, a, b: _between(x, b, a),
    "leaky_relu": lambda x, a, b: np.where(x > 0, x, a * x),
    "abs": lambda x, a, b: np.abs(x),
    "square": lambda x, a, b: x * x,
    "sqrt": lambda x, a, b: np.sqrt(x),
    "hard_swish": lambda x, a, b: x * (_between(x + _F(3), 0, 6) * _F(0.166666667)),
}

# Computed in float64. Devices come within the bound in docs/reference/arithmetic.md.
_TRANSCENDENTAL: dict[str, _Function] = {
    "soft_relu": lambda x, a, b: np.logaddexp(0, x),
    "elu": lambda x, a, b: np.where(x >= 0, x, a * np.expm1(x)),
    "logistic": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "tanh": lambda x, a, b: a * np.tanh(b * x),
    "swish": lambda x, a, b: x / (1 + np.exp(-a * x)),
    "gelu": lambda x, a, b: x / 2 * (1 + np.vectorize(math.erf, "d")(x / math.sqrt(2))),
    "gelu_tanh": lambda x, a, b: (
        x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    ),
}


def activated(x: Values, activation: Activation | str | None) -> Values:
    if not isinstance(activation, Activation):
        activation = Activation(activation or "identity")
    a, b = _F(activation.a or 0), _F(activation.b or 0)
    if activation.name in _EXACT:
        return float32(_EXACT[activation.name](x, a, b))
    return float32(_TRANSCENDENTAL[activation.name](x.astype(np.float64), a, b))


def _dequantized(acc: Values, stage: Dequantize) -> Values:
    scale = float32(stage.scale)
    if stage.row_scale is not None:
        scale = float32(stage.row_scale)[..., None] * scale
    floats = float32(acc) * scale
    if stage.bias is not None:
        floats = floats + float32(stage.bias)
    return activated(floats, stage.activation).astype(float_type(stage.dtype))


def _over_power_of_two(x: Values, exponent: Any) -> Any:
    """Ties go up."""
    return (x + 2**exponent // 2) // 2**exponent


def scaled_sums(acc: Values, stage: Requantize) -> Any:
    """Rounded, but without the zero point and the clamp."""
    if stage.rounding in ("half_even", "half_away"):
        if stage.scale is not None:
            return rounded(float32(acc) * float32(stage.scale), stage.rounding)
        scale = int64(stage.multiplier) * 2.0 ** (int64(stage.shift) - 31)
        return rounded(float32(acc) * float32(scale), stage.rounding)

    if stage.rounding == "float64":
        scale = stage.scale
        if scale is None:
            scale = int64(stage.multiplier) * 2.0 ** (int64(stage.shift) - 31)
        return rounded(acc.astype(np.float64) * np.asarray(scale, np.float64), "half_away")

    split = (
        (stage.multiplier, stage.shift) if stage.scale is None else quantize_multiplier(stage.scale)
    )
    multiplier, shift = map(int64, split)
    if np.any(acc != acc.astype(np.int32)):  # Python's integers hold the products
        acc, multiplier, shift = (each.astype(object) for each in (acc, multiplier, shift))
    if stage.rounding == "single":
        return _over_power_of_two(acc * multiplier, 31 - shift)
    raised = np.where(shift > 0, np.clip(acc * 2 ** np.maximum(shift, 0), -(2**31), 2**31 - 1), acc)
    high = _over_power_of_two(raised * multiplier, 31)
    if stage.rounding == "double_up":
        return _over_power_of_two(high, np.maximum(-shift, 0))
    return np.sign(high) * _over_power_of_two(np.abs(high), np.maximum(-shift, 0))


def apply_stage(acc: Values, stage: Requantize | Dequantize | None) -> Any:
    """`acc` is int64 and has at least one axis. With no stage, its values fit int32."""
    if stage is None:
        return acc.astype(np.int32)
    if isinstance(stage, Dequantize):
        return _dequantized(acc, stage)
    codes = scaled_sums(acc, stage) + int64(stage.zero_point).item()
    return np.clip(codes, *code_limits(stage.dtype, None, stage.clamp)).astype(stage.dtype)


@reference_of(device.requantize)
def requantize(acc: Any, stage: Any) -> Any:
    return apply_stage(np.atleast_1d(int64(acc)), stage).reshape(np.shape(acc))


@reference_giving[InPlace].of(device.accumulate_biases)
def accumulate_biases(accum: Any, biases: Any) -> Any:
    return np.asarray(accum) + np.asarray(biases).astype(accum.dtype)
