"""Exact low-precision arithmetic on any OpenCL device, called from NumPy.

Start with `Linear`, a quantized layer, or with `quantize` and `matmul`, from which it is made.
Operators take NumPy arrays and return NumPy arrays. If an argument is an `Array`, the result stays
on the device. `clquant.reference` computes the same results in plain NumPy.

`clquant.torch` quantizes a torch model, and `clquant.tflite` and `clquant.onnx` run quantized
models. Import those by name, since they need optional packages.

Examples
--------
>>> import clquant as clq
>>> layer = clq.Linear([[127, -1, 0], [0, 254, 2]], bias=[0.5, 0])
>>> layer([[1, 127, -3]]).tolist()
[[0.5, 32252.0]]
"""

from clquant import _moved, acl, nn, reference
from clquant._core import BuildError, DeviceError, NoDeviceError
from clquant._explain import Explanation, explain
from clquant._formats._format import Format
from clquant._graph import Graph, capture
from clquant._layers.linear import Linear
from clquant._layers.lstm import QLSTM
from clquant._ops.accumulator import Accumulator, accumulator_bits, count_overflows
from clquant._ops.acl import fill_border
from clquant._ops.calibrate import Calibrator, smoothing_factors
from clquant._ops.cast import cast
from clquant._ops.conv import conv2d
from clquant._ops.encoded import Encoded, encode, fake_quantize
from clquant._ops.epilogue import Activation, Dequantize, Requantize, accumulate_biases, requantize
from clquant._ops.gemm import gemm
from clquant._ops.hadamard import hadamard
from clquant._ops.matmul import fully_connected_hybrid, matmul
from clquant._ops.matmul_weights import pack
from clquant._ops.quantize import (
    choose_params,
    dequantize,
    quantize,
    quantize_bias,
    quantize_multiplier,
    quantize_rows,
    scale_factor,
)
from clquant._ops.reduce import column_sums, row_sums
from clquant._ops.tensor_core import TensorCore
from clquant._runtime._array import Array, Packed, Spec, empty, to_device
from clquant._runtime._border import BorderSize
from clquant._runtime._call import validate, variants
from clquant._runtime._context import Context, current_context, set_device
from clquant._runtime._devices import Device, devices
from clquant._runtime._from_dlpack import from_dlpack
from clquant._runtime._from_pyopencl import from_pyopencl
from clquant._runtime._plan import Plan, configure
from clquant._runtime._queues import Event, Queue
from clquant._runtime._tuning import Tuning, tune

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
    "Encoded",
    "Event",
    "Explanation",
    "Format",
    "Graph",
    "Linear",
    "NoDeviceError",
    "Packed",
    "Plan",
    "Queue",
    "Requantize",
    "Spec",
    "TensorCore",
    "Tuning",
    "accumulate_biases",
    "accumulator_bits",
    "acl",
    "capture",
    "cast",
    "choose_params",
    "column_sums",
    "configure",
    "conv2d",
    "count_overflows",
    "current_context",
    "dequantize",
    "devices",
    "empty",
    "encode",
    "explain",
    "fake_quantize",
    "fill_border",
    "from_dlpack",
    "from_pyopencl",
    "fully_connected_hybrid",
    "gemm",
    "hadamard",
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

_moved.leave_stand_ins()
