"""The library's descriptors, with its field names and defaults. As there, they hold anything: the
operator that takes one checks it."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from clquant._ops.epilogue import Activation
from clquant._runtime._arguments import Input

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
Descriptor = TypeVar("Descriptor")


@dataclass(frozen=True)
class GEMMLHSMatrixInfo:
    """The blocks in which a kernel reads its left operand, a.

    Attributes
    ----------
    m0 : int, default 1
        The rows in a block, from 1 to 8. A reshaped operand needs 2 or more, and not 5 to 7 if it
        is transposed.
    k0 : int, default 1
        The columns in a block: 1, 2, 3, 4, 8 or 16.
    v0 : int, default 1
        How many blocks, one below the other in a, share a row of the reshaped matrix.
    transpose : bool, default True
        Whether a block is stored column by column.
    interleave : bool, default True
        Whether the `v0` blocks are interleaved, instead of following one another.

    Examples
    --------
    >>> info = clq.acl.GEMMLHSMatrixInfo(m0=2, k0=2, transpose=False)
    >>> clq.acl.reshape_lhs(np.int8([[1, 2], [3, 4]]), info).tolist()
    [[1, 2, 3, 4]]
    """

    m0: int = 1
    k0: int = 1
    v0: int = 1
    transpose: bool = True
    interleave: bool = True


@dataclass(frozen=True)
class GEMMRHSMatrixInfo:
    """The blocks in which a kernel reads its right operand, b.

    Attributes
    ----------
    n0 : int, default 1
        The columns in a block: 1, 2, 3, 4, 8 or 16.
    k0 : int, default 1
        The rows in a block: 1, 2, 3, 4, 8 or 16. A transposed operand needs more than 1.
    h0 : int, default 1
        How many blocks, side by side in b, share a row of the reshaped matrix.
    transpose : bool, default True
        Whether a block is stored column by column.
    interleave : bool, default True
        Whether the `h0` blocks are interleaved, instead of following one another.
    export_to_cl_image : bool, default False
        Operators refuse True, since clquant's kernels read buffers and never images. The layout
        and the values are the same without it.

    Examples
    --------
    >>> info = clq.acl.GEMMRHSMatrixInfo(n0=2, k0=2)
    >>> clq.acl.reshape_rhs(np.int8([[1, 2], [3, 4]]), info).tolist()
    [[1, 3, 2, 4]]
    """

    n0: int = 1
    k0: int = 1
    h0: int = 1
    transpose: bool = True
    interleave: bool = True
    export_to_cl_image: bool = False


@dataclass(frozen=True, eq=False)
class GEMMLowpOutputStageInfo:
    """The output stage that turns int32 sums into codes.

    An operator refuses a stage in which a field is set that its `type` does not use.

    Attributes
    ----------
    type : str, default "none"
        "quantize_down", "quantize_down_fixedpoint" or "quantize_down_float", which compute what
        the functions of those names do, or "none", which leaves the sums as they are.
    gemmlowp_offset : int, default 0
        The stage's offset.
    gemmlowp_multiplier, gemmlowp_shift : int, default 0
        The multiplier and shift of the two integer stages. A positive shift goes right.
    gemmlowp_min_bound, gemmlowp_max_bound : int
        The least and the greatest code. By default only the output type limits the codes.
    gemmlowp_multipliers, gemmlowp_shifts : array_like, optional
        A multiplier and a shift for each column, with `is_quantized_per_channel`.
    gemmlowp_real_multiplier : float or array_like, default 0.0
        The float stage's multiplier, or one for each column with `is_quantized_per_channel`.
    is_quantized_per_channel : bool, default False
        Whether each column has its own multiplier.
    output_data_type : dtype, optional
        uint8 or int8, or int16 for the fixed-point stage. In `gemmlowp` it defaults to a's type.

    Examples
    --------
    >>> stage = clq.acl.GEMMLowpOutputStageInfo(
    ...     "quantize_down", gemmlowp_multiplier=3, gemmlowp_shift=2
    ... )
    >>> info = clq.acl.GEMMKernelInfo(m=1, n=1, k=2, output_stage=stage)
    >>> clq.acl.gemmlowp(np.uint8([[1, 2]]), np.uint8([[3], [4]]), info=info)
    array([[8]], dtype=uint8)
    """

    type: str = "none"
    gemmlowp_offset: int = 0
    gemmlowp_multiplier: int = 0
    gemmlowp_shift: int = 0
    gemmlowp_min_bound: int = INT32_MIN
    gemmlowp_max_bound: int = INT32_MAX
    gemmlowp_multipliers: Input = ()
    gemmlowp_shifts: Input = ()
    gemmlowp_real_multiplier: Input = 0.0
    is_quantized_per_channel: bool = False
    output_data_type: DTypeLike | None = None


@dataclass(frozen=True)
class GEMMKernelInfo:
    """The sizes, layouts and output of a call of `gemm` or `gemmlowp`.

    An operator refuses a field that is set but has no meaning for its call.

    Attributes
    ----------
    m, n, k : int, default 0
        The sizes of the product `[m, k] @ [k, n]`, before any reshaping.
    depth_output_gemm3d : int, default 0
        A value D above 0 gives the result the shape `[..., D, m / D, n]`.
    reinterpret_input_as_3d : bool, default False
        Whether a plain a is `[..., D, H, k]`, with `D * H = m`.
    broadcast_bias : bool, default False
        Whether a float bias is `[n]` instead of `[..., m, n]`.
    fp_mixed_precision : bool, default False
        Whether the "reshaped" kernel sums float16 in float32.
    has_pad_y : bool, default False
        Whether the kernel steps over padding between the planes of a and of `out`, which are
        otherwise copied. It needs one of the two 3D options.
    activation_info : Activation or str, optional
        An activation to fuse into a float product.
    mult_transpose1xW_width, mult_interleave4x4_height : int, default 1
        The `mult` with which b and a were laid out for the "interleaved_transposed" kernel.
    lhs_info : GEMMLHSMatrixInfo
        The blocks of a.
    rhs_info : GEMMRHSMatrixInfo
        The blocks of b.
    a_offset, b_offset : int, default 0
        What is added to the codes of a and of b, so each is minus a zero point.
    output_stage : GEMMLowpOutputStageInfo
        The stage to fuse into an integer product. The default is none.

    Examples
    --------
    >>> info = clq.acl.GEMMKernelInfo(m=2, n=1, k=1, depth_output_gemm3d=2)
    >>> clq.acl.gemm([[1], [2]], [[3]], info=info).tolist()
    [[[3.0]], [[6.0]]]
    """

    m: int = 0
    n: int = 0
    k: int = 0
    depth_output_gemm3d: int = 0
    reinterpret_input_as_3d: bool = False
    broadcast_bias: bool = False
    fp_mixed_precision: bool = False
    has_pad_y: bool = False
    activation_info: Activation | str | None = None
    mult_transpose1xW_width: int = 1
    mult_interleave4x4_height: int = 1
    lhs_info: GEMMLHSMatrixInfo = GEMMLHSMatrixInfo()
    rhs_info: GEMMRHSMatrixInfo = GEMMRHSMatrixInfo()
    a_offset: int = 0
    b_offset: int = 0
    output_stage: GEMMLowpOutputStageInfo = field(default=GEMMLowpOutputStageInfo())


def required(value: Any, kind: type[Descriptor], what: str) -> Descriptor:
    if not isinstance(value, kind):
        raise TypeError(f"{what} must be a clq.acl.{kind.__name__}, not {value!r:.60}")
    return value


def flag(value: Any, what: str) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise TypeError(f"{what} must be True or False, not {value!r:.60}")
    return bool(value)


def is_set(descriptor: Any, name: str) -> bool:
    """Whether a field differs from its default."""
    value = getattr(descriptor, name)
    default = next(each.default for each in fields(descriptor) if each.name == name)
    if default is None:
        return value is not None
    if default == ():
        return bool(np.shape(value) != (0,))
    return np.shape(value) != () or bool(np.asarray(value) != default)


def refuse_if_set(descriptor: Any, names: tuple[str, ...], reason: str, label: str) -> None:
    for name in names:
        if is_set(descriptor, name):
            raise ValueError(f"{label}: {name} is set, but {reason}")
