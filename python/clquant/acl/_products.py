"""The library's GEMM kernel families."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from clquant._ops.gemm import float_output_arguments
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Operand, Output
from clquant._runtime._call import Call, operator
from clquant.acl import _layouts, _stages
from clquant.acl._descriptors import GEMMKernelInfo, flag, refuse_if_set, required

LEGACY = "interleaved_transposed"
_KERNELS = ("native", "reshaped", "reshaped_only_rhs", "mmul", LEGACY)
_MULTS = ("mult_interleave4x4_height", "mult_transpose1xW_width")


def in_blocks(
    info: GEMMKernelInfo, kernel: str, b: Operand, label: str
) -> tuple[GEMMKernelInfo, str]:
    """The legacy kernel is the reshaped one, with the blocks that its two multipliers imply."""
    if kernel not in _KERNELS:
        raise ValueError(f"{label}: kernel must be one of {', '.join(_KERNELS)}; not {kernel!r}")
    if kernel != LEGACY:
        refuse_if_set(info, _MULTS, f'only kernel="{LEGACY}" takes the legacy layouts', label)
        return info, kernel
    refuse_if_set(info, ("lhs_info", "rhs_info"), f"the {LEGACY} kernel's blocks are fixed", label)
    item_size = min(b.dtype.itemsize, 4)
    lhs = _layouts.interleaved_layout(info.mult_interleave4x4_height, f"{label}: {_MULTS[0]}")
    rhs = _layouts.transposed_layout(
        info.mult_transpose1xW_width, item_size, f"{label}: {_MULTS[1]}"
    )
    return replace(info, lhs_info=lhs, rhs_info=rhs), "reshaped"


def _product_arguments(
    a: Operand, b: Operand, info: GEMMKernelInfo, kernel: str, variant: str | None, label: str
) -> dict[str, Any]:
    info, kernel = in_blocks(info, kernel, b, label)
    if kernel != "mmul" and variant == "arm_mmul":
        raise ValueError(f'{label}: the arm_mmul variant runs only kernel="mmul", not "{kernel}"')
    sizes = ("m", "n", "k", "depth_output_gemm3d")
    flags = ("reinterpret_input_as_3d", "has_pad_y", "broadcast_bias", "fp_mixed_precision")
    return {
        "a": a,
        "b": b,
        "kernel": kernel,
        **{
            name: _arguments.whole_number(getattr(info, name), f"{label}: {name}") for name in sizes
        },
        **{name: flag(getattr(info, name), f"{label}: {name}") for name in flags},
        **_layouts.lhs_arguments(info.lhs_info, label),
        **_layouts.rhs_arguments(info.rhs_info, label),
        "variant": "portable" if variant is None and kernel != "mmul" else variant,
    }


@operator("acl_gemm", prefix="acl.")
def gemm(
    a: Input,
    b: Input,
    bias: Input | None = None,
    *,
    info: GEMMKernelInfo,
    kernel: str = "native",
    alpha: float = 1.0,
    beta: float = 1.0,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Compute `activation(alpha * (a @ b) + beta * bias)` as one of the library's kernels does.

    float16 is summed in float16, unless `info.fp_mixed_precision` is set or the kernel is "mmul".

    Parameters
    ----------
    a, b : array_like or Array
        Both float32 or both float16, in the layouts that `kernel` takes.
    bias : array_like or Array, optional
        `[..., m, n]`, or `[n]` with `info.broadcast_bias`.
    info : GEMMKernelInfo
        The sizes, the blocks and the activation.
    kernel : str, default "native"
        "native" takes plain operands. "reshaped_only_rhs" and "mmul" take `b` from `reshape_rhs`,
        and "reshaped" also takes `a` from `reshape_lhs`. "interleaved_transposed" takes `a` from
        `interleave4x4` and `b` from `transpose1xw`.
    alpha, beta : float, default 1.0
        The factors of the product and of the bias.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        `[..., m, n]` in the operands' type, unless `info.depth_output_gemm3d` splits m.

    Raises
    ------
    TypeError
        If the operands are not floats of one type, or `info` is not a `GEMMKernelInfo`.
    ValueError
        If a shape does not fit `info`, or `info` has a block size or a field that this kernel does
        not take.

    Examples
    --------
    >>> info = clq.acl.GEMMKernelInfo(m=1, n=2, k=2, broadcast_bias=True)
    >>> clq.acl.gemm([[1, 2]], [[3, -5], [4, 0]], [0.5, 1], info=info).tolist()
    [[11.5, -4.0]]
    """
    label, left = "acl.gemm", _arguments.float_data(a)
    required(info, GEMMKernelInfo, f"{label}: info")
    refuse_if_set(info, ("a_offset", "b_offset"), "offsets are for acl.gemmlowp's codes", label)
    if _stages.stage_arguments(info.output_stage, "uint8", label):
        raise ValueError(f"{label}: output_stage is set, but stages are for acl.gemmlowp's sums")
    arguments = {
        **_product_arguments(left, _arguments.float_data(b), info, kernel, variant, label),
        "bias": None if bias is None else _arguments.floats_like(bias, left, f"{label}: bias"),
        **float_output_arguments(alpha, beta, info.activation_info, label),
        "out": _arguments.destination(out, f"{label}: out"),
    }
    return Call("acl_gemm", arguments, label)


