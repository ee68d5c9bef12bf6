from __future__ import annotations

from typing import Any

import numpy as np

from clquant import _products as device
from clquant._arguments import Input
from clquant._array import Packed
from clquant._call import validate
from clquant.reference._stages import apply_stage
from clquant.reference._twin import Values, int64, on_host, twin_of


def fitting(sums: Any, label: str) -> Any:
    if np.any((sums < -(2**31)) | (sums >= 2**31)):
        raise OverflowError(f"{label}: a sum does not fit int32")
    return sums


def _sums(codes: Any, k: int | None, scalar: int | None, label: str) -> Any:
    sums = codes[..., :k].sum(axis=-1, dtype=np.int64)
    factor = 1 if scalar is None else int(scalar)
    fitting(sums * float(factor), label)  # in float64, which cannot wrap
    return (sums * factor).astype(np.int32)


@twin_of(device.row_sums)
def row_sums(a: Any, k: int | None, scalar: int | None) -> Any:
    return _sums(np.asarray(a), k, scalar, "row_sums")


@twin_of(device.column_sums)
def column_sums(b: Any, k: int | None, scalar: int | None) -> Any:
    return _sums(np.asarray(b).swapaxes(-1, -2), k, scalar, "column_sums")


@twin_of(device.matmul)
def matmul(
    a: Any, b: Any, a_zero_point: Any, b_zero_point: Any, bias: Any, output: Any, accumulator: Any
) -> Any:
    a, b = np.asarray(a), np.asarray(on_host(b))
    left = np.atleast_2d(a) - int64(a_zero_point)[..., None].astype(np.float64)
    right = b[:, None] if b.ndim == 1 else b
    right = right - np.atleast_1d(int64(b_zero_point))[..., None, :].astype(np.float64)
    # Every partial sum is an integer below 2**53, so float64 is exact in any order, and fast.
    sums = int64(left @ right)
    if accumulator is None:
        fitting(sums, "matmul")
    wrapped = (sums + int64(0 if bias is None else bias) + 2**31) % 2**32 - 2**31
    vector_axes = (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)
    return apply_stage(wrapped, output).squeeze(vector_axes)


def pack(b: Input | Packed, *, variant: str | None = None) -> Values:
    """A copy of the weights, which is all that this `matmul` needs."""
    weights = np.array(on_host(b))
    validate("pack", weights, variant=variant)
    return weights


@twin_of(device.requantize)
def requantize(acc: Any, stage: Any) -> Any:
    return apply_stage(np.atleast_1d(int64(acc)), stage).reshape(np.shape(acc))
