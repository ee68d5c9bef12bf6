from __future__ import annotations

from typing import Any

import numpy as np

from clquant._ops import matmul as device
from clquant._ops.epilogue import Dequantize
from clquant._runtime._array import Packed
from clquant.reference._matmul import matmul
from clquant.reference._operator import float32, reference_of
from clquant.reference._quantize import quantize_rows, row_codes, scale_factor

__all__ = ["fully_connected_hybrid"]


@reference_of(device.fully_connected_hybrid)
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
