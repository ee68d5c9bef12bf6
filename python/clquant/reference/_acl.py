"""The ring round each matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from clquant._ops import acl as device
from clquant._runtime._border import border_of
from clquant._runtime._results import InPlace
from clquant.reference._operator import reference_giving

__all__ = ["fill_border"]


@reference_giving[InPlace].of(device.fill_border)
def fill_border(x: Any, border: Any, mode: str, value: Any) -> Any:
    x = np.asarray(x)
    top, right, bottom, left = border_of(border)
    height, width = x.shape[-2:]
    valid = x[..., top : height - bottom, left : width - right]
    widths = [(0, 0)] * (x.ndim - 2) + [(top, bottom), (left, right)]
    if mode == "undefined" or x.size == 0:
        return x
    if mode == "replicate":
        return np.pad(valid, widths, "edge")
    return np.pad(valid, widths, constant_values=np.asarray(value).astype(x.dtype))
