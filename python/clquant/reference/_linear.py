from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any, overload

import numpy as np

from clquant._formats._keywords import has_keywords
from clquant._layers import linear as device
from clquant._layers.linear._base import LinearBase
from clquant._layers.linear._host_weight import HostWeight, encoded_of, weight_of
from clquant._layers.linear._overflows import counted_accumulator, input_range
from clquant._ops import encoded as device_encoded
from clquant._ops.accumulator import Accumulator
from clquant._ops.hadamard import ROTATIONS
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Operand, Output
from clquant._runtime._array import Array
from clquant._runtime._context import Context
from clquant._runtime._results import Out
from clquant.reference._encode import Encoded, block_scales, encode, fake_quantize
from clquant.reference._epilogue import activated
from clquant.reference._gemm import gemm
from clquant.reference._hadamard import hadamard
from clquant.reference._matmul import matmul
from clquant.reference._operator import Values, documented_as, float32
from clquant.reference._overflows import accumulator_bits, count_overflows
from clquant.reference._quantize import choose_params, quantize, quantize_rows, row_codes

__all__ = ["Linear"]

_HOPPERS_FP8 = {"float8_e4m3fn", "float8_e5m2"}


def _least_normal(encoded: device_encoded.Encoded) -> float:
    """Of the block with the greatest scale."""
    scale = np.max(abs(block_scales(encoded)), initial=0)
    return float(scale * 2.0 ** (1 - encoded.format.element.bias))


