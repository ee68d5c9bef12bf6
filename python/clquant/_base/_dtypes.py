"""Element types, by the names that the core uses."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

FLOATS = ("float32", "float16", "bfloat16")
CODES = ("int8", "uint8", "int16", "uint16")
STORABLE = ("bool", *CODES, "int32", "uint32", "int64", "uint64", *FLOATS, "float64")


@functools.cache
def named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")  # teaches NumPy the name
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
