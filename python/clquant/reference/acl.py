"""The references of `clquant.acl`'s operators, in plain NumPy."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from clquant import acl as _device
from clquant.acl import _products, _stages
from clquant.reference._gemm import float_output, operand_type
from clquant.reference._matmul import batches_of
from clquant.reference._operator import Values, float32, int64, int64_or_zero, reference_of

__all__ = [
    "gemm",
    "gemmlowp",
    "interleave4x4",
    "offset_contribution",
    "quantize_down",
    "quantize_down_fixedpoint",
    "quantize_down_float",
    "reshape_lhs",
    "reshape_rhs",
    "transpose1xw",
]


class _Places(NamedTuple):
    """The row and column that each element goes to, in a reshaped matrix of this shape."""

    rows: Values
    columns: Values
    shape: tuple[int, int]

    def read(self, reshaped: Values) -> Values:
        return reshaped[..., self.rows, self.columns]


def _places(lines: int, depth: int, info: Any) -> _Places:
    is_lhs = isinstance(info, _device.GEMMLHSMatrixInfo)
    p0, k0, group = (info.m0, info.k0, info.v0) if is_lhs else (info.n0, info.k0, info.h0)
    p, k = np.indices((lines, depth))
    i, j, t = p % p0, k % k0, p // p0 % group
    if bool(info.transpose) != is_lhs:
        cell = (i * group + t if info.interleave else t * p0 + i) * k0 + j
    else:
        cell = (j * group + t if info.interleave else t * k0 + j) * p0 + i
    shape = -(-lines // (p0 * group)), -(-depth // k0) * k0 * p0 * group
    return _Places(p // (p0 * group), k // k0 * k0 * p0 * group + cell, shape)


def _reshaped(lines: Values, info: Any) -> Values:
    rows, columns, shape = _places(lines.shape[-2], lines.shape[-1], info)
    reshaped = np.zeros((*lines.shape[:-2], *shape), lines.dtype.newbyteorder("="))
    reshaped[..., rows, columns] = lines
    return reshaped


def _rows(a: Any, in_planes: bool) -> Any:
    a = np.asarray(a)
    return a.reshape(*a.shape[:-3], a.shape[-3] * a.shape[-2], a.shape[-1]) if in_planes else a


@reference_of(_device.reshape_lhs)
def reshape_lhs(a: Any, lhs_info: Any, reinterpret_input_as_3d: bool) -> Any:
    return _reshaped(_rows(a, reinterpret_input_as_3d), lhs_info)


@reference_of(_device.reshape_rhs)
def reshape_rhs(b: Any, rhs_info: Any) -> Any:
    return _reshaped(np.asarray(b).swapaxes(-1, -2), rhs_info)


def _legacy(lines: Values, width: int) -> Any:
    *batches, count, depth = lines.shape
    panels = -(-count // width)
    padded = np.zeros((*batches, panels * width, depth), lines.dtype.newbyteorder("="))
    padded[..., :count, :] = lines
    turned = padded.reshape(*batches, panels, width, depth).swapaxes(-1, -2)
    return turned.reshape(*batches, panels, depth * width)


@reference_of(_device.interleave4x4)
def interleave4x4(a: Any, mult: int, reinterpret_input_as_3d: bool) -> Any:
    return _legacy(_rows(a, reinterpret_input_as_3d), 4 * mult)


@reference_of(_device.transpose1xw)
def transpose1xw(b: Any, mult: int) -> Any:
    b = np.asarray(b)
    return _legacy(b.swapaxes(-1, -2), 16 // b.itemsize * mult)


def _plain_operands(a: Any, b: Any, info: Any, kernel: str) -> tuple[Values, Values]:
    a, b = _rows(a, info.reinterpret_input_as_3d), np.asarray(b)
    info, kernel = _products.in_blocks(info, kernel, b, "")
    if kernel == "reshaped":
        a = _places(info.m, info.k, info.lhs_info).read(a)
    if kernel != "native":
        b = _places(info.n, info.k, info.rhs_info).read(b).swapaxes(-1, -2)
    return a, b


def _in_planes(result: Values, info: Any) -> Values:
    depth = info.depth_output_gemm3d
    return result.reshape(*result.shape[:-2], depth, info.m // depth, info.n) if depth else result


def _fma(a: Values, b: Values, c: Values) -> Any:
    """One rounding to c's type. The product is exact in float64, and the sum is rounded to odd."""
    product, addend = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + addend
    rest = total - product
    lost = (product - (total - rest)) + (addend - rest)
    is_even = total.view(np.int64) % 2 == 0
    odd = np.where(is_even & (np.abs(lost) > 0), np.nextafter(total, lost * np.inf), total)
    return odd.astype(c.dtype)


