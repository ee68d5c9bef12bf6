"""Formats that cover each element, rule and shape of block, and data that tells them apart."""

import clquant as clq
import numpy as np
from clquant._formats._fields import NAMED

from tests.support import BFLOAT16

F = clq.Format
FORMATS = [
    *map(F, NAMED),
    *(F("mxfp4", scale_rule=rule) for rule in ("ceil", "even", "rceil")),
    *(F("mxint8", scale_rule=rule, group_size=8) for rule in ("even", "rceil")),
    *(F(name, match="compressed-tensors") for name in ("nvfp4", "mxfp8", "mxfp6_e3m2", "int4")),
    F("nvfp4", match="modelopt", group_rows=16),
    F("fp8_block", scale_rule="rceil", group_size=16, group_rows=4),
    *map(F, ("float8_e4m3fn", "float8_e5m2fnuz", "float8_e3m4", "e7m0", "e1m6", "e5m1", "uint3")),
    F("float8_e4m3fnuz", per_tensor=True),
    F("float8_e5m2", group_rows=3, scale_dtype="bfloat16"),
    F("float4_e2m1fn", group_size=24, scale_dtype="float8_e4m3fn"),
    F("int4", group_size=7, full_range=True, scale_dtype="float16"),
    F("int8", per_tensor=True, symmetric=False),
    F("int3", group_size=32, symmetric=False, scale_dtype="float16"),
    F("uint4", group_size=32, offset="float", scale_dtype="float16"),
    F("nf4", scale_dtype="bfloat16"),
    F([0.5, -3, 0.5, 2, 0], group_size=16, scale_rule="ceil"),
    F(np.linspace(1, -2, 256) ** 3),
    *(F(name, rounding="stochastic", seed=7) for name in ("mxfp4", "nf4", "int4", "nvfp4")),
    *(F("mxfp6_e2m3", rounding=each) for each in ("half_away", "half_up", "floor", "truncate")),
    F("uint5", rounding="floor", symmetric=False),
]


def ties(random, shape, dtype=np.float32, bits=5):
    """Values of few bits, of which many are ties, on a scale that varies from row to row."""
    whole = random.integers(-(2**bits), 2**bits + 1, shape)
    exponents = random.integers(-5, 1, shape) + random.integers(-6, 4, (*shape[:-1], 1))
    return np.ldexp(np.float32(whole), exponents).astype(dtype)


def rough(random, shape, dtype=np.float32):
    """Rows of ties, and rows of all a float's bits."""
    x = ties(random, shape)
    x[..., ::2, :] *= random.uniform(0.5, 1, x[..., ::2, :].shape)
    return x.astype(dtype)


def extremes(random, length, dtype=np.float32):
    """Each row has something of its own. Only the last three are not finite."""
    x = ties(random, (12, length))
    x[0], x[1] = 0, -0.0
    for row, exponent in zip(x[2:9], (-150, -132, -120, -40, 40, 100, 119), strict=True):
        row[:] = np.ldexp(row, exponent)
    x[8, 1] = np.finfo(np.float32).max if dtype != BFLOAT16 else 255 * 2.0**120
    x[9, 0], x[10, -1], x[11, length // 2] = np.inf, -np.inf, -np.nan
    with np.errstate(over="ignore"):
        return x.astype(dtype)
