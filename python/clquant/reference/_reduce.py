"""Sums of rows and of columns."""

from __future__ import annotations

from typing import Any

import numpy as np

from clquant._ops import reduce as device
from clquant.reference._accumulator import fitting
from clquant.reference._operator import reference_of

__all__ = ["column_sums", "row_sums"]


def _sums(codes: Any, k: int | None, scalar: int | None, label: str) -> Any:
    sums = codes[..., :k].sum(axis=-1, dtype=np.int64)
    factor = 1 if scalar is None else int(scalar)
    fitting(sums * float(factor), label)  # in float64, which cannot wrap
    return (sums * factor).astype(np.int32)


@reference_of(device.row_sums)
def row_sums(a: Any, k: int | None, scalar: int | None) -> Any:
    return _sums(np.asarray(a), k, scalar, "row_sums")


@reference_of(device.column_sums)
def column_sums(b: Any, k: int | None, scalar: int | None) -> Any:
    return _sums(np.asarray(b).swapaxes(-1, -2), k, scalar, "column_sums")
