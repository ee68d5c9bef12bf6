"""Runs a model on one frame after another, and carries its variables from each to the next."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._models._batches import checked, in_order
from clquant._models._dialect import Stored, dialect_named
from clquant._models._graph import Graph, Node, Tensor
from clquant._models._programs import Programs
from clquant._models._runner import Runner, as_arrays
from clquant._runtime._call import one_or_all


def _fresh(variable: Tensor) -> NDArray[Any]:
    """LiteRT resets int8 to its zero point, and all other types to 0."""
    is_coded = variable.dtype == np.int8 and variable.scales.size == 1
    return np.full(variable.shape, variable.zero_point if is_coded else 0, variable.dtype)


def _carrying(graph: Graph) -> tuple[Graph, list[NDArray[Any]]]:
    """The graph with one more input and output for each variable, and their first values."""
    tensors = list(graph.tensors)
    firsts, inputs, outputs = [], list(graph.inputs), list(graph.outputs)
    for first, last in graph.resources:
        firsts.append(np.asarray(tensors[first].data))
        tensors[first] = replace(tensors[first], data=None)
        inputs.append(tensors[first])
        outputs.append(tensors[last])

    def with_earlier(node: Node) -> Node:
        start = len(tensors)
        for variable in (each for each in node.operands if each and each._is_variable):
            firsts.append(_fresh(variable))
            tensors.append(replace(variable, index=len(tensors), data=None))
            inputs.append(tensors[-1])
            outputs.append(variable)
        return replace(node, earlier=tuple(tensors[start:]))

    nodes = tuple(map(with_earlier, graph.nodes))
    ends = {"inputs": tuple(inputs), "outputs": tuple(outputs)}
    return replace(graph, tensors=tuple(tensors), nodes=nodes, **ends), firsts  # type: ignore[arg-type]


class Streams:
    """All the streams of a model share its graphs, and each has a state of its own."""

    def __init__(self, model: Stored, plain: Runner) -> None:
        graph, self._firsts = _carrying(dialect_named(model.dialect).read(model))
        self._plain = plain
        self._runner = Runner(Programs(model, graph)) if self._firsts else plain

    def run(self, frames: Iterable[Any]) -> Iterator[Any]:
        programs, size = self._plain.programs, None
        count = len(programs.graph.outputs)
        for frame in frames:
            given = frame if isinstance(frame, tuple) else (frame,)
            arrays = as_arrays(in_order(programs.graph.inputs, given, {}))
            batch = checked(programs, arrays)
            if size is None:
                size, self._runner.context = batch.size, self._plain.home(batch)
                state = [np.atleast_1d(x)[None].repeat(size, 0) for x in self._firsts]
                state = [x.reshape(size * x.shape[1], *x.shape[2:]) for x in state]
            if state and batch.size != size:
                raise ValueError(
                    f"stream: a frame has a batch of {batch.size}, but the first frame had {size}"
                )
            results = self._runner.run([*arrays, *state])
            state = results[count:]
            yield one_or_all(results[:count])
