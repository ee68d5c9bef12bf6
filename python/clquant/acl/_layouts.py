"""Operands in the library's reshaped layouts, byte for byte."""

from __future__ import annotations

from typing import Any

from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Operand, Output
from clquant._runtime._call import Call, operator
from clquant.acl._descriptors import GEMMLHSMatrixInfo, GEMMRHSMatrixInfo, flag, required

_LARGEST_MULT = 2**22


def _block_arguments(info: Any, name: str, sizes: tuple[str, ...], label: str) -> dict[str, Any]:
    return {
        f"{name}.{field}": read(getattr(info, field), f"{label}: {name}.{field}")
        for read, fields in ((_arguments.whole_number, sizes), (flag, ("transpose", "interleave")))
        for field in fields
    }


def lhs_arguments(lhs_info: GEMMLHSMatrixInfo, label: str) -> dict[str, Any]:
    required(lhs_info, GEMMLHSMatrixInfo, f"{label}: lhs_info")
    return _block_arguments(lhs_info, "lhs_info", ("m0", "k0", "v0"), label)


def rhs_arguments(rhs_info: GEMMRHSMatrixInfo, label: str) -> dict[str, Any]:
    if required(rhs_info, GEMMRHSMatrixInfo, f"{label}: rhs_info").export_to_cl_image:
        raise ValueError(
            f"{label}: rhs_info.export_to_cl_image is refused, since clquant's kernels read "
            "buffers and never images. Set it to False: the layout and the values are the same"
        )
    return _block_arguments(rhs_info, "rhs_info", ("n0", "k0", "h0"), label)


def _checked_mult(mult: int, what: str) -> int:
    if not 1 <= _arguments.whole_number(mult, what) <= _LARGEST_MULT:
        raise ValueError(f"{what} must be from 1 to 2**22, not {mult}")
    return mult


def interleaved_layout(mult: int, what: str) -> GEMMLHSMatrixInfo:
    return GEMMLHSMatrixInfo(m0=4, v0=_checked_mult(mult, what))


