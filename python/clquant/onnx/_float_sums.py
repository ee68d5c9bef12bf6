"""Sums of floats over some axes, in the orders of ONNX Runtime's kernels for x86 on one thread.

Where nothing else is said, terms lie along the last axis but one, so that channels can be last.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from clquant import nn
from clquant._ops.general import elementwise, permuted, reduce, viewed
from clquant._runtime._array import Array

_LANES = 4
_add = functools.partial(elementwise, "add")


def _joined(parts: list[Array], axis: int) -> Any:
    return nn.concatenate(parts, axis) if parts[1:] else parts[0]


def _terms(x: Array) -> list[Array]:
    return [x[..., at, :] for at in range(x.shape[-2])]


def _by_lanes(x: Array, width: int) -> Any:
    """Over the whole vectors of this width."""
    *outer, length, columns = x.shape
    count = length // width
    return reduce("sum", x[..., : count * width, :].reshape(*outer, count, width, columns), [-3])


def _across_lanes(lanes: Array, *rest: Array) -> Any:
    pairs = _add(lanes[..., :2, :], lanes[..., 2:, :])
    return functools.reduce(_add, (term for each in (pairs, *rest) for term in _terms(each)))


def in_one_vector(x: Array) -> Any:
    """As a global pool adds: in four lanes, then those, and then the terms that are left."""
    return _across_lanes(_by_lanes(x, _LANES), x[..., x.shape[-2] // _LANES * _LANES :, :])


def _in_two_vectors(x: Array, offset: int) -> Any:
    """As Eigen adds terms that start `offset` floats into an aligned vector."""
    first = -offset % _LANES
    head, body = x[..., :first, :], x[..., first:, :]
    end = body.shape[-2] // _LANES * _LANES
    if not end:
        return reduce("sum", x, [-2])
    both = _by_lanes(body, 2 * _LANES)
    lanes = _add(both[..., :_LANES, :], both[..., _LANES:, :])
    if end % (2 * _LANES):
        lanes = _add(lanes, body[..., end - _LANES : end, :])
    return _across_lanes(lanes, head, body[..., end:, :])


def _of_dense_rows(rows: Array) -> Any:
    """Of `[batch, ..., length]`, as if in C order. Rows that are `period` apart start alike."""
    *outer, length = rows.shape
    period = _LANES // math.gcd(length, _LANES)
    if len(outer) < 2 or outer[-1] % period:
        rows = rows.reshape(len(rows), math.prod(outer[1:]), length)
    count = rows.shape[-2]
    if extra := -count % period:
        rows = nn.pad(rows, [(0, 0), (0, extra), (0, 0)])
    x = viewed(rows, lambda values: values.swapaxes(-1, -2))
    sums = [_in_two_vectors(x[..., at::period], at * length)[..., None] for at in range(period)]
    return _joined(sums, -1).reshape(rows.shape[:-1])[..., :count].reshape(outer)


def _in_fours(x: Array) -> Any:
    """As a product with a row of ones adds: in fours, and the rest as a two and a one."""
    *outer, length, columns = x.shape
    runs, start = [], 0
    for size in (4, 2, 1):
        count = (length - start) // size
        terms = x[..., start : start + count * size, :].reshape(*outer, count, size, columns)
        runs += [reduce("sum", terms, [-2])] if count else []
        start += count * size
    return reduce("sum", _joined(runs, -2), [-2])


class OrderedSum(NamedTuple):
    """Over some axes of a tensor that a session keeps dense, with its axes in this order. Axis 0 is
    the batch's."""

    shape: tuple[int, ...]
    summed: Sequence[int]
    order: Sequence[int]
    is_one_of_several: bool

    def _runs(self) -> tuple[str, list[list[int]]]:
        """Neighbouring axes that are all kept or all summed count as one: a K or an S."""
        groups = itertools.groupby(self.order, lambda axis: "KS"[axis in self.summed])
        runs = [(kind, [self.shape[axis - 1] for axis in axes]) for kind, axes in groups]
        return "".join(kind for kind, _ in runs), [sizes for _, sizes in runs]

    def treats_inputs_alike(self) -> bool:
        """Whether the order is the same at each place along the first axis."""
        return self._runs()[0] != "KS" or math.prod(self.shape[1:]) % _LANES == 0

    def __call__(self, values: Array) -> Any:
        """The result keeps its axes."""
        kinds, runs = self._runs()
        sizes, x = list(map(math.prod, runs)), permuted(values, (0, *self.order))
        if kinds in ("S", "KS"):
            sums = _of_dense_rows(x.reshape(len(x), *(runs[0] if runs[1:] else ()), sizes[-1]))
        elif kinds == "SKS" and sizes[1] > 1:
            sums = reduce("sum", _of_dense_rows(x.reshape(len(x), *sizes)), [1])
        elif kinds == "KSK" and (sizes[0] > 1 or self.is_one_of_several):
            sums = _in_fours(x.reshape(len(x), *sizes))
        else:
            sums = reduce("sum", x, [1 + self.order.index(axis) for axis in self.summed])
        kept = [1 if axis in self.summed else self.shape[axis - 1] for axis in self.order]
        back = [1 + self.order.index(axis) for axis in sorted(self.order)]
        return permuted(sums.reshape(len(x), *kept), (0, *back))
