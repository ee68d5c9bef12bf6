"""The operators that lie between the products of an 8-bit model.

Codes are int8 or uint8, and each array has one scale and one zero point. `match="reference"` gives
the bits of LiteRT's reference kernels, `match="xnnpack"` those of its default delegate, and
`match="onnxruntime"` those of ONNX Runtime on x86. docs/reference/nn.md has the formulas.
"""

from clquant.nn._activations import activate, logistic, lookup, rescale, tanh
from clquant.nn._binary import add, mul, sub
from clquant.nn._layout import concatenate, pad, transpose
from clquant.nn._pooling import average_pool2d, max_pool2d, mean
from clquant.nn._softmax import softmax

__all__ = [
    "activate",
    "add",
    "average_pool2d",
    "concatenate",
    "logistic",
    "lookup",
    "max_pool2d",
    "mean",
    "mul",
    "pad",
    "rescale",
    "softmax",
    "sub",
    "tanh",
    "transpose",
]
