"""Integer products and sums. docs/arithmetic.md defines each result."""

from __future__ import annotations

from clquant import _arguments
from clquant._arguments import Input, Output
from clquant._array import Packed
from clquant._call import Call, operator
from clquant._stages import (
    Accumulator,
    Dequantize,
    Requantize,
    accumulator_arguments,
    stage_arguments,
)


@operator("row_sums")
def row_sums(
    a: Input,
    *,
    k: int | None = None,
    scalar: int | None = None,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """The int32 sum of the first `k` codes in each row of `[..., M, K]`, times `scalar`.

    >>> clq.row_sums(np.array([[1, 2, 3], [4, 5, 6]], np.uint8), k=2, scalar=-1).tolist()
    [-3, -9]
    """
    place = _arguments.destination(out, "row_sums: out")
    arguments = {"a": _arguments.operand(a), "k": k, "scalar": scalar, "out": place}
    return Call("row_sums", {**arguments, "variant": variant})


@operator("column_sums")
def column_sums(
    b: Input,
    *,
    k: int | None = None,
    scalar: int | None = None,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """The int32 sum of the first `k` codes in each column of `[..., K, N]`, times `scalar`.

    >>> clq.column_sums(np.array([[1, 2, 3], [4, 5, 6]], np.int8)).tolist()
    [5, 7, 9]
    """
    place = _arguments.destination(out, "column_sums: out")
    arguments = {"b": _arguments.operand(b), "k": k, "scalar": scalar, "out": place}
    return Call("column_sums", {**arguments, "variant": variant})


@operator("matmul")
def matmul(
    a: Input,
    b: Input | Packed,
    *,
    a_zero_point: Input = 0,
    b_zero_point: Input = 0,
    bias: Input | None = None,
    output: Requantize | Dequantize | None = None,
    accumulator: Accumulator | None = None,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """The exact product `(a - a_zero_point) @ (b - b_zero_point) + bias` of int8 or uint8 codes.

    Shapes broadcast as in `np.matmul`. `a_zero_point` is a scalar or one per row, `b_zero_point` a
    scalar or one per column, and `bias` int32 `[N]`. The result is int32, or what `output` makes of
    it. A sum that does not fit int32 raises OverflowError, unless there is an `accumulator`.

    >>> a = np.array([[7, 200]], np.uint8)
    >>> b = np.array([[3, 9], [-6, 1]], np.int8)
    >>> clq.matmul(a, b, a_zero_point=100).tolist()
    [[-879, -737]]
    >>> clq.matmul(a, b, a_zero_point=100, output=clq.Requantize(0.125)).tolist()
    [[-110, -92]]
    """
    left, right = _arguments.operand(a), _arguments.operand(b)
    arguments = {
        "a": left,
        "b": right,
        "a_zero_point": _arguments.zero_points(a_zero_point, left, "matmul: a_zero_point"),
        "b_zero_point": _arguments.zero_points(b_zero_point, right, "matmul: b_zero_point"),
        **accumulator_arguments(accumulator, "matmul"),
        "out": _arguments.destination(out, "matmul: out"),
        "variant": variant,
    }
    if bias is not None:
        arguments["bias"] = _arguments.integers(bias, "int32", "matmul: bias", error=OverflowError)
    if output is not None:
        arguments.update(stage_arguments(output, "matmul: output"))
    return Call("matmul", arguments)


@operator("requantize")
def requantize(
    acc: Input, stage: Requantize | Dequantize, *, out: Output = None, variant: str | None = None
) -> Call:
    """An output stage on int32 sums: the unfused form of `matmul`'s `output`.

    >>> clq.requantize([5, -6, 10], clq.Requantize(0.25, rounding="half_even")).tolist()
    [1, -2, 2]
    """
    arguments = {
        "acc": _arguments.sums(acc, "requantize: acc"),
        **stage_arguments(stage, "requantize: stage"),
        "out": _arguments.destination(out, "requantize: out"),
        "variant": variant,
    }
    return Call("requantize", arguments)
