"""The arguments of `explain`, checked and brought to the host as rows and columns."""

from __future__ import annotations

from typing import Any

import numpy as np

from clquant._base._host import host_array
from clquant._runtime import _arguments
from clquant.reference._operator import Values, int64, on_host


def _codes(observed: Any) -> Values:
    if not hasattr(observed, "dtype"):
        what = "explain: observed is not an array, so it counts as int8 and"
        return np.asarray(_arguments.integers(observed, "int8", what))
    codes = host_array(observed, "explain: observed")
    if codes.dtype.kind not in "iu":
        raise TypeError(
            f"explain: observed must be integer codes, not {codes.dtype}. "
            "Pass the output as it was before it was dequantized"
        )
    _arguments.integers(codes, "int32", "explain: observed")
    return codes


def _per_column(scale: Any, columns: int, what: str, advice: str = "") -> Values:
    values = _arguments.host_numbers(scale, what).astype(np.float64)
    if values.size != 1 and values.shape != (columns,):
        raise ValueError(
            f"{what} must be a scalar or one for each of the {columns} columns, "
            f"but has shape {values.shape}{advice}"
        )
    _arguments.positive_scales(values, what)
    return np.broadcast_to(values.ravel(), columns)


def _forms_of_triple(triple: tuple[Any, ...], columns: int) -> dict[str, Values]:
    given = np.array(
        [
            _per_column(scale, columns, f"explain: the {name} scale")
            for name, scale in zip(("input", "weight", "output"), triple, strict=True)
        ]
    )
    narrow = given.astype(np.float32)
    wide = narrow.astype(np.float64)
    with np.errstate(over="ignore", under="ignore"):
        forms = {
            "D": wide[0] * wide[1] / wide[2],
            "P": narrow[0] * narrow[1] / wide[2],
            "F": (narrow[0] * narrow[1] / narrow[2]).astype(np.float64),
        }
    if (given != wide).any():
        forms["D64"] = given[0] * given[1] / given[2]
    return forms


def _forms(scale: Any, columns: int) -> dict[str, Values]:
    """A scale for each column, by the name of its form. A scale given as such has the form ""."""
    what = "explain: scale"
    if isinstance(scale, tuple) and len(scale) == 3:
        what = "explain: input * weight / output"
        forms = _forms_of_triple(scale, columns)
    else:
        advice = ". Give (input, weight, output) as a tuple"
        if isinstance(scale, list) and any(np.ndim(each) for each in scale):
            raise ValueError(f"{what} is a list that holds arrays{advice}")
        forms = {"": _per_column(scale, columns, what, advice)}
    for values in forms.values():
        _arguments.positive_scales(values, what)
        _arguments.fixed_point_scales(values, what, zero_allowed=False)
    return forms


class Evidence:
    """`acc` and `observed` are int64 `[rows, columns]`; an element's place is its flat index."""

    def __init__(self, acc: Any, observed: Any, scale: Any, zero_point: Any, clamp: Any) -> None:
        sums = int64(_arguments.integers(on_host(acc), "int32", "explain: acc"))
        codes = _codes(observed)
        if sums.shape != codes.shape:
            raise ValueError(
                f"explain: acc has shape {sums.shape} but observed has {codes.shape}. "
                "Give a sum for each code, with the channels last"
            )
        if sums.size == 0:
            raise ValueError(f"explain: acc has shape {sums.shape}, so there is nothing to explain")
        self.shape = sums.shape
        self.columns = sums.shape[-1] if sums.ndim else 1
        self.acc = sums.reshape(-1, self.columns)
        self.observed = int64(codes).reshape(-1, self.columns)
        self.scales = _forms(scale, self.columns)

        self.dtype = codes.dtype
        info = np.iinfo(codes.dtype)
        self.type_limits = max(info.min, -(2**31)), min(info.max, 2**31 - 1)
        self.limits = _arguments.clamped(self.type_limits, clamp, "explain")
        what = f"explain: zero_point, for {codes.dtype.name} codes,"
        given = int64(_arguments.integers(on_host(zero_point), "int64", what, self.type_limits))
        if given.size != 1:
            raise ValueError(f"explain: zero_point must be a scalar, but has shape {given.shape}")
        self.zero_point = int(given.item())

    def index(self, place: int) -> list[int]:
        return [int(each) for each in np.unravel_index(place, self.shape)]
