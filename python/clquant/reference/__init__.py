"""Each operator again in plain NumPy: short, slow, and in need of no driver.

A reference has its operator's signature and errors. It returns NumPy arrays, and `variant` has no
effect on it.

It shares no code with the kernels. It does share three things with the device path, so comparing
the two cannot find a fault in these: the checks of arguments, which include the core's `check` of
shapes and types; the C library's functions, from which `clq.nn` makes its tables; and the code that
combines a `QLSTM`'s scales.
"""

from clquant.reference import acl, nn
from clquant.reference._acl import fill_border
from clquant.reference._calibrate import Calibrator, smoothing_factors
from clquant.reference._conv import conv2d
from clquant.reference._epilogue import accumulate_biases, requantize
from clquant.reference._gemm import gemm
from clquant.reference._hybrid import fully_connected_hybrid
from clquant.reference._linear import Linear
from clquant.reference._lstm import QLSTM
from clquant.reference._matmul import matmul, pack
from clquant.reference._overflows import accumulator_bits, count_overflows
from clquant.reference._quantize import (
    choose_params,
    dequantize,
    quantize,
    quantize_bias,
    quantize_multiplier,
    quantize_rows,
    scale_factor,
)
from clquant.reference._reduce import column_sums, row_sums

__all__ = [
    "QLSTM",
    "Calibrator",
    "Linear",
    "accumulate_biases",
    "accumulator_bits",
    "acl",
    "choose_params",
    "column_sums",
    "conv2d",
    "count_overflows",
    "dequantize",
    "fill_border",
    "fully_connected_hybrid",
    "gemm",
    "matmul",
    "nn",
    "pack",
    "quantize",
    "quantize_bias",
    "quantize_multiplier",
    "quantize_rows",
    "requantize",
    "row_sums",
    "scale_factor",
    "smoothing_factors",
]
