"""The operators that reduce axes, apart from the MEAN and SOFTMAX of codes."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from clquant._models._graph import Node, only, require_types
from clquant._models._steps import Step, batch_axis
from clquant._ops.epilogue import Requantize, requantize
from clquant._ops.general import convert, elementwise, reduce
from clquant._ops.quantize import quantize
from clquant.tflite._fixed_point import factor
from clquant.tflite._steps import CODES, SATURATING, Kernels, Prepare

_F = np.float32
_NUMBERS = ("float32", "int32", "int64")
_FUNCTIONS: dict[str, tuple[str, tuple[str, ...], np.ufunc]] = {
    "SUM": ("sum", _NUMBERS, np.add),
    "REDUCE_PROD": ("product", _NUMBERS, np.multiply),
    "REDUCE_MAX": ("maximum", (*_NUMBERS, *CODES, "bool"), np.maximum),
    "REDUCE_MIN": ("minimum", (*_NUMBERS, *CODES, "bool"), np.minimum),
    "REDUCE_ANY": ("maximum", ("bool",), np.maximum),
    "REDUCE_ALL": ("minimum", ("bool",), np.minimum),
}


def _axes(node: Node) -> dict[str, Any]:
    rank = len(node.input().shape)
    named = {batch_axis(axis, rank) for axis in node.integers(1)} if rank else ()
    return {"axes": tuple(sorted(named)), "keepdims": bool(node.options["KeepDims"])}


def _count(node: Node) -> int:
    return math.prod(node.input().shape[axis - 1] for axis in _axes(node)["axes"])


def _reduce(node: Node, kernels: Kernels) -> Step:
    x, output, options = node.input(), node.output, _axes(node)
    name, dtypes, function = _FUNCTIONS[node.name]
    require_types([x], *dtypes)
    if (*x.scales, *x.zero_points) != (
        *output.scales,
        *output.zero_points,
    ) and x.dtype.name in CODES:
        raise ValueError("its input and output differ in scale or zero point")
    # Only the reference kernels take floats in order.
    is_in_any_order = x.dtype != _F or name in ("maximum", "minimum")

    def fold(values: Any) -> Any:
        return function.reduce(values, options["axes"], x.dtype, keepdims=options["keepdims"])

    return Step(
        [x],
        partial(reduce, name, **options),
        fold=fold if is_in_any_order else None,
        exact=is_in_any_order or kernels == "reference",
    )


def _sum_of_codes(node: Node, kernels: Kernels) -> Step:
    x, output, count = node.input(), node.output, _count(node)
    require_types([x, output], *CODES)
    sums: Any = partial(reduce, "sum", dtype=np.int32, **_axes(node))
    if kernels == "reference":
        rescale = Requantize(
            **factor([x.scale], output.scale),
            zero_point=output.zero_point,
            dtype=output.dtype,
            rounding="double",
        )
        zero_sum = np.int64(count * x.zero_point).astype(np.int32)

        def run(codes: Any) -> Any:
            centred = elementwise("subtract", sums(codes), zero_sum)
            return requantize(centred.reshape(-1, 1), rescale).reshape(centred.shape)

        return Step([x], run)
    ratio = x.scale / max(output.scale, x.scale / _F(SATURATING))
    coding: dict[str, Any] = {"scale": 1.0, "dtype": output.dtype}
    if kernels == "xnnpack":
        offset = _F(output.zero_point) - _F(count) * _F(x.zero_point) * ratio
        coding.update(rounding="half_even")
    else:
        offset = _F(-x.zero_point) * ratio * _F(count)
        coding.update(rounding="half_away", zero_point=output.zero_point)

    def run_in_floats(codes: Any) -> Any:
        scaled = elementwise("multiply", convert(sums(codes), _F), ratio)
        return quantize(elementwise("add", scaled, offset), **coding)

    return Step([x], run_in_floats)


def _mean(node: Node, kernels: Kernels) -> Step:
    x, count = node.input(), _count(node)
    require_types([x], *_NUMBERS)
    if not count:
        raise ValueError("it takes the mean of no values")
    wide = np.dtype(_F if x.dtype == _F else np.int64)
    options = _axes(node)

    def run(values: Any) -> Any:
        sums = reduce("sum", values, dtype=wide, **options)
        return elementwise("divide", sums, wide.type(count), dtype=x.dtype)

    def fold(values: Any) -> Any:
        sums = values.sum(options["axes"], wide, keepdims=options["keepdims"])
        return (np.sign(sums) * (abs(sums) // count)).astype(x.dtype)

    is_float = x.dtype == _F
    return Step(
        [x], run, fold=None if is_float else fold, exact=not is_float or kernels == "reference"
    )


def _softmax(node: Node, kernels: Kernels) -> Step:
    require_types([node.input()], "float32")
    last: dict[str, Any] = {"axes": [batch_axis(-1, len(node.input().shape))], "keepdims": True}

    def run(x: Any) -> Any:
        below = elementwise("subtract", x, reduce("maximum", x, **last))
        powers = elementwise("exp", elementwise("multiply", below, _F(node.options["Beta"])))
        return elementwise("divide", powers, reduce("sum", powers, **last))

    return Step([node.input()], run, exact=False)


def _place_of_extreme(node: Node, kernels: Kernels) -> Step:
    x, dtype = node.input(), node.output.dtype
    require_types([x], "float32", "int32", "int8", "uint8", "bool")
    require_types([node.output], "int32", "int64")
    axis = batch_axis(only(node.integers(1), "axis"), len(x.shape))
    name = "argmax" if node.name == "ARG_MAX" else "argmin"
    run = partial(reduce, name, axes=[axis], dtype=dtype)
    return Step([x], run, fold=lambda values: getattr(values, name)(axis).astype(dtype))


ON_CODES: dict[str, Prepare] = {"SUM": _sum_of_codes}
OPERATORS: dict[str, Prepare] = {
    **dict.fromkeys(_FUNCTIONS, _reduce),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), _place_of_extreme),
    "MEAN": _mean,
    "SOFTMAX": _softmax,
}
