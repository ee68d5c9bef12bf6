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
    """Blocks of `m0` rows by `k0` columns of a, `v0` of them to each row of the reshaped matrix."""

    m0: int = 1
    k0: int = 1
    v0: int = 1
    transpose: bool = True
    interleave: bool = True


@dataclass(frozen=True)
class GEMMRHSMatrixInfo:
    """Blocks of `k0` rows by `n0` columns of b, `h0` of them to each row of the reshaped matrix."""

    n0: int = 1
    k0: int = 1
    h0: int = 1
    transpose: bool = True
    interleave: bool = True
    export_to_cl_image: bool = False


@dataclass(frozen=True, eq=False)
class GEMMLowpOutputStageInfo:
    """What becomes of int32 sums. A positive shift goes right.

    `type` is "none", "quantize_down", "quantize_down_fixedpoint" or "quantize_down_float".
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
    """Sizes, layouts and output of `acl.gemm` and `acl.gemmlowp`. Offsets are added to codes."""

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
