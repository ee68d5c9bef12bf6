"""The steps round a model's quantized body, by the arguments of csrc/ops/general.

They have no public functions, so these serve only the conformance cases.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from clquant.reference.acl import _fma

_F = np.float32


def _quotient(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "bit_xor": np.bitwise_xor,
    "divide": _quotient,
    "floor_modulo": np.mod,
    "identity": np.asarray,
    "maximum": lambda a, b: np.where((a > b) | (a != a), a, b),
    "round": np.rint,
}
_REDUCTIONS: dict[str, Callable[[Any], Any]] = {
    "argmax": lambda rows: rows.argmax(-1).astype(np.int64),
    "argmin": lambda rows: rows.argmin(-1).astype(np.int64),
    "greatest": lambda rows: rows.max(-1),
    "sum": lambda rows: np.cumsum(rows, -1, rows.dtype)[..., -1],
}
_PLAIN = ("add", "floor_divide", "less", "multiply", "sqrt")


def _chosen(table: dict[str, Any], name: str) -> Any:
    if name not in table:
        raise ValueError(f"the reference has no {name!r}")
    return table[name]


def _taken(x: Any, places: Any, axis: int) -> Any:
    if not np.all((places >= 0) & (places < x.shape[axis])):
        raise ValueError("an index is beyond the ends of its axis")
    return x.take(places, axis)


@np.errstate(all="ignore")
def elementwise(function: str, a: Any, b: Any = None, dtype: str | None = None) -> Any:
    functions = _FUNCTIONS | {name: getattr(np, name) for name in _PLAIN}
    values = _chosen(functions, function)(*(x for x in (a, b) if x is not None))
    if values.dtype.kind != "f" or np.dtype(dtype or _F).kind not in "iu":
        return values.astype(dtype or values.dtype)
    limits = np.iinfo(dtype or "")
    whole = [
        int(max(x, limits.min)) if x <= limits.max else limits.max for x in values.ravel().tolist()
    ]
    return np.array(whole, dtype).reshape(values.shape)


def gather(x: Any, indexes: Any, axis: int) -> Any:
    return _taken(x, indexes.squeeze(-1), axis)


@np.errstate(all="ignore")
def reduce(function: str, x: Any, axes: int) -> Any:
    reduced = [axis for axis in range(x.ndim) if axes >> axis & 1]
    rows = np.moveaxis(x, reduced, range(-len(reduced), 0))
    return _chosen(_REDUCTIONS, function)(rows.reshape(*rows.shape[: x.ndim - len(reduced)], -1))


def top(x: Any, count: int, takes_least: int = 0) -> Any:
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(ranks if takes_least else -ranks, kind="stable")[..., :count].astype(np.int64)


def bilinear(x: Any, rows: Any, columns: Any, method: str) -> Any:
    (above, below, down), (before, after, right) = rows.T, columns.T
    down, right = down.view(_F)[:, None, None], right.view(_F)[:, None]
    corners = [
        _taken(_taken(x, row, 1), column, 2) for row in (above, below) for column in (before, after)
    ]
    up, left = 1 - down, 1 - right
    weights = up * left, up * right, down * left, down * right
    if method == "weights_first":
        return sum(
            (each * weight for each, weight in zip(corners[1:], weights[1:], strict=True)),
            corners[0] * weights[0],
        )
    mean = sum(each * np.float64(weight) for each, weight in zip(corners, weights, strict=True))
    roundings = {
        "ties_up": np.floor(mean + 0.5),
        "ties_away": np.trunc(mean + np.copysign(0.5, mean)),
    }
    return _chosen(roundings, method).astype(x.dtype)


@np.errstate(all="ignore")
def ordered_sums(
    x: Any, w: Any, bias: Any, starts: Any, terms: Any, fuses: int, shifts: Any = (0,)
) -> Any:
    run = part = total = zero = np.zeros((len(x), len(starts), len(bias)), _F)
    for (offset, end), weights in zip(terms, w, strict=True):
        values = _taken(x, np.add.outer(starts + offset, shifts), 1)
        run = _fma(values, weights, run) if fuses else run + values * weights
        if end:
            part, run = part + run, zero
        if end == 2:
            total, part = total + part, zero
    return total + bias
