from __future__ import annotations

from typing import Any

import numpy as np

from clquant import _border, _gemm
from clquant._stages import Activation
from clquant.reference._stages import activated
from clquant.reference._twin import Values, float32, twin_of


def real_type(a: Any) -> Any:
    return np.float16 if np.asarray(a).dtype.name == "float16" else np.float32


def real_output(
    sums: Values,
    addend: Any,
    factors: tuple[float, float],
    activation: Activation | str | None,
    dtype: Any,
    steps: Any = np.float32,
) -> Any:
    """Each step is rounded to the type `steps`."""
    alpha, beta = float32(factors).astype(steps)
    reals = sums.astype(steps) * alpha
    if addend is not None and np.float32(factors[1]) != 0:
        reals = reals + np.asarray(addend).astype(dtype).astype(steps) * beta
    return activated(float32(reals), activation).astype(dtype)


@twin_of(_gemm.gemm)
def gemm(a: Any, b: Any, c: Any, alpha: float, beta: float, activation: Any) -> Any:
    sums = np.asarray(float32(a).astype(np.float64) @ float32(b).astype(np.float64))
    return real_output(sums, c, (alpha, beta), activation, real_type(a))


@twin_of(_border.fill_border)
def fill_border(x: Any, border: Any, mode: str, value: Any) -> Any:
    x = np.asarray(x)
    top, right, bottom, left = _border.border_of(border)
    height, width = x.shape[-2:]
    valid = x[..., top : height - bottom, left : width - right]
    widths = [(0, 0)] * (x.ndim - 2) + [(top, bottom), (left, right)]
    if mode == "undefined" or x.size == 0:
        return x
    if mode == "replicate":
        return np.pad(valid, widths, "edge")
    return np.pad(valid, widths, constant_values=np.asarray(value).astype(x.dtype))
