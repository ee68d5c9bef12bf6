"""Calls of several kinds, and the check that repeating them takes no more memory."""

import ctypes
import gc
import sys
from typing import NamedTuple

import clquant as clq
import numpy as np
import pytest
from clquant import _core

from tests.support import assert_same, codes, floats

clear_pythons_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache


def go_round_pinned_memory():
    """So that later work neither makes one of its blocks nor leaves one behind."""
    clq.to_device(np.zeros((48 << 20) + 1, np.int8)).numpy()


def host_bytes_in_use():
    """By the allocator's own count, which is steadier than the resident size."""
    process = ctypes.CDLL(None)
    if hasattr(process, "__sanitizer_get_current_allocated_bytes"):
        count = process["__sanitizer_get_current_allocated_bytes"]
        count.restype = ctypes.c_size_t
        return count()
    if not hasattr(process, "mallinfo2"):
        pytest.skip("needs glibc 2.33 to count the memory in use")
    process.mallinfo2.restype = type(
        "Info", (ctypes.Structure,), {"_fields_": [("of", ctypes.c_size_t * 10)]}
    )
    fields = process.mallinfo2().of
    return fields[4] + fields[7]  # mapped, and from the heap


class Level(NamedTuple):
    device_bytes: float
    host_bytes: float
    python_objects: float
    """Small ones lie in Python's own arenas, which the allocator does not count."""


def level_of(context):
    """Once all that it may keep for later has been given back."""
    context.finish()
    _core.clear_memo(context._memo)
    clear_pythons_caches()
    gc.collect()
    return Level(_core.drain_pool(context._handle), host_bytes_in_use(), sys.getallocatedblocks())


def leaks(levels, calls, most):
    """What grew by more than `most` a call, in each round of `calls` between two levels.

    A leak grows in every round. A cache that fills, or a program that is built, grows in some."""
    least = np.diff(levels, axis=0).min(axis=0) / calls
    return [
        f"{name} grow by {growth:.2f} a call"
        for name, growth, limit in zip(Level._fields, least, most, strict=True)
        if growth > limit
    ]


class Calls:
    """Each method that KINDS names makes one call, and checks its result."""

    KINDS = ("product", "into_out", "layer", "rows", "plan", "sums", "overflow", "refusal")
    KINDS += ("graph", "capture")

    def __init__(self, context, random):
        self._context = context
        self._b, weight = codes(random, (64, 24), np.int8), floats(random, (24, 64))
        self._packed = clq.pack(self._b)
        self._layer, self._reference = clq.Linear(weight), clq.reference.Linear(weight)
        self._graph = clq.capture(self._guarded, clq.Spec((1, 64), np.int8))

    def _guarded(self, a):
        return clq.matmul(a, self._b), clq.row_sums(a, scalar=2**24)

    def make(self, seed, count, sizes, kinds=KINDS):
        random, queue = np.random.default_rng(seed), clq.Queue(self._context)
        with self._context:
            for _ in range(count):
                kind, rows = (each[random.integers(len(each))] for each in (kinds, sizes))
                a, x = codes(random, (rows, 64), np.int8), floats(random, (rows, 64))
                place = clq.to_device if random.random() < 0.5 else np.asarray
                getattr(self, kind)(a=a, x=x, place=place, queue=queue)

    def product(self, a, place, **_):
        assert_same(clq.matmul(place(a), self._b), a.astype(np.int32) @ self._b)

    def into_out(self, a, place, **_):
        expected = a[::-1].astype(np.int32) @ self._b
        assert_same(clq.matmul(a[::-1], self._packed, out=place(np.zeros_like(expected))), expected)

    def layer(self, x, place, **_):
        assert_same(self._layer(place(x)), self._reference(x))

    def rows(self, x, place, **_):
        assert_same(clq.quantize_rows(place(x)), clq.reference.quantize_rows(x))

    def plan(self, a, queue, **_):
        observed = clq.configure(clq.matmul, a, self._packed).run(queue=queue)
        assert_same(observed, a.astype(np.int32) @ self._b)

    def sums(self, a, place, **_):
        assert_same(clq.column_sums(place(a)), a.sum(0, np.int32))

    def overflow(self, a, place, **_):
        with pytest.raises(OverflowError):
            clq.row_sums(place(np.full_like(a, 99)), scalar=2**24)

    def refusal(self, a, place, **_):
        with pytest.raises(ValueError, match="did you mean"):
            clq.matmul(place(a), self._b.T)

    def graph(self, a, place, **_):
        row = a[:1]
        if abs(row.sum()) < 128:
            assert_same(self._graph(place(row))[0], row.astype(np.int32) @ self._b)
        elif abs(row.sum()) > 128:
            with pytest.raises(OverflowError):
                self._graph(place(row))

    def capture(self, a, place, **_):
        graph = clq.capture(lambda a: clq.column_sums(a[::-1]), a)
        assert_same(graph(place(a)), a.sum(0, np.int32))
        assert graph.nodes[0].label == "column_sums"
