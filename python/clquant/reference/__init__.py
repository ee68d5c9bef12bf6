"""Each operator again in plain NumPy: short, slow, and in need of no driver.

A twin has its operator's signature, errors and result. The two share their checks of arguments and
none of their arithmetic. `variant` has no effect here.
"""

from clquant.reference import acl, nn
from clquant.reference._calibration import Calibrator, smoothing_factors
from clquant.reference._convolution import conv2d
from clquant.reference._floats import fill_border, gemm
from clquant.reference._layers import accumulate_biases, fully_connected_hybrid
from clquant.reference._linear import Linear
from clquant.reference._lstm import QLSTM
from clquant.reference._overflows import accumulator_bits, count_overflows
from clquant.reference._products import column_sums, matmul, pack, requantize, row_sums
from clquant.reference._quantizing import (
    choose_params,
    dequantize,
    quantize,
    quantize_bias,
    quantize_multiplier,
    quantize_rows,
    scale_factor,
)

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