@operator("acl_gemmlowp", prefix="acl.")
def gemmlowp(
    a: Input,
    b: Input,
    bias: Input | None = None,
    *,
    info: GEMMKernelInfo,
    kernel: str = "native",
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Compute `(a + a_offset) @ (b + b_offset) + bias`, and then `info.output_stage`.

    The offsets are added, so each is minus a zero point. Sums wrap in int32, as the library's do.

    Parameters
    ----------
    a, b : array_like or Array
        int8 or uint8 codes, in the layouts that `kernel` takes.
    bias : array_like or Array, optional
        int32 `[n]`.
    info : GEMMKernelInfo
        The sizes, the blocks, the offsets and the output stage.
    kernel : str, default "native"
        As in `gemm`. "mmul" takes codes of one type, and the fixed-point stage or none.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        `[..., m, n]`, unless `info.depth_output_gemm3d` splits m. It holds int32 sums, or the
        stage's codes.

    Raises
    ------
    TypeError
        If the operands are not 8-bit codes, or `info` is not a `GEMMKernelInfo`.
    ValueError
        If a shape does not fit `info`, or `info` has a block size or a field that this kernel does
        not take.
    OverflowError
        If a value of `bias` does not fit int32.

    Examples
    --------
    >>> info = clq.acl.GEMMKernelInfo(m=1, n=1, k=2, a_offset=-1, b_offset=-2)
    >>> clq.acl.gemmlowp(np.uint8([[1, 2]]), np.uint8([[3], [4]]), info=info).tolist()
    [[2]]
    """
    label, left = "acl.gemmlowp", _arguments.operand(a)
    required(info, GEMMKernelInfo, f"{label}: info")
    refuse_if_set(info, ("fp_mixed_precision",), "codes are always summed in int32", label)
    refuse_if_set(
        info,
        ("activation_info",),
        "codes have no scale to apply it by. For a ReLU, set output_stage.gemmlowp_min_bound and "
        "gemmlowp_max_bound to the codes of its bounds",
        label,
    )
    usual_type = "int8" if left.dtype == "int8" else "uint8"
    stage = _stages.stage_arguments(info.output_stage, usual_type, label)
    if kernel == "mmul" and stage and stage["rounding"] != _stages.FIXED_POINT:
        raise ValueError(
            f'{label}: output_stage.type must be "none" or "{_stages.FIXED_POINT}" for the mmul '
            f'kernel, not "{stage["rounding"]}"'
        )
    arguments = {
        **_product_arguments(left, _arguments.operand(b), info, kernel, variant, label),
        "bias": _stages.int32_vector(bias, f"{label}: bias"),
        "a_offset": _stages.int32_of(info.a_offset, f"{label}: a_offset"),
        "b_offset": _stages.int32_of(info.b_offset, f"{label}: b_offset"),
        **stage,
        "out": _arguments.destination(out, f"{label}: out"),
    }
    return Call("acl_gemmlowp", arguments, label)
