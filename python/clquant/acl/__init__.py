"""Arm Compute Library's GEMM kernels, descriptors and output stages, under its own names.

Unlike the top level's, offsets here are added, so each is minus a zero point, and a positive shift
goes right. docs/reference/compute-library.md has the formulas and a worked port.
"""

from clquant.acl._descriptors import (
    GEMMKernelInfo,
    GEMMLHSMatrixInfo,
    GEMMLowpOutputStageInfo,
    GEMMRHSMatrixInfo,
)
from clquant.acl._layouts import interleave4x4, reshape_lhs, reshape_rhs, transpose1xw
from clquant.acl._products import gemm, gemmlowp
from clquant.acl._stages import (
    offset_contribution,
    quantize_down,
    quantize_down_fixedpoint,
    quantize_down_float,
)

__all__ = [
    "GEMMKernelInfo",
    "GEMMLHSMatrixInfo",
    "GEMMLowpOutputStageInfo",
    "GEMMRHSMatrixInfo",
    "gemm",
    "gemmlowp",
    "interleave4x4",
    "offset_contribution",
    "quantize_down",
    "quantize_down_fixedpoint",
    "quantize_down_float",
    "reshape_lhs",
    "reshape_rhs",
    "transpose1xw",
]
