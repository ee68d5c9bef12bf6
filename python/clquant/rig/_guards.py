"""Runs a case with guard bytes round each of its operands and results."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from clquant import _core
from clquant._ops.matmul_weights import pack
from clquant._runtime._array import Array, Packed, Spec
from clquant._runtime._call import Call, find_operator
from clquant._runtime._context import current_context
from clquant.rig import _subjects
from clquant.rig._case import Case, Values, bits_of, mapped

_GUARD = 1024  # which keeps the alignment that any kernel's fastest path asks for
_PATTERN = np.array([0xA5, 0x7F, 0xC3, 0x7F], np.uint8)  # a NaN in every float type


class _Fetched(NamedTuple):
    values: Values
    stray_writes: list[str]


class _Guarded:
    def __init__(self, name: str, values: Values, place: str) -> None:
        self.name, self._like = name, values
        self._start = _GUARD + values.itemsize * (place == "unaligned")
        self._stop = self._start + values.nbytes
        self._before = np.resize(_PATTERN, self._stop + _GUARD)
        self._before[self._start : self._stop] = np.frombuffer(values.tobytes(), np.uint8)
        self._memory: Any = self._before.copy()
        self.array: Any = self._contents(self._memory)
        if place != "host":
            context, size = current_context(), self._before.size
            buffer = _core.allocate(context._handle, size, True)
            self._memory = Array(Spec(size, np.uint8)._view._replace(buffer=buffer), context)
            self._memory[...] = self._before
            _, dtype, shape, strides, _, _ = Spec(values.shape, values.dtype)._view
            self.array = Array((buffer, dtype, shape, strides, self._start, 0), context)

    def _contents(self, memory: Values) -> Values:
        return memory[self._start : self._stop].view(self._like.dtype).reshape(self._like.shape)

    def fetched(self, written: bool) -> _Fetched:
        memory = np.array(self._memory)
        changed = np.flatnonzero(memory != self._before)
        regions = {
            "before": changed[changed < self._start],
            "past the end of": changed[changed >= self._stop],
            "into the input": changed[
                (changed >= self._start) & (changed < self._stop) & (not written)
            ],
        }
        stray_writes = [
            f"{at.size} bytes were written {where} {self.name}, from offset {at[0] - self._start}"
            for where, at in regions.items()
            if at.size
        ]
        return _Fetched(self._contents(memory), stray_writes)


@dataclass(frozen=True)
class Observation:
    results: tuple[Values, ...]
    stray_writes: list[str]


class _Memory:
    def __init__(self, place: str) -> None:
        self._place = place
        self.guarded: list[_Guarded] = []
        self.written: list[_Guarded] = []

    def operand(self, name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray) or not value.ndim:
            return value
        self.guarded.append(_Guarded(name, value, self._place))
        return self.guarded[-1].array

    def result(self, name: str, start: Values, place: str | None = None) -> _Guarded:
        self.guarded.append(_Guarded(name, start, place or self._place))
        self.written.append(self.guarded[-1])
        return self.guarded[-1]

    def packed(self, b: Any, variant: str | None) -> Packed:
        if b.ndim == 4:  # filters are packed at their first use, in memory of the library's
            filters: Packed = pack(b, variant=variant)
            return filters
        call = find_operator("pack").describe(b, variant=variant)
        context, _ = call.placement()
        storage = Call.check(call)
        out = self.result("the packed weights", np.zeros(storage.shape, storage.dtype), "device")
        call.arguments["out"] = out.array
        call.run()
        buffer, _, _, _, offset, _ = out.array._view
        view = buffer, b.dtype.name, b.shape, (0,) * b.ndim, offset, call.arguments["layout"]
        return Packed(view, context, variant)

    def run(self, call: Call, expected: tuple[Values, ...]) -> list[_Guarded]:
        if call.in_place:
            outs = [each for each in self.guarded if each.array is call.arguments["out"]]
            self.written += outs
        else:
            # Every bit starts out wrong, so what a kernel leaves unwritten shows.
            starts = (np.asarray(~bits_of(each)).view(each.dtype) for each in expected)
            outs = [self.result(f"result {at}", start) for at, start in enumerate(starts)]
            places = zip(("out", "second_out"), outs, strict=False)
            call.arguments.update((name, each.array) for name, each in places)
        call.run()
        return outs


def observe(case: Case, variant: str, expected: tuple[Values, ...]) -> Observation:
    memory = _Memory(case.place)
    packed = functools.partial(memory.packed, variant=variant)
    arguments = _subjects.built(mapped(case.arguments, memory.operand), packed)
    outs: list[_Guarded] = []
    results: tuple[Values, ...] = ()
    if case.op == "pack":
        results = (packed(**arguments).numpy(),)
    elif isinstance(step := _subjects.described(case.op, arguments, variant), Call):
        outs = memory.run(step, expected)
    else:
        results = tuple(map(np.asarray, step))
    fetched = {each: each.fetched(each in memory.written) for each in memory.guarded}
    stray_writes = [fault for _, faults in fetched.values() for fault in faults]
    return Observation(results or tuple(fetched[each].values for each in outs), stray_writes)