@documented_as(device.Linear)
class Linear(LinearBase):
    """It sums floats in float64. It has no `variant`, `context` or plans."""

    _weight: HostWeight
    _encoded_type = Encoded

    def _quantize(self, weight: Operand, variant: str | None) -> None:
        weights = self._recipe.weights
        with np.errstate(all="ignore"):
            floats = float32(weight) * (np.float32(1) if self.smoothing is None else self.smoothing)
        floats = self._rotated(floats)
        if not has_keywords(weights):
            choose_params(floats, symmetric=True, axis=0)  # which refuses what is not finite
            self._receive(weight_of(self._recipe, encode(floats, weights)._parts))
            return
        element = weights.element
        keywords: dict[str, Any] = {"dtype": element.dtype, "bits": element.bits}
        keywords |= weights._sharing()
        chosen = choose_params(floats, symmetric=weights.symmetric, **keywords)
        scales, zero_points = (
            np.broadcast_to(each.T, self._recipe.blocks[::-1]).T for each in chosen
        )
        self._receive(HostWeight(quantize(floats, *chosen, **keywords), scales, zero_points))

    def _adopt(self, weight: HostWeight, variant: str | None, context: Context | None) -> None:
        self._receive(weight)

    def _receive(self, weight: HostWeight) -> None:
        self._weight = weight.copied()

    @property
    def nbytes(self) -> int:
        """The size of its NumPy arrays."""
        arrays = (*self._weight, self.bias, self.smoothing, self.permutation)
        return sum(each.nbytes for each in arrays if each is not None)

    def _groups(self) -> list[slice]:
        size = self.group_size or self.in_features
        return [slice(group * size, (group + 1) * size) for group in range(self.scales.shape[1])]

    def _biased(self, totals: Values) -> Values:
        return activated(
            float32(totals if self.bias is None else totals + self.bias), self.activation
        )

    def _by_output(self, values: Values) -> Values:
        return values[np.arange(self.out_features) // self._recipe.weights.group_rows]

    def _matrix(self) -> Values:
        """The float64 weight, in the order of the codes' columns."""
        format, parts = self._recipe.weights, self._weight
        weight = format.element.values()[parts.codes.view(np.uint8)].astype(np.float64)
        for group, inputs in enumerate(self._groups()):
            weight[:, inputs] -= self._by_output(parts.zero_points)[:, group, None]
            weight[:, inputs] *= self._by_output(parts.scales)[:, group, None]
            if parts.offsets is not None:  # as `decode` rounds, since the two may cancel
                offsets = self._by_output(parts.offsets)[:, group, None]
                weight[:, inputs] = float32(weight[:, inputs]) + offsets
        if parts.global_scale is None:
            return weight
        divides = format.match == "compressed-tensors"
        return np.asarray(weight / parts.global_scale if divides else weight * parts.global_scale)

    def _rotated(self, rows: Values) -> Values:
        return hadamard(rows, block_size=ROTATIONS[self.rotation]) if self.rotation else rows

    def _arranged(self, x: Input) -> Values:
        floats = float32(_arguments.float_data(x))
        if self.smoothing is not None:
            floats = floats / self.smoothing
        floats = self._rotated(floats)
        return floats if self.permutation is None else floats[..., self.permutation]

    def _floats_of(self, x: Values) -> Values:
        """What the weight's columns meet, unless the sums are of integers."""
        inputs = self._recipe.inputs
        return x if inputs is None else fake_quantize(x, inputs, global_scale=self.input_scale)

    def _bound(self, x: Input) -> Values | None:
        """How far a device's value may lie from the exact one, or None if its bits are defined."""
        recipe, inputs = self._recipe, self._recipe.inputs
        if recipe.multiplies_codes or recipe.follows_gemm:
            return None
        values, weight = abs(self._floats_of(self._arranged(x))), abs(self._matrix())
        sizes = values @ weight.T + abs(0 if self.bias is None else self.bias)
        bound = (self.in_features + (4 if recipe.version == 1 else 8)) * 2.0**-22 * sizes
        if inputs and {inputs.element.name, recipe.weights.element.name} <= _HOPPERS_FP8:
            codes = encode(self._arranged(x), inputs, global_scale=self.input_scale)
            values = np.maximum(values, _least_normal(codes))
            bound += 132 * 2.0**-13 * values @ np.maximum(weight, _least_normal(self.encoded)).T
        return np.asarray(bound)

    def _wide_codes_of(self, x: Values) -> tuple[Values, Values]:
        if self.input_scale is not None:
            return quantize(x, self.input_scale, dtype=np.int16), float32(self.input_scale)
        scales = np.abs(x).max(axis=-1, initial=0) / np.float32(32767)
        return row_codes(x / scales[..., None], scales, "half_even", np.int16), scales

    def _codes_of(self, x: Values) -> tuple[Values, Values]:
        """They are less their zero point, and each row has a scale."""
        inputs = self._recipe.inputs
        if self._recipe.has_wide_inputs:
            return self._wide_codes_of(x)
        if inputs is not None and not self._recipe.input_name:
            parts = encode(x, inputs, global_scale=self.input_scale)._parts
            codes = parts.codes.astype(np.int16) - inputs.element.middle
            return codes.astype(np.int8), np.broadcast_to(parts.scales[..., 0], x.shape[:-1])
        if self.input_scale is None:
            return quantize_rows(x)
        return quantize(x, self.input_scale), float32(self.input_scale)

    def _on_floats(self, x: Values) -> Values:
        return self._biased(self._floats_of(x) @ self._matrix().T)

    def _on_codes(self, x: Values) -> Values:
        codes, row_scale = self._codes_of(x)
        weight, (scales, zero_points) = self.codes, map(self._by_output, self._weight[1:3])
        register = self.accumulator if isinstance(self.accumulator, Accumulator) else None
        sums_of = functools.partial(matmul, accumulator=register)
        point = np.float32(2.0**-self._recipe.weights.element.mantissa_bits)
        if self.group_size is None and point == 1:
            sums = sums_of(codes, weight.T, b_zero_point=zero_points[:, 0])
            return self._biased(float32(sums) * (row_scale[..., None] * scales[:, 0]))
        totals = np.zeros((*x.shape[:-1], self.out_features), np.float32)
        for group, inputs in enumerate(self._groups()):
            sums = sums_of(
                codes[..., inputs], weight[:, inputs].T, b_zero_point=zero_points[:, group]
            )
            totals += float32(sums) * scales[:, group]
        return self._biased(totals * (row_scale[..., None] * point))

    def _by_rule(self, x: Values) -> Values:
        recipe = replace(self._recipe, permutation=None)
        assert recipe.inputs is not None
        rows = x.reshape(math.prod(x.shape[:-1]), self.in_features)
        codes = encode(rows, recipe.inputs, global_scale=self.input_scale)
        options: dict[str, Any] = {"accumulator": self.accumulator, "activation": self.activation}
        weight = encoded_of(Encoded, recipe, self._weight)
        results: Values = gemm(codes, weight.T, self.bias, beta=1, **options)
        return results.reshape(*x.shape[:-1], self.out_features)

    @overload
    def __call__(self, x: Input, *, out: Out) -> Out: ...
    @overload
    def __call__(self, x: Input, *, out: None = None) -> np.ndarray: ...
    def __call__(self, x: Input, *, out: Output = None) -> np.ndarray | Array:
        dtype = self._recipe.dry_call(x, out).check().dtype
        with np.errstate(all="ignore"):
            plainly = self._on_codes if self._recipe.multiplies_codes else self._on_floats
            arithmetic = self._by_rule if self._recipe.follows_gemm else plainly
            result = arithmetic(self._arranged(x)).astype(dtype)
        if out is None:
            return result
        out[...] = result
        return out

    def _by_group(self) -> list[tuple[slice, Values, Values]]:
        """Each group's inputs, its `[inputs, out]` codes, and their zero points."""
        zeros = self._by_output(self.zero_points).T
        return [(at, self.codes[:, at].T, zeros[i]) for i, at in enumerate(self._groups())]

    def count_overflows(self, x: Input) -> Values:
        register = counted_accumulator(self._recipe)
        total = np.zeros(self._recipe.dry_call(x, None).check().shape, np.int32)
        with np.errstate(all="ignore"):
            codes, _ = self._codes_of(self._arranged(x))
        for inputs, weight, zeros in self._by_group():
            options = {"b_zero_point": zeros, "accumulator": register}
            total += count_overflows(matmul, codes[..., inputs], weight, **options)
        return total

    def accumulator_bits(self) -> Values:
        ends = input_range(self._recipe, "accumulator_bits")
        widths = np.ones(self.out_features, np.int32)
        for _, weight, zeros in self._by_group():
            own = accumulator_bits(matmul, weight, input_range=ends, weight_zero_point=zeros)
            widths = np.maximum(widths, own)
        return widths

    def __repr__(self) -> str:
        return f"<clquant.reference.Linear {self._recipe.summary()}>"
