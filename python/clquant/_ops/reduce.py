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
    """Sum the first `k` codes in each row, and multiply by `scalar`.

    Parameters
    ----------
    a : array_like or Array
        int8 or uint8 codes, `[..., M, K]`.
    k : int, optional
        From 0 to K. By default the whole row is summed.
    scalar : int, optional
        A factor that fits int32, such as the other operand's zero point.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        int32 `[..., M]`.

    Raises
    ------
    TypeError
        If `a` does not hold 8-bit codes.
    ValueError
        If `a` has too few axes, or `k` or `scalar` is out of range.
    OverflowError
        If a result does not fit int32.

    Examples
    --------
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
    """Sum the first `k` codes in each column, and multiply by `scalar`.

    Parameters
    ----------
    b : array_like or Array
        int8 or uint8 codes, `[..., K, N]`.
    k : int, optional
        From 0 to K. By default the whole column is summed.
    scalar : int, optional
        A factor that fits int32, such as the other operand's zero point.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        int32 `[..., N]`.

    Raises
    ------
    TypeError
        If `b` does not hold 8-bit codes.
    ValueError
        If `b` has too few axes, or `k` or `scalar` is out of range.
    OverflowError
        If a result does not fit int32.

    Examples
    --------
    >>> clq.column_sums(np.array([[1, 2, 3], [4, 5, 6]], np.int8)).tolist()
    [5, 7, 9]
    """
    place = _arguments.destination(out, "column_sums: out")
    arguments = {"b": _arguments.operand(b), "k": k, "scalar": scalar, "out": place}
    return Call("column_sums", {**arguments, "variant": variant})
