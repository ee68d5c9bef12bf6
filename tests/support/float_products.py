"""Operands and accumulators for the tests of float products."""

import clquant as clq
import ml_dtypes
import numpy as np

from tests.support import any_bits

E4M3, E5M2 = "float8_e4m3fn", "float8_e5m2"
FP4, E2M3, E3M2 = "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"
WIDE = [(name, name) for name in ("float16", "bfloat16", "float32")]
FP8 = [(E4M3, E4M3), (E5M2, E5M2), (E4M3, E5M2)]
FNUZ = [(a + "uz", b + "fnuz") for a, b in [(E4M3, "float8_e4m3"), (E4M3, E5M2)]]

# (chip, instruction, a's type, b's type)
INSTRUCTIONS = [
    ("v100", None, "float16", "float16"),
    *((chip, None, *pair) for chip in ("a100", "h100", "mi300") for pair in WIDE),
    *((chip, None, *pair) for chip in ("ada", "h100", "b200") for pair in FP8),
    *(("b200", "mma", *pair) for pair in FP8),
    *(("b200", None, *pair) for pair in [(FP4, FP4), (E2M3, E3M2), (E4M3, FP4)]),
    *(("mi300", None, *pair) for pair in FNUZ),
]


def normal(random, shape, dtype):
    return random.standard_normal(shape).astype(dtype)


def every_code(random, shape, dtype):
    """Any bits at all."""
    bits = ml_dtypes.finfo(dtype).bits
    if bits > 8:
        return any_bits(random, shape, dtype)
    return random.integers(0, 1 << bits, shape, np.uint8).view(dtype)


def finite(random, shape, dtype):
    x = every_code(random, shape, dtype)
    return np.where(np.isfinite(x.astype(np.float32)), x, np.zeros((), dtype))


def extreme(random, shape, dtype):
    """Each row is of one size, anywhere in the type's range, with zeros and a few specials."""
    info = ml_dtypes.finfo(dtype)
    least, most = np.log2(float(info.smallest_subnormal)), np.log2(float(info.max))
    sizes = np.exp2(random.uniform(least, most, (*shape[:-1], 1)))
    if most > 100:  # so that products land round float32's limits
        sizes = np.exp2(random.choice([-128, -70, -63, 0, 63, 126], sizes.shape))
    x = np.clip(random.standard_normal(shape) * sizes, -float(info.max), float(info.max))
    x = (x * (random.random(shape) < 0.7)).astype(dtype)
    return np.where(random.random(shape) < 0.01, every_code(random, shape, dtype), x)


def large(random, shape, dtype):
    """Products of one sign near 4, whose sums are the widest."""
    return (2 - random.random(shape) / 8 - float(ml_dtypes.finfo(dtype).eps)).astype(dtype)


DATA = [normal, every_code, finite, extreme, large]


def assert_same_bits(observed, expected):
    """Of NaNs too."""
    observed, expected = np.asarray(observed), np.asarray(expected)
    assert (observed.dtype, observed.shape) == (expected.dtype, expected.shape)
    bits = f"u{observed.itemsize}"
    np.testing.assert_array_equal(observed.view(bits), expected.view(bits))


def assert_as_rule(a, b, *args, **options):
    observed = clq.gemm(a, b, *args, **options)
    assert_same_bits(observed, clq.reference.gemm(a, b, *args, **options))
    return observed
