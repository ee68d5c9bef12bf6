from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from clquant._base import _dtypes
from clquant._ops import gemm as device
from clquant._ops.encoded import Encoded
from clquant._ops.epilogue import Activation
from clquant._ops.tensor_core import FloatAccumulator, Side, rule_options
from clquant.reference._encode import block_scales, decode, element_values, spread
from clquant.reference._epilogue import activated
from clquant.reference._operator import Values, float32, on_host, reference_of
from clquant.reference._tensor_core import Lines, ruled_sums

__all__ = ["gemm"]


def operand_type(a: Any) -> Any:
    return np.float16 if np.asarray(a).dtype.name == "float16" else np.float32


def float_output(
    sums: Values,
    addend: Any,
    factors: tuple[float, float],
    activation: Activation | str | None,
    dtype: Any,
    steps: Any = np.float32,
) -> Any:
    """Each step is rounded to the type `steps`."""
    alpha, beta = float32(factors).astype(steps)
    floats = sums.astype(steps) * alpha
    if addend is not None and np.float32(factors[1]) != 0:
        floats = floats + np.asarray(addend).astype(dtype).astype(steps) * beta
    return activated(float32(floats), activation).astype(dtype)


def _of_encoded(e: Encoded, has_blocks: bool) -> list[Values]:
    """Each element's value, its scale within the sum, and its scale after the sum."""
    if e.offsets is not None:
        return [decode(e), *np.ones((2, *e.shape), np.float32)]
    values = element_values(e)
    scales = np.broadcast_to(spread(block_scales(e), e.format, values.shape), values.shape)
    inner, outer = (scales, np.ones_like(values))[:: 1 if has_blocks else -1]
    if e.global_scale is not None:
        whole = float32(e.global_scale)
        outer = outer / whole if e.format.match == "compressed-tensors" else outer * whole
    order = slice(None) if e.permutation is None else np.argsort(on_host(e.permutation))
    return [e._shown(each[..., order]) for each in (values, inner, outer)]


def _lines(operand: Any, side: Side, is_b: bool, as_tf32: bool) -> tuple[Lines, Values]:
    """With axes [..., M, 1, K] or [..., 1, N, K], and the scale of each line."""
    if isinstance(operand, Encoded):
        found = _of_encoded(operand, side.block is not None)
    else:
        values = float32(operand)
        if as_tf32:
            values = (values.view(np.int32) & -(2**13)).view(np.float32)
        found = [values, *np.ones((2, *values.shape), np.float32)]
    values, inner, outer = (
        np.expand_dims(np.atleast_2d(x.swapaxes(-1, -2) if is_b and x.ndim > 1 else x), -2 - is_b)
        for x in found
    )
    last = outer[..., 0] if outer.shape[-1] else np.ones(outer.shape[:-1], np.float32)
    return Lines(values.astype(np.float64), inner.astype(np.float64)), last


class Product(NamedTuple):
    """Its arrays have both the rows' and the columns' axis, even where `shape` has not."""

    a: Lines
    b: Lines
    initial: Values
    scales: Values  # of the whole sums
    sides: tuple[Side, Side]
    shape: tuple[int, ...]

    def scaled_sums(self, accumulator: FloatAccumulator) -> Values:
        if accumulator is None:
            a, b = (lines.values * lines.scales for lines in (self.a, self.b))
            sums = a[..., 0, :] @ b[..., 0, :, :].swapaxes(-1, -2) + self.initial
        else:
            options = rule_options(accumulator, *self.sides, "gemm")
            sums = ruled_sums(self.a, self.b, self.initial, options)
        return np.asarray(float32(sums) * self.scales)


def product_of(a: Any, b: Any, initial: Any, as_tf32: bool) -> Product:
    left, right = device.factor_of(a, "a", None), device.factor_of(b, "b", None)
    a_lines, rows = _lines(a, left.side, False, as_tf32)
    b_lines, columns = _lines(b, right.side, True, as_tf32)
    scales = rows * columns
    axes = {-2: left.arguments["a"].ndim, -1: right.arguments["b"].ndim}
    shape = scales.squeeze(tuple(axis for axis in axes if axes[axis] == 1)).shape
    start = np.broadcast_to(float32(0 if initial is None else initial), shape).astype(np.float64)
    sides = left.side, right.side
    return Product(a_lines, b_lines, start.reshape(scales.shape), scales, sides, shape)


@reference_of(device.gemm)
def gemm(
    a: Any,
    b: Any,
    c: Any,
    alpha: float,
    beta: float,
    activation: Any,
    accumulator: Any,
    initial: Any,
    dtype: Any,
) -> Any:
    """With no accumulator, its sums are in float64."""
    product = product_of(a, b, initial, as_tf32=accumulator is not None)
    named = _dtypes.named(device.result_type(dtype, *product.sides))
    sums = product.scaled_sums(accumulator).reshape(product.shape)
    result = np.asarray(float_output(sums, c, (alpha, beta), activation, named))
    bits = np.dtype(f"i{named.itemsize}")
    return np.where(np.isnan(result), np.iinfo(bits).max, result.view(bits)).view(named)
