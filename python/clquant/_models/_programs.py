"""A model's programs for the inputs that it meets, and the refusal of one that cannot run."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from clquant._models._dialect import Dialect, Stored, dialect_named
from clquant._models._graph import Graph, Node, Tensor
from clquant._models._program import Problems, Program, is_pending

Shapes: TypeAlias = tuple[tuple[int, ...], ...]
Parameters: TypeAlias = tuple[bytes, ...]  # the values of the inputs that are parameters

_KEPT_PROGRAMS = 8
_NAMED_NODES = 4
# An open first size and the other open sizes, for a model that cannot take the stored ones.
_TRIALS = (1, 32), (1, 224), (2, 448)


def _listed(nodes: Sequence[Node]) -> str:
    """Numbers are short enough to give them all."""
    shown = nodes[:_NAMED_NODES] if any(each.label for each in nodes) else nodes
    names = ", ".join(repr(each.label or each.index) for each in shown)
    rest = f" and {len(nodes) - len(shown)} more" * (len(nodes) > len(shown))
    return f"operator{'s' * (len(nodes) > 1)} {names}{rest}"


def _refusal(dialect: Dialect, source: str, problems: Problems) -> ValueError:
    lines = [f"  {name} ({_listed(nodes)}): {reason}" for (name, reason), nodes in problems.items()]
    advice = f"docs/guides/{dialect.name}.md lists the operators and types that are supported."
    return ValueError("\n".join([f"{source} has operators that cannot be run:", *lines, advice]))


def _given(inputs: Sequence[Tensor], shapes: Shapes, parameters: Parameters) -> list[Tensor]:
    values = iter(parameters)

    def given(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        if tensor._is_parameter:
            value = np.frombuffer(next(values), tensor.dtype).reshape(shape)
            tensor = replace(tensor, _folded=value)
        return replace(tensor, shape=shape, _is_sized=True)

    return list(map(given, inputs, shapes))


def _enlarged(tensor: Tensor, first: int | None, others: int) -> Tensor:
    sizes = [first, *[others] * len(tensor.shape)]
    stored = enumerate(tensor.shape)
    shape = ((axis in tensor._dynamic_axes and sizes[axis]) or size for axis, size in stored)
    return replace(tensor, shape=tuple(shape))


def _marked(stored: Graph, trial: Program | None) -> Graph:
    """With what a trial says of exactness. Without one, no computed tensor counts as exact."""
    computed = {each.index for node in stored.nodes for each in node.outputs}
    tensors = [
        replace(x, exact=trial.graph.tensors[x.index].exact if trial else x.index not in computed)
        for x in stored.tensors
    ]
    inputs, outputs = (
        tuple(tensors[x.index] for x in each) for each in (stored.inputs, stored.outputs)
    )
    return replace(stored, tensors=tuple(tensors), inputs=inputs, outputs=outputs)


def _after_trials(model: Stored, stored: Graph, refused: Program) -> Graph:
    """An open height of 1 may be too small for a filter. Then a call has the last word."""
    dialect, found = refused.dialect, [refused.problems]
    for first, others in _TRIALS:
        inputs = [
            _enlarged(x, first if dialect.keeps_apart else None, others) for x in stored.inputs
        ]
        if [each.shape for each in inputs] != [each.shape for each in stored.inputs]:
            trial = Program(model, stored, inputs)
            if not trial.problems:
                return _marked(stored, trial)
            found.append(trial.problems)
    if not any(all(key in each for each in found) for key in found[0]):
        return _marked(stored, None)
    # The larger trials get further, and what they share does not come of their sizes.
    shared = {key: nodes for key, nodes in found[-1].items() if key in found[-2:][0]}
    raise _refusal(dialect, model.source, shared)


class Programs:
    """One for the sizes in the file, and those for the last few others."""

    def __init__(self, model: Stored, graph: Graph | None = None) -> None:
        dialect = dialect_named(model.dialect)
        stored = graph or dialect.read(model)
        self.match, self.dialect = model.match, dialect

        @functools.lru_cache(_KEPT_PROGRAMS)
        def program(shapes: Shapes, parameters: Parameters, is_one_of_several: bool) -> Program:
            inputs = _given(stored.inputs, shapes, parameters)
            return Program(model, stored, inputs, is_one_of_several=is_one_of_several)

        self._program, self._source = program, model.source
        if any(map(is_pending, stored.inputs)):
            self.graph = self._accepted(Program(model, stored, stored.inputs)).graph
        else:
            first = program(tuple(each.shape for each in stored.inputs), (), False)
            self.graph = _after_trials(model, stored, first) if first.problems else first.graph

    def _accepted(self, program: Program) -> Program:
        if program.problems:
            raise _refusal(self.dialect, self._source, program.problems)
        return program

    def for_shapes(self, shapes: Shapes, parameters: Parameters) -> Program:
        return self._accepted(self._program(shapes, parameters, False))

    def for_one_of_several(self, shapes: Shapes) -> Program:
        """For one place along the first axis of inputs with these shapes."""
        return self._accepted(self._program(tuple((1, *each[1:]) for each in shapes), (), True))
