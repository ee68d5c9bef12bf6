"""A graph made ready on a device: every operator's step, checked, and the walk through them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from clquant._runtime._array import Array, empty, to_device
from clquant.tflite import _arithmetic, _movement, _products, _recurrent
from clquant.tflite._graph import Graph, Node, Tensor
from clquant.tflite._steps import Step, repeated

OPERATORS = _arithmetic.OPERATORS | _movement.OPERATORS | _products.OPERATORS | _recurrent.OPERATORS

Values: TypeAlias = dict[Tensor, Array]


def run_step(node: Node, step: Step, operands: Sequence[Array]) -> Values:
    results = step.run(*operands)
    results = results if isinstance(results, list) else [results]
    made = [*node.outputs, *step.states]
    if len(results) != len(made):
        raise ValueError(f"it gives {len(results)} outputs, where the file has {len(made)}")
    return dict(zip(made, results, strict=True))


def prepare(node: Node, match: str) -> Step:
    """The node's step. A run on a batch of no inputs checks it, and launches nothing."""
    if node.name not in OPERATORS:
        raise ValueError("this operator is not implemented")
    for tensor in (*node.operands, *node.outputs):
        if tensor is not None and tensor._flaw:
            raise ValueError(f"it has a tensor that is {tensor._flaw}")
    step = OPERATORS[node.name](node, match)
    nothing = [empty((0, *tensor.shape), tensor.dtype) for tensor in step.reads]
    for tensor, value in run_step(node, step, nothing).items():
        if (value.dtype, value.shape[1:]) != (tensor.dtype, tensor.shape):
            raise ValueError(
                f"it gives {value.dtype} {value.shape[1:]}, where the file has "
                f"{tensor.dtype} {tensor.shape}"
            )
    return step


def _refusal(source: str, problems: dict[tuple[str, str], list[int]]) -> ValueError:
    lines = [
        f"  {name} (operator{'s' * (len(places) > 1)} {', '.join(map(str, places))}): {reason}"
        for (name, reason), places in problems.items()
    ]
    advice = "docs/guides/tflite.md lists the operators and types that are supported."
    return ValueError("\n".join([f"{source} has operators that cannot be run:", *lines, advice]))


class Program:
    def __init__(self, graph: Graph, match: str, source: str) -> None:
        self.graph, self.match = graph, match
        self.steps: dict[Node, Step] = {}
        problems = defaultdict(list)
        for node in graph.nodes:
            try:
                self.steps[node] = prepare(node, match)
            except (ArithmeticError, IndexError, TypeError, ValueError) as error:
                problems[node.name, str(error)].append(node.index)
        if problems:
            raise _refusal(source, problems)
        self._constants: Values = {}
        self._last_readers: dict[Tensor, Node | None] = {}
        self._connect(source)

    def _connect(self, source: str) -> None:
        """Finds a source for all that is read, and when each value may be let go."""
        if not self.graph.inputs or not self.graph.outputs:
            raise ValueError(f"{source} has no inputs or no outputs")
        known: set[Tensor] = set()

        def define(tensors: Sequence[Tensor]) -> None:
            for tensor in tensors:
                if tensor in known or tensor._flaw:
                    raise ValueError(f"{source}: {tensor} is {tensor._flaw or 'written twice'}")
                known.add(tensor)

        def read(tensors: Sequence[Tensor], reader: Node | None) -> None:
            for tensor in tensors:
                if tensor not in known:
                    if tensor.data is None:
                        raise ValueError(f"{source}: {tensor} is read before it has a value")
                    define([tensor])
                    self._constants[tensor] = to_device(tensor.data)
                self._last_readers[tensor] = reader

        define(self.graph.inputs)
        for node, step in self.steps.items():
            read(step.reads, node)
            define([*node.outputs, *step.states])
        read(self.graph.outputs, None)

    def start(self, inputs: Sequence[Array]) -> Values:
        values = {tensor: repeated(x, len(inputs[0])) for tensor, x in self._constants.items()}
        return values | dict(zip(self.graph.inputs, inputs, strict=True))

    def walk(self, values: Values) -> Iterator[tuple[Node, list[Array], Values]]:
        """Runs each node, and yields it with what it read and made. `values` keeps only what is
        still to be read, which in the end is the outputs."""
        for node, step in self.steps.items():
            operands = [values[tensor] for tensor in step.reads]
            made = run_step(node, step, operands)
            values.update((each, made[each]) for each in made if each in self._last_readers)
            for tensor in set(step.reads):
                if self._last_readers[tensor] is node:
                    del values[tensor]
            yield node, operands, made
