"""The references of `clquant.nn`'s operators, in plain NumPy.

They make no tables, and compute each element anew. But they take `expf`, `tanhf` and their like
from the C library that the operators' tables come from, so no comparison finds a fault in those.
"""

from clquant.reference.nn._activations import activate, logistic, lookup, rescale, tanh
from clquant.reference.nn._arithmetic import add, average_pool2d, max_pool2d, mean, mul, sub
from clquant.reference.nn._layout import concatenate, pad, transpose
from clquant.reference.nn._softmax import softmax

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
