"""The float32 functions of the host's C library, for tables.

LiteRT fills its tables with them. They are not correctly rounded, and their last bit decides an
entry of about one table in a thousand, so NumPy's would not do.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


@functools.cache
def _function(name: str) -> Any:
    signature = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)  # Python links it
    return signature((name, library))


def apply(name: str, x: Any) -> NDArray[np.float32]:
    """One call for each distinct value."""
    values, places = np.unique(x, return_inverse=True)
    results = np.array([_function(name)(value) for value in values.tolist()], np.float32)
    return np.reshape(results[places], np.shape(x))