def transposed_layout(mult: int, item_size: int, what: str) -> GEMMRHSMatrixInfo:
    width = max(16 // item_size, 1)
    return GEMMRHSMatrixInfo(n0=width, h0=_checked_mult(mult, what), transpose=False)


def _reshaped_lhs(
    a: Input, info: GEMMLHSMatrixInfo, planes: bool, out: Output, variant: str | None, label: str
) -> Call:
    arguments = {
        "a": _arguments.operand(a),
        **lhs_arguments(info, label),
        "reinterpret_input_as_3d": flag(planes, f"{label}: reinterpret_input_as_3d"),
        "out": _arguments.destination(out, f"{label}: out"),
        "variant": variant,
    }
    return Call("reshape_lhs", arguments, label)


def _reshaped_rhs(
    b: Input | Operand, info: GEMMRHSMatrixInfo, out: Output, variant: str | None, label: str
) -> Call:
    place = _arguments.destination(out, f"{label}: out")
    arguments = {"b": _arguments.operand(b), **rhs_arguments(info, label), "out": place}
    return Call("reshape_rhs", {**arguments, "variant": variant}, label)


@operator("reshape_lhs", prefix="acl.")
def reshape_lhs(
    a: Input,
    lhs_info: GEMMLHSMatrixInfo,
    *,
    reinterpret_input_as_3d: bool = False,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Lay out the left operand in blocks, for the "reshaped" kernel.

    Parameters
    ----------
    a : array_like or Array
        `[..., M, K]`, with elements of 1, 2 or 4 bytes.
    lhs_info : GEMMLHSMatrixInfo
        The size and order of the blocks.
    reinterpret_input_as_3d : bool, default False
        Whether `a` is `[..., D, H, K]`, whose planes together make the M rows.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        `[..., ceil(M / (m0 * v0)), ceil(K / k0) * k0 * m0 * v0]`, in the type of `a`. Cells with
        no element are 0.

    Raises
    ------
    TypeError
        If an element of `a` does not have 1, 2 or 4 bytes, or an argument has the wrong type.
    ValueError
        If `a` has too few axes, or Compute Library has no such block size.

    Examples
    --------
    >>> a = np.arange(1, 9, dtype=np.uint8).reshape(4, 2)
    >>> clq.acl.reshape_lhs(a, clq.acl.GEMMLHSMatrixInfo(m0=2, k0=2, v0=2)).tolist()
    [[1, 3, 5, 7, 2, 4, 6, 8]]
    """
    return _reshaped_lhs(a, lhs_info, reinterpret_input_as_3d, out, variant, "acl.reshape_lhs")


@operator("reshape_rhs", prefix="acl.")
def reshape_rhs(
    b: Input, rhs_info: GEMMRHSMatrixInfo, *, out: Output = None, variant: str | None = None
) -> Call:
    """Lay out the right operand in blocks, for the kernels that take it reshaped.

    Parameters
    ----------
    b : array_like or Array
        `[..., K, N]`, with elements of 1, 2 or 4 bytes.
    rhs_info : GEMMRHSMatrixInfo
        The size and order of the blocks.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        `[..., ceil(N / (n0 * h0)), ceil(K / k0) * k0 * n0 * h0]`, in the type of `b`. Cells with
        no element are 0.

    Raises
    ------
    TypeError
        If an element of `b` does not have 1, 2 or 4 bytes, or an argument has the wrong type.
    ValueError
        If `b` has too few axes, or `rhs_info` has an illegal block size or `export_to_cl_image`.

    Examples
    --------
    >>> b = np.arange(1, 9, dtype=np.uint8).reshape(2, 4)
    >>> clq.acl.reshape_rhs(b, clq.acl.GEMMRHSMatrixInfo(n0=2, k0=2, h0=2)).tolist()
    [[1, 5, 3, 7, 2, 6, 4, 8]]
    """
    return _reshaped_rhs(b, rhs_info, out, variant, "acl.reshape_rhs")


@operator("reshape_lhs", prefix="acl.")
def interleave4x4(
    a: Input,
    mult: int = 1,
    *,
    reinterpret_input_as_3d: bool = False,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Lay out the left operand the legacy way: each `4 * mult` rows become one.

    Each new row holds its elements column by column.

    Parameters
    ----------
    a : array_like or Array
        `[..., M, K]`, with elements of 1, 2 or 4 bytes.
    mult : int, default 1
        The library's `mult_interleave4x4_height`.
    reinterpret_input_as_3d : bool, default False
        Whether `a` is `[..., D, H, K]`, whose planes together make the M rows.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        `[..., ceil(M / W), K * W]` with `W = 4 * mult`, in the type of `a`. Cells with no element
        are 0.

    Raises
    ------
    TypeError
        If an element of `a` does not have 1, 2 or 4 bytes, or an argument has the wrong type.
    ValueError
        If `a` has too few axes, or `mult` is not from 1 to 2**22.

    Examples
    --------
    >>> clq.acl.interleave4x4(np.array([[1, 2], [3, 4]], np.int8)).tolist()
    [[1, 3, 0, 0, 2, 4, 0, 0]]
    """
    label = "acl.interleave4x4"
    info = interleaved_layout(mult, f"{label}: mult")
    return _reshaped_lhs(a, info, reinterpret_input_as_3d, out, variant, label)


@operator("reshape_rhs", prefix="acl.")
def transpose1xw(
    b: Input, mult: int = 1, *, out: Output = None, variant: str | None = None
) -> Call:
    """Lay out the right operand the legacy way: each `16 * mult` bytes of columns become a row.

    Parameters
    ----------
    b : array_like or Array
        `[..., K, N]`, with elements of 1, 2 or 4 bytes.
    mult : int, default 1
        The library's `mult_transpose1xW_width`.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        `[..., ceil(N / W), K * W]` with `W = 16 // b.itemsize * mult`, in the type of `b`. Cells
        with no element are 0.

    Raises
    ------
    TypeError
        If an element of `b` does not have 1, 2 or 4 bytes, or an argument has the wrong type.
    ValueError
        If `b` has too few axes, or `mult` is not from 1 to 2**22.

    Examples
    --------
    >>> clq.acl.transpose1xw(np.array([[1, 2], [3, 4]], np.int32)).tolist()
    [[1, 2, 0, 0, 3, 4, 0, 0]]
    """
    label, matrices = "acl.transpose1xw", _arguments.operand(b)
    info = transposed_layout(mult, matrices.dtype.itemsize, f"{label}: mult")
    return _reshaped_rhs(matrices, info, out, variant, label)
