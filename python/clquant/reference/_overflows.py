from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from clquant._ops import accumulator as device
from clquant._ops.accumulator import Product, describe_bits, describe_count, product_name
from clquant._runtime._arguments import Input
from clquant._runtime._array import Packed
from clquant._runtime._call import find_operator
from clquant.reference._accumulator import Terms, overflows
from clquant.reference._conv import conv2d_terms
from clquant.reference._matmul import matmul_terms
from clquant.reference._operator import Values, documented_as, int64, int64_or_zero

__all__ = ["accumulator_bits", "count_overflows"]

_TERMS: dict[str, Callable[..., Terms]] = {"matmul": matmul_terms, "conv2d": conv2d_terms}


@documented_as(device.count_overflows)
def count_overflows(op: Product, /, *args: Any, **kwargs: Any) -> Values:
    call = describe_count(op, *args, **kwargs)
    call.check()
    bound = inspect.signature(find_operator(call.op).function).bind(*args, **kwargs)
    bound.apply_defaults()
    given, terms_of = bound.arguments, _TERMS[call.op]
    terms = terms_of(*(given[name] for name in inspect.signature(terms_of).parameters))
    counts = overflows(terms, given["bias"], given["accumulator"])
    out: Values | None = given["out"]
    if out is None:
        return counts
    out[...] = counts
    return out


@documented_as(device.accumulator_bits)
def accumulator_bits(
    op: Product,
    weights: Input | Packed,
    *,
    input_range: tuple[int, int],
    input_zero_point: int = 0,
    weight_zero_point: Input = 0,
    bias: Input | None = None,
) -> Values:
    describe_bits(op, weights, input_range, input_zero_point, weight_zero_point, bias).check()
    codes = int64(weights)
    if product_name(op, "accumulator_bits") == "conv2d":
        rows = codes.reshape(len(codes), math.prod(codes.shape[1:]))
    else:
        rows = codes.swapaxes(-1, -2)
    centred = rows - int64_or_zero(weight_zero_point)[..., None]
    ends = [centred * (end - int(input_zero_point)) for end in int64(input_range)]
    start = int64_or_zero(bias)
    least, greatest = (start + pick(*ends).sum(axis=-1) for pick in (np.minimum, np.maximum))
    halves = 2 ** np.arange(62, dtype=np.int64)
    too_narrow = (least[..., None] < -halves) | (greatest[..., None] >= halves)
    return np.asarray(too_narrow.sum(axis=-1) + 1, np.int32)
