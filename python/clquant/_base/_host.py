"""The way in for a user's values, where `np.asarray` alone would drop a mask without a word."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def host_array(value: Any, what: str = "an argument") -> NDArray[Any]:
    """`np.asarray(value)`, unless it has masked values. `what` names it in the message."""
    if type(value) is np.ndarray:
        return value
    array = np.asarray(value)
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