@reference_of(_device.gemm)
def gemm(a: Any, b: Any, bias: Any, info: Any, kernel: str, alpha: float, beta: float) -> Any:
    dtype = operand_type(a)
    steps = np.float32 if info.fp_mixed_precision else dtype
    left, right = map(float32, _plain_operands(a, b, info, kernel))
    batches = batches_of(left, right)
    sums = np.zeros((*batches, info.m, info.n), np.float32 if kernel == "mmul" else steps)
    for k in range(info.k):
        sums = _fma(left[..., :, k, None], right[..., k, None, :], sums)
    floats = float_output(sums, bias, (alpha, beta), info.activation_info, dtype, steps)
    return _in_planes(floats, info)


def _wrapped(x: Any) -> Values:
    return int64(np.asarray(x).astype(np.int32))


def _away(x: Values, exponent: Values) -> Any:
    return np.sign(x) * ((np.abs(x) + 2**exponent // 2) // 2**exponent)


def _scaled(kind: str, sums: Values, multiplier: Any, shift: Any, offset: int) -> Any:
    if kind == _stages.FLOAT:
        floats = (float32(sums) * float32(multiplier) + np.float32(offset)).astype(np.float64)
        return np.trunc(floats + np.copysign(0.5, floats))
    multiplier, shift = int64(multiplier), int64(shift)
    if kind == _stages.INTEGER:
        return _wrapped(_wrapped(sums + offset) * multiplier) // 2**shift
    raised = _wrapped(sums * 2 ** np.maximum(-shift, 0))
    high = np.minimum((raised * multiplier + 2**30) // 2**31, 2**31 - 1)
    return _away(high, np.maximum(shift, 0)) + offset


def _stage_reference(kind: str) -> Any:
    def stage(
        mm_result: Any,
        bias: Any,
        multiplier: Any,
        offset: int,
        min_bound: int,
        max_bound: int,
        dtype: Any,
        shift: Any = 0,
    ) -> Any:
        sums = _wrapped(int64(mm_result) + int64_or_zero(bias))
        codes = np.clip(_scaled(kind, sums, multiplier, shift, int(offset)), min_bound, max_bound)
        limits = np.iinfo(dtype)
        return np.clip(codes, limits.min, limits.max).astype(dtype).reshape(np.shape(mm_result))

    return stage


quantize_down = reference_of(_device.quantize_down)(_stage_reference(_stages.INTEGER))
quantize_down_fixedpoint = reference_of(_device.quantize_down_fixedpoint)(
    _stage_reference(_stages.FIXED_POINT)
)
quantize_down_float = reference_of(_device.quantize_down_float)(_stage_reference(_stages.FLOAT))


def _finished(sums: Values, bias: Any, stage: Any, usual_type: Any) -> Any:
    kind = "none" if stage is None else _stages.stage_kind(stage, "")
    if kind == "none":
        return (sums + int64_or_zero(bias)).astype(np.int32).reshape(sums.shape)
    multiplier, shift = (
        (stage.gemmlowp_real_multiplier, 0)
        if kind == _stages.FLOAT
        else (
            _stages.scaling_field(stage, f"gemmlowp_{name}", "") for name in ("multiplier", "shift")
        )
    )
    bounds = stage.gemmlowp_min_bound, stage.gemmlowp_max_bound
    dtype = usual_type if stage.output_data_type is None else stage.output_data_type
    return _stage_reference(kind)(
        sums, bias, multiplier, stage.gemmlowp_offset, *bounds, dtype, shift
    )


@reference_of(_device.gemmlowp)
def gemmlowp(a: Any, b: Any, bias: Any, info: Any, kernel: str) -> Any:
    left, right = _plain_operands(a, b, info, kernel)
    sums = (int64(left) + info.a_offset) @ (int64(right) + info.b_offset)
    return _in_planes(_finished(_wrapped(sums), bias, info.output_stage, left.dtype), info)


@reference_of(_device.offset_contribution)
def offset_contribution(
    mm_result: Any,
    vector_sum_col: Any,
    vector_sum_row: Any,
    bias: Any,
    k: int,
    a_offset: int,
    b_offset: int,
    output_stage: Any,
) -> Any:
    shape = np.shape(mm_result)
    sums = np.atleast_1d(int64(mm_result)) + int(k) * int(a_offset) * int(b_offset) % 2**32
    if a_offset:
        columns = np.atleast_1d(int64(vector_sum_col))
        row_axes = tuple(range(columns.ndim - 1, sums.ndim - 1))
        sums = sums + a_offset * np.expand_dims(columns, row_axes)
    if b_offset:
        rows = int64(vector_sum_row)
        if 0 < rows.ndim == sums.ndim - 2 and rows.shape[-1] == shape[-3] * shape[-2]:
            rows = rows.reshape(*rows.shape[:-1], *shape[-3:-1])
        sums = sums + b_offset * rows[..., None]
    return _finished(_wrapped(sums), bias, output_stage, None).reshape(shape)
