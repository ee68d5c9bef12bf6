from __future__ import annotations

from typing import Any

import numpy as np

from clquant._ops import gemm as device
from clquant._ops.epilogue import Activation
from clquant.reference._epilogue import activated
from clquant.reference._operator import Values, float32, reference_of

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


@reference_of(device.gemm)
def gemm(a: Any, b: Any, c: Any, alpha: float, beta: float, activation: Any) -> Any:
    sums = np.asarray(float32(a).astype(np.float64) @ float32(b).astype(np.float64))
    return float_output(sums, c, (alpha, beta), activation, operand_type(a))
