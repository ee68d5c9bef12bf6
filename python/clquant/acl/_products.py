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
    """`activation(alpha * (a @ b) + beta * bias)`, by one of the library's float kernels.

    `kernel` is "native", "reshaped", "reshaped_only_rhs", "mmul" or "interleaved_transposed", and
    the operands come in its layouts. float16 is summed in float16 unless `info` says otherwise.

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
    """`(a + a_offset) @ (b + b_offset) + bias` in wrapping int32, and then `info.output_stage`.

    The offsets are added, so each is minus a zero point. `kernel` is as in `acl.gemm`.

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
