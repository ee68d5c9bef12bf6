"""Sums of the rows and columns of codes."""

from __future__ import annotations

from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Output
from clquant._runtime._call import Call, operator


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
