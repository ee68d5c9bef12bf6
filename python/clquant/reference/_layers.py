from __future__ import annotations

from typing import Any

import numpy as np

from clquant import _arguments
from clquant import _layers as device
from clquant._arguments import Input
from clquant._array import Packed
from clquant._stages import Activation, Dequantize
from clquant.reference._products import matmul
from clquant.reference._quantizing import (
    choose_params,
    quantize,
    quantize_rows,
    row_codes,
    scale_factor,
)
from clquant.reference._twin import float32, twin_of


@twin_of(device.accumulate_biases)
def accumulate_biases(accum: Any, biases: Any) -> Any:
    return np.asarray(accum) + np.asarray(biases).astype(accum.dtype)


@twin_of(device.fully_connected_hybrid)
def fully_connected_hybrid(x: Any, weights: Any, weight_scale: Any, bias: Any, match: str) -> Any:
    x = float32(x)
    if match == "one":
        codes, scales = quantize_rows(x)
    else:
        scales = scale_factor(x)
        inverse = np.float32(127) / np.abs(x).max(axis=-1, keepdims=True, initial=0)
        codes = row_codes(x * inverse, scales, "half_away")
    transposed = weights if isinstance(weights, Packed) else np.asarray(weights).T
    return matmul(codes, transposed, output=Dequantize(weight_scale, row_scale=scales, bias=bias))


class Linear:
    """The twin of `clquant.Linear`."""

    def __init__(
        self,
        weight: Input,
        bias: Input | None = None,
        *,
        weights: str = "int8",
        inputs: str = "int8",
        group_size: int | None = None,
        symmetric: bool = True,
        input_scale: Input | None = None,
        activation: Activation | str | None = None,
        variant: str | None = None,
    ) -> None:
        _, _, scale = device.check_linear(weight, bias, (weights, inputs, group_size), input_scale)
        self._input_scale = None if scale is None else float32(scale)
        self._bias = None if bias is None else float32(bias)
        self._activation = Activation(activation) if isinstance(activation, str) else activation
        scales, zero_points = choose_params(weight, symmetric=symmetric, axis=0)
        self.codes = quantize(weight, scales, zero_points, axis=0)
        self.scales, self.zero_points = scales[:, None], zero_points[:, None]

    def __call__(self, x: Input) -> Any:
        device.linear_call(x, self.codes.T, {}).check()
        x = np.asarray(_arguments.reals(x))
        if self._input_scale is None:
            codes, row_scale = quantize_rows(x)
        else:
            codes, row_scale = quantize(x, self._input_scale), self._input_scale
        stage = Dequantize(
            self.scales[:, 0], row_scale=row_scale, bias=self._bias, activation=self._activation
        )
        reals = matmul(codes, self.codes.T, b_zero_point=self.zero_points[:, 0], output=stage)
        with np.errstate(over="ignore"):
            return reals.astype(x.dtype.newbyteorder("="))
