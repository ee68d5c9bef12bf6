"""Integer products and sums. docs/arithmetic.md defines each result."""

from __future__ import annotations

from typing import Any

from clquant import _arguments, _core
from clquant._arguments import Input, Output
from clquant._array import Array, Packed, Spec
from clquant._call import Call, operator
from clquant._context import Context
from clquant._stages import Accumulator, Dequantize, Requantize, stage_arguments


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
    it. A sum that does not fit int32 raises OverflowError, unless `accumulator` wraps.

    >>> a = np.array([[7, 200]], np.uint8)
    >>> b = np.array([[3, 9], [-6, 1]], np.int8)
    >>> clq.matmul(a, b, a_zero_point=100).tolist()
    [[-879, -737]]
    >>> clq.matmul(a, b, a_zero_point=100, output=clq.Requantize(0.125)).tolist()
    [[-110, -92]]
    """
    if not isinstance(accumulator, Accumulator | None):
        raise TypeError(f"matmul: accumulator must be a clq.Accumulator, not {accumulator!r:.60}")
    left, right = _arguments.operand(a), _arguments.operand(b)
    arguments = {
        "a": left,
        "b": right,
        "a_zero_point": _arguments.zero_points(a_zero_point, left, "matmul: a_zero_point"),
        "b_zero_point": _arguments.zero_points(b_zero_point, right, "matmul: b_zero_point"),
        "wraps": accumulator is not None,
        "out": _arguments.destination(out, "matmul: out"),
        "variant": variant,
    }
    if bias is not None:
        arguments["bias"] = _arguments.integers(bias, "int32", "matmul: bias", error=OverflowError)
    if output is not None:
        arguments.update(stage_arguments(output, "matmul: output"))
    return Call("matmul", arguments)


class _Pack(Call):
    """The core gives the bytes of a layout, which depends on the device and always stays there."""

    def placement(self) -> tuple[Context, bool]:
        context, _ = super().placement()
        self.arguments["variant"], self.arguments["layout"] = _core.choose_variant(
            context._handle, "pack", "pack", self.arguments["variant"]
        )
        return context, True

    def check(self) -> Spec:
        super().check()
        return Spec(self.arguments["b"].shape, self.arguments["b"].dtype)


@operator("pack")
def pack(b: Input | Packed, *, variant: str | None = None) -> Call:
    """Put `[..., K, N]` weights on the device, in the layout of its best variant or of `variant`.

    >>> weights = clq.pack(np.array([[1, 2], [3, 4]], np.int8))
    >>> clq.matmul(np.array([[1, 1]], np.int8), weights).tolist()
    [[4, 6]]
    """
    weights = _arguments.operand(b)
    arguments: dict[str, Any] = {"b": weights, "layout": 1, "variant": variant}
    dtype, shape = weights.dtype.name, weights.shape

    def as_packed(storage: Array) -> Packed:
        view = (storage._view[0], dtype, shape, (0,) * len(shape), 0, arguments["layout"])
        return Packed(view, storage.context)

    return _Pack("pack", arguments, present=as_packed)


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
