"""The way in for a user's values, where `np.asarray` alone would drop a mask without a word."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes


def _as_array(value: Any) -> NDArray[Any]:
    """torch gives NumPy none of the types that ml_dtypes adds, so those cross as their bits."""
    try:
        return np.asarray(value)
    except TypeError:
        library, _, name = str(getattr(value, "dtype", "")).partition(".")
        if library != "torch" or name not in _dtypes.FROM_ML_DTYPES:
            raise
    bits = value.view(getattr(sys.modules["torch"], f"int{8 * value.element_size()}"))
    return np.asarray(bits).view(_dtypes.named(name))


def host_array(value: Any, what: str = "an argument") -> NDArray[Any]:
    """`np.asarray(value)`, unless it has masked values. `what` names it in the message."""
    if type(value) is np.ndarray:
        return value
    array = _as_array(value)
    refuse_masked(value, what, array.ndim)
    return array


def refuse_masked(value: Any, what: str, axes: int = 0) -> None:
    """Lists that make up an array of that many `axes` are searched down to their rows."""
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray and np.ma.is_masked(value):
            raise ValueError(
                f"{what} has masked values, but clquant has no masks and would use them like the "
                "rest. Pass its .filled(0), its .compressed(), or its .data to use them all"
            )
    elif axes > 1 and isinstance(value, list | tuple):
        for item in value:
            refuse_masked(item, what, axes - 1)
