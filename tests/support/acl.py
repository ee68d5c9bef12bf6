"""Descriptors, and operands in their layouts, for the tests of clq.acl."""

import clquant as clq
import numpy as np
from clquant import acl

from tests.support import assert_same, codes

Info, Stage = acl.GEMMKernelInfo, acl.GEMMLowpOutputStageInfo
Lhs, Rhs = acl.GEMMLHSMatrixInfo, acl.GEMMRHSMatrixInfo
FLAGS = [(transpose, interleave) for transpose in (False, True) for interleave in (False, True)]


def assert_acl_as_reference(name, *args, variant=None, **kwargs):
    observed = getattr(acl, name)(*args, variant=variant, **kwargs)
    assert_same(observed, getattr(clq.reference.acl, name)(*args, **kwargs))
    return observed


def elements(random, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return random.standard_normal(shape).astype(dtype)
    return codes(random, shape, dtype)


def with_rubbish(reshape, plain, info):
    """As the library's kernels leave it: the cells that have no element hold anything."""
    unused = reshape(np.ones(plain.shape, np.uint8), info) == 0
    rubbish = np.nan if plain.dtype.kind == "f" else 99
    return np.where(unused, plain.dtype.type(rubbish), reshape(plain, info))


def stored(a, b, info, kernel):
    """Plain operands in the layouts that the kernel takes."""
    reference = clq.reference.acl
    if kernel == "reshaped":
        a = with_rubbish(reference.reshape_lhs, a, info.lhs_info)
    return a, b if kernel == "native" else with_rubbish(reference.reshape_rhs, b, info.rhs_info)


def fixed_point(**fields):
    scaling = {"gemmlowp_multiplier": 1518500250, "gemmlowp_shift": 8, "gemmlowp_offset": 7}
    return Stage("quantize_down_fixedpoint", **{**scaling, **fields})


def per_channel(random, columns, kind="quantize_down_fixedpoint", **fields):
    return Stage(
        kind,
        gemmlowp_multipliers=random.integers(2**30, 2**31, columns),
        gemmlowp_shifts=random.integers(6, 10, columns),
        is_quantized_per_channel=True,
        **fields,
    )
