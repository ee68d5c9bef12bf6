from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from clquant._base._host import host_array
from clquant._ops import matmul as device
from clquant._ops import matmul_weights
from clquant._runtime._arguments import Input
from clquant._runtime._array import Packed
from clquant._runtime._call import validate
from clquant.reference._accumulator import Terms, accumulated
from clquant.reference._operator import (
    Values,
    documented_as,
    int64,
    int64_or_zero,
    on_host,
    reference_of,
)

__all__ = ["matmul", "pack"]


def batches_of(left: Any, right: Any) -> tuple[int, ...]:
    """`np.broadcast_shapes` stops at 32 axes."""
    return tuple((left[..., :0, :0] + right[..., :0, :0]).shape[:-2])


def _products(left: Any, right: Any) -> Iterator[Values]:
    for k in range(left.shape[-1]):
        yield int64(left[..., k, None]) * int64(right[..., None, k, :])


def _exact_product(left: Any, right: Any) -> Values:
    """Every partial sum of a run is an integer below 2**53, so float64 is exact, and fast."""
    run = 2**21
    starts = range(0, max(left.shape[-1], 1), run)
    return int64(sum(int64(left[..., k : k + run] @ right[..., k : k + run, :]) for k in starts))


def matmul_terms(a: Any, b: Any, a_zero_point: Any, b_zero_point: Any) -> Terms:
    a, b = np.asarray(a), np.asarray(on_host(b))
    rows, columns = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
    left = rows - int64_or_zero(a_zero_point)[..., None].astype(np.float64)
    right = columns - np.atleast_1d(int64_or_zero(b_zero_point))[..., None, :].astype(np.float64)
    batches = batches_of(left, right)
    vector_axes = (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)
    return Terms(
        "matmul",
        lambda: _exact_product(left, right),
        _products(left, right),
        (*batches, left.shape[-2], right.shape[-1]),
        lambda result: result.squeeze(vector_axes),
        _products(rows, columns),
        a.itemsize == 2,
    )


@reference_of(device.matmul)
def matmul(
    a: Any, b: Any, a_zero_point: Any, b_zero_point: Any, bias: Any, output: Any, accumulator: Any
) -> Any:
    return accumulated(matmul_terms(a, b, a_zero_point, b_zero_point), bias, accumulator, output)


@documented_as(matmul_weights.pack)
def pack(b: Input | Packed, *, variant: str | None = None) -> Values:
    """It returns a NumPy copy of the weights, which is all that the reference `matmul` needs."""
    weights = np.array(host_array(on_host(b), "pack: b"))
    validate("pack", weights, variant=variant)
    return weights
