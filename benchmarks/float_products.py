"""Operands for the float benchmarks, and the check of their results."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def operands(size: int, dtype: str, transposed: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    a, b = np.random.default_rng(size).standard_normal((2, size, size), np.float32).astype(dtype)
    return a, b.T if transposed else b


def title(size: int, dtype: str, transposed: bool) -> str:
    return f"{dtype}, {size}^3, {'a @ w.T' if transposed else 'a @ b'}"


def verify(result: NDArray[Any], a: NDArray[Any], b: NDArray[Any]) -> None:
    """Some rows and the last, against float64, within the bound in docs/reference/arithmetic.md."""
    rows = np.r_[0 : len(a) : 61, -1]
    left, right = a[rows].astype(np.float64), b.astype(np.float64)
    exact = left @ right
    bound = (len(b) + 3) * 2.0**-23 * (np.abs(left) @ np.abs(right))
    bound += np.finfo(result.dtype).eps / 2 * (np.abs(exact) + bound)
    np.testing.assert_array_less(np.abs(result[rows] - exact), bound)
