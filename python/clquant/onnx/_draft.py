"""A graph by its tensors' names, while it is being rewritten as ONNX Runtime would."""

from __future__ import annotations

import graphlib
import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clquant.onnx._signatures import DEQUANTIZE, QUANTIZE, result_type

Sizes: TypeAlias = tuple[int | None, ...]  # None for a size that is open


@dataclass(frozen=True, eq=False)
class Call:
    """A node. As in the file, "" stands for an input or output that is left out."""

    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    place: int = 0  # among the file's nodes, of the one that it comes from

    def input(self, place: int) -> str:
        return self.inputs[place] if place < len(self.inputs) else ""

    @property
    def output(self) -> str:
        return self.outputs[0]

    def reading(self, place: int, name: str) -> Call:
        inputs = [*self.inputs, *[""] * (place + 1 - len(self.inputs))]
        inputs[place] = name
        return replace(self, inputs=tuple(inputs))

    def writing(self, name: str) -> Call:
        return replace(self, outputs=(name, *self.outputs[1:]))

    def followed_by(
        self, operator: str, inputs: Sequence[str], output: str, **attributes: Any
    ) -> Call:
        """A new node that stands at this one's place."""
        return replace(
            self, operator=operator, inputs=tuple(inputs), outputs=(output,), attributes=attributes
        )


def in_order(calls: Sequence[Call]) -> list[Call]:
    """Each after those that it reads, and otherwise as in the file."""
    makers = {name: at for at, call in enumerate(calls) for name in call.outputs if name}
    sorter = graphlib.TopologicalSorter(
        {at: [makers[x] for x in call.inputs if x in makers] for at, call in enumerate(calls)}
    )
    try:
        sorter.prepare()
    except graphlib.CycleError:
        raise ValueError("its nodes form a cycle") from None
    ready: list[tuple[int, int]] = []
    ordered = []
    while sorter.is_active():
        for at in sorter.get_ready():
            heapq.heappush(ready, (calls[at].place, at))
        _, at = heapq.heappop(ready)
        ordered.append(calls[at])
        sorter.done(at)
    return ordered


class Draft:
    def __init__(self, opset: int, outputs: Sequence[str]) -> None:
        self.opset, self.outputs = opset, tuple(outputs)
        self.inputs: list[str] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self.types: dict[str, np.dtype[Any]] = {}
        """Of every tensor that it has, or has had."""
        self.sizes: dict[str, Sizes] = {}
        """Those that the file declares."""
        self.named_sizes: dict[str, tuple[int | str, ...]] = {}
        """The same, with its name for each size that is open, or "" if it has none."""
        self.makers: dict[str, Call] = {}
        self._readers: defaultdict[str, tuple[Call, ...]] = defaultdict(tuple)
        self._calls: dict[Call, None] = {}

    def declared_as(self, name: str) -> str:
        """A quantizer stores the shapes of the tensors that it began with."""
        while name not in self.sizes and (maker := self.maker(name, DEQUANTIZE, QUANTIZE)):
            name = maker.input(0)
        return name

    def fixed_sizes(self, name: str) -> Sizes | None:
        sizes = self.sizes.get(self.declared_as(name), (None,))
        return None if None in sizes else sizes

    def is_fixed(self, name: str) -> bool:
        """Whether its shape is the same for all inputs, as far as the nodes ahead of it tell."""
        names, seen = [name], {""}
        while names:
            name = names.pop()
            reshape = self.maker(name, "Reshape")
            is_given = reshape and np.all(self.constants.get(reshape.input(1), np.zeros(1)) > 0)
            is_declared = None not in self.sizes.get(name, [None])
            if name in seen or name in self.constants or is_given or is_declared:
                continue
            if name not in self.makers:
                return False
            seen.add(name)
            names += self.makers[name].inputs
        return True

    def calls(self, *operators: str) -> Iterator[Call]:
        """In order. It leaves out those that are added or removed meanwhile."""
        for call in in_order(list(self._calls)):
            if call in self._calls and (not operators or call.operator in operators):
                yield call

    def readers(self, name: str) -> tuple[Call, ...]:
        """One for each time that it is read."""
        return self._readers[name]

    def only_node_reading(self, name: str, *operators: str) -> Call | None:
        """If it is one of these, and has the tensor as its first input. Some of a session's rules
        ask only this, and overlook that the tensor may be an output too."""
        readers = self.readers(name)
        if len(readers) != 1 or readers[0].input(0) != name:
            return None
        return readers[0] if readers[0].operator in operators else None

    def only_reader(self, name: str, *operators: str) -> Call | None:
        """The same, for a tensor that is no output."""
        return None if name in self.outputs else self.only_node_reading(name, *operators)

    def maker(self, name: str, *operators: str) -> Call | None:
        call = self.makers.get(name)
        return call if call and call.operator in operators else None

    def fresh(self, stem: str, dtype: np.dtype[Any]) -> str:
        names = (f"{stem}_{number}" if number else stem for number in itertools.count())
        name = next(each for each in names if each not in self.types)
        self.types[name] = dtype
        return name

    def new_constant(self, stem: str, value: Any) -> str:
        array = np.asarray(value)
        name = self.fresh(stem, array.dtype)
        self.constants[name] = array
        return name

    def add(self, *calls: Call) -> None:
        for call in calls:
            self._calls[call] = None
            for name in filter(None, call.inputs):
                self._readers[name] += (call,)
            types = {at: self.types[name] for at, name in enumerate(call.inputs) if name}
            for at, name in enumerate(call.outputs):
                if name:
                    self.makers[name] = call
                if name and name not in self.types:
                    self.types[name] = result_type(call.operator, call.attributes, types, at)

    def remove(self, *calls: Call) -> None:
        for call in calls:
            del self._calls[call]
            for name in call.inputs:
                self._readers[name] = tuple(x for x in self._readers[name] if x is not call)
            for name in call.outputs:
                self.makers.pop(name, None)

    def swap(self, old: Call, new: Call) -> Call:
        self.remove(old)
        self.add(new)
        return new

    def bypass(self, call: Call, source: str) -> None:
        """Removes a node whose readers can take `source` instead."""
        self.remove(call)
        for reader in dict.fromkeys(self.readers(call.output)):
            inputs = tuple(source if x == call.output else x for x in reader.inputs)
            self.swap(reader, replace(reader, inputs=inputs))

    def is_read(self, call: Call) -> bool:
        return any(name in self.outputs or (name and self.readers(name)) for name in call.outputs)

    def prune(self) -> None:
        """Removes the nodes that no output needs."""
        for call in reversed(list(self.calls())):
            if not self.is_read(call):
                self.remove(call)
