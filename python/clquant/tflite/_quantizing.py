"""QUANTIZE and DEQUANTIZE."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from clquant import nn
from clquant._base import _dtypes
from clquant._models._graph import Node, Tensor, require_types
from clquant._models._steps import Step, as_images
from clquant._ops.epilogue import Requantize, requantize
from clquant._ops.general import elementwise
from clquant._ops.quantize import dequantize, quantize_with_strays
from clquant._runtime._array import Array
from clquant._runtime._call import run_op
from clquant.nn import _codes
from clquant.nn._fixed_point import split
from clquant.nn._tables import twice_rounded_table
from clquant.tflite._steps import (
    CODES,
    Kernels,
    Prepare,
    coding,
    declined,
    in_groups,
    nn_match,
    nn_parameters,
)

_INFINITY_BITS = 0x7F800000


def _rescale(x: Tensor, output: Tensor, kernels: Kernels) -> Step:
    if (
        kernels != "optimized"
        or x.scale == output.scale
        or max(x.dtype.itemsize, output.dtype.itemsize) > 1
    ):
        options = {**nn_parameters(x=x, out=output), "dtype": output.dtype}
        function = partial(nn.rescale, match=nn_match(kernels), **options)
        return Step([x], as_images(function, bool(x.shape)))
    before, after = coding(x), coding(output)
    _codes.check_ratio(before.scale, after, "nn.rescale")

    def lookup(cut: slice, grouped: bool) -> Callable[[Array], Array]:
        table = twice_rounded_table(before, after, ties_up=grouped)
        return lambda codes: nn.lookup(codes, table)

    size = math.prod(x.shape)
    rescale = in_groups(size, 16, lookup)
    return Step([x], lambda codes: rescale(codes.reshape(len(codes), size)).reshape(codes.shape))


def _rescale_int32(x: Tensor, output: Tensor) -> Step:
    multiplier, shift = split(float(x.scale) / float(output.scale))
    stage = Requantize(
        multiplier=multiplier, shift=shift, zero_point=output.zero_point, dtype=output.dtype
    )
    zero_point = np.int32(coding(x).zero_point)

    def run(codes: Array) -> Array:
        return requantize(
            elementwise("subtract", codes, zero_point) if zero_point else codes, stage
        )

    return Step([x], run)


def _overflowing(steps_of: Callable[[Any], Any], zero_point: int) -> dict[str, float]:
    """LiteRT's own kernels convert to int32, which makes the least one of a NaN or of a value that
    does not fit. Adding the zero point may then wrap."""
    most = 2**31 - abs(zero_point) - (zero_point >= 0)

    def overflows(bits: int) -> bool:
        return not float(steps_of(np.uint32(bits).view(np.float32))) <= most

    first = bisect.bisect_left(range(_INFINITY_BITS), True, lo=1, key=overflows)
    reach = float(np.uint32(first - 1).view(np.float32))
    return {"reach": reach, "stray": math.inf if zero_point < 0 else -math.inf}


@np.errstate(all="ignore")
def _from_floats(x: Tensor, output: Tensor, kernels: Kernels) -> Callable[[Array], Array]:
    scale, zero_point = output.scale, output.zero_point
    if kernels == "reference":
        strays = _overflowing(lambda value: value / scale, zero_point)
        return lambda floats: quantize_with_strays(
            floats, scale, zero_point, strays=strays, dtype=output.dtype, rounding="half_away"
        )
    factor = np.float32(1) / scale
    low, high = _dtypes.limits(output.dtype.name)
    options: dict[str, Any] = {"dtype": output.dtype.name, "zero_point": zero_point}
    options.update(factor=float(factor), low=low, high=high)
    if kernels == "xnnpack":
        options.update(stray=math.inf)
        return lambda floats: run_op("quantize_by_factor", {"x": floats, **options})
    options.update(_overflowing(lambda value: value * factor, zero_point), scale=scale)
    of_rest = _overflowing(lambda value: float(value) / float(scale), zero_point)
    options.update(reach_of_rest=of_rest["reach"])

    def in_eights(floats: Array) -> Array:
        rows = floats.reshape(len(floats), math.prod(x.shape))
        codes: Array = run_op("quantize_in_eights", {"x": rows, **options})
        return codes.reshape(floats.shape)

    return in_eights


def _quantize(node: Node, kernels: Kernels) -> Step:
    x, output = node.input(), node.output
    require_types([x], "float32", *CODES, "int32")
    require_types([output], *CODES, *["int32"] * (x.dtype.name in CODES))
    if x.dtype != np.float32:
        return _rescale_int32(x, output) if x.dtype == np.int32 else _rescale(x, output, kernels)
    return Step([x], _from_floats(x, output, kernels))


def _dequantize(node: Node, kernels: Kernels) -> Step:
    x = node.input()
    require_types([x], *CODES)
    # The optimized kernel scales the code and the zero point apart, and so rounds three times.
    if kernels == "optimized" and x.zero_point and math.frexp(x.scale)[0] != 0.5:
        raise declined()
    return Step([x], partial(dequantize, scale=x.scale, zero_point=x.zero_point))


OPERATORS: dict[str, Prepare] = {"DEQUANTIZE": _dequantize, "QUANTIZE": _quantize}
