"""Exact low-precision arithmetic on any OpenCL device, called from NumPy."""

from clquant import acl, nn, reference
from clquant._array import Array, Packed, Spec, empty, to_device
from clquant._border import BorderSize, fill_border
from clquant._calibration import Calibrator, smoothing_factors
from clquant._call import validate, variants
from clquant._context import Context, current_context, set_device
from clquant._convolution import conv2d
from clquant._core import BuildError, DeviceError, NoDeviceError
from clquant._devices import Device, devices
from clquant._explain import Explanation, explain
from clquant._gemm import gemm
from clquant._layers import accumulate_biases, fully_connected_hybrid
from clquant._linear import Linear
from clquant._lstm import QLSTM
from clquant._overflows import accumulator_bits, count_overflows
from clquant._packing import pack
from clquant._plan import Plan, configure
from clquant._products import column_sums, matmul, requantize, row_sums
from clquant._pyopencl import from_pyopencl
from clquant._quantizing import (
    choose_params,
    dequantize,
    quantize,
    quantize_bias,
    quantize_multiplier,
    quantize_rows,
    scale_factor,
)
from clquant._queues import Event, Queue
from clquant._stages import Accumulator, Activation, Dequantize, Requantize
from clquant._tuning import Tuning, tune

__all__ = [
    "QLSTM",
    "Accumulator",
    "Activation",
    "Array",
    "BorderSize",
    "BuildError",
    "Calibrator",
    "Context",
    "Dequantize",
    "Device",
    "DeviceError",
    "Event",
    "Explanation",
    "Linear",
    "NoDeviceError",
    "Packed",
    "Plan",
    "Queue",
    "Requantize",
    "Spec",
    "Tuning",
    "accumulate_biases",
    "accumulator_bits",
    "acl",
    "choose_params",
    "column_sums",
    "configure",
    "conv2d",
    "count_overflows",
    "current_context",
    "dequantize",
    "devices",
    "empty",
    "explain",
    "fill_border",
    "from_pyopencl",
    "fully_connected_hybrid",
    "gemm",
    "matmul",
    "nn",
    "pack",
    "quantize",
    "quantize_bias",
    "quantize_multiplier",
    "quantize_rows",
    "reference",
    "requantize",
    "row_sums",
    "scale_factor",
    "set_device",
    "smoothing_factors",
    "to_device",
    "tune",
    "validate",
    "variants",
]
