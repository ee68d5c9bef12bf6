"""Element types, by the names that the core uses."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from clquant._base import _extras

FLOATS = ("float32", "float16", "bfloat16")
CODES = ("int8", "uint8", "int16", "uint16")
SMALL_FLOATS = (
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e4m3",
    "float8_e3m4",
    "float8_e4m3b11fnuz",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1fn",
)
E8M0 = "float8_e8m0fnu"
BYTE_FLOATS = (*SMALL_FLOATS, E8M0)
FROM_ML_DTYPES = ("bfloat16", *BYTE_FLOATS)
PLAIN = ("bool", *CODES, "int32", "uint32", "int64", "uint64", *FLOATS, "float64")
STORABLE = (*PLAIN, *BYTE_FLOATS)


@functools.cache
def named(name: str) -> np.dtype[Any]:
    if name in FROM_ML_DTYPES:  # importing it teaches NumPy the name
        _extras.require("ml_dtypes", "bfloat16", f"an array of {name}")
    return np.dtype(name)


@functools.lru_cache(maxsize=64)
def name_of(dtype: np.dtype[Any]) -> str:
    """Cached, since `dtype.name` alone takes microseconds."""
    return dtype.name


@functools.cache
def limits(name: str) -> tuple[int, int]:
    info = np.iinfo(name)
    return info.min, info.max


def one_of(dtype: DTypeLike, allowed: tuple[str, ...], what: str) -> str:
    """The name of `dtype`, which must be among `allowed`."""
    name = dtype if isinstance(dtype, str) and dtype in allowed else name_of(np.dtype(dtype))
    if name not in allowed:
        choices = " or ".join(filter(None, (", ".join(allowed[:-1]), allowed[-1])))
        raise TypeError(f"{what} must be {choices}, not {name}")
    return name
