"""A model for inputs of given shapes: every tensor's shape, and every operator's step.

A file stores 1 for each size that its model leaves open, in every tensor that the size reaches. So
only the inputs' shapes are read. Each step is then traced on a batch of no inputs, which checks it
and gives the shapes of its outputs. None of this needs a device.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clquant._graph import Recording, Tracer
from clquant._models._dialect import Dialect, Stored, dialect_named
from clquant._models._graph import Graph, Node, Tensor
from clquant._models._steps import Step
from clquant._runtime._array import Array, Spec

Problems: TypeAlias = dict[tuple[str, str], list[Node]]  # by the operator and the reason

_MOST_SIZES = 8  # so few floats may be a shape on its way to a resize


def by_tensor(node: Node, step: Step, results: Any) -> dict[Tensor, Any]:
    """What a step has given, for each of the tensors that it makes."""
    results = results if isinstance(results, list) else [results]
    made = [*node.outputs, *step.states]
    if len(results) != len(made):
        raise ValueError(f"it gives {len(results)} outputs, where the file has {len(made)}")
    return dict(zip(made, results, strict=True))


def _lack(dialect: Dialect, node: Node) -> str | None:
    """Why the node cannot be run, whatever its shapes."""
    flaws = [each._flaw for each in (*node.operands, *node.outputs) if each and each._flaw]
    return dialect.lack(node) or (f"it has a tensor that is {flaws[0]}" if flaws else None)


def prepare(dialect: Dialect, node: Node, match: str) -> Step:
    if lack := _lack(dialect, node):
        raise ValueError(lack)
    return dialect.prepare(node, match)


def _may_have_shape(tensor: Tensor, shape: tuple[int, ...]) -> bool:
    """A stored size of 1 proves nothing, since many files do not mark which sizes are open."""
    sizes = enumerate(tensor.shape)
    fixed = {axis: size for axis, size in sizes if size != 1 and axis not in tensor._dynamic_axes}
    same_rank = len(shape) == len(tensor.shape)
    return not fixed or (same_rank and all(shape[axis] == fixed[axis] for axis in fixed))


def _fold(node: Node, step: Step) -> dict[Tensor, NDArray[Any]]:
    """The integers that a node makes of shapes and constants, such as the sizes for a RESHAPE."""
    are_sizes = step.fold and all(math.prod(each.shape) <= _MOST_SIZES for each in step.reads)
    if not (are_sizes or all(each.dtype.name in ("int32", "int64") for each in node.outputs)):
        return {}
    # SHAPE reads no value, and so any will do.
    known = [np.empty(0) if node.name == "SHAPE" else each._known for each in step.reads]
    operands = [value[None] for value in known if value is not None]
    if len(operands) < len(known):
        return {}
    with np.errstate(all="ignore"):
        made = by_tensor(node, step, (step.fold or step.run)(*operands))
    return {tensor: value[0, ...] for tensor, value in made.items()}


def _worked_out(node: Node, step: Step) -> tuple[Tensor, ...]:
    """The node's outputs, with their true shapes and any values that are known already."""
    if step.known is not None:
        values = by_tensor(node, step, list(step.known)).items()
        return tuple(replace(each, shape=x.shape, _folded=x, _is_sized=True) for each, x in values)
    tracer = Tracer()
    operands = [tracer.input(Spec((0, *each.shape), each.dtype)) for each in step.reads]
    made = by_tensor(node, step, step.run(*operands))
    for tensor, value in made.items():
        if value.dtype != tensor.dtype or not _may_have_shape(tensor, value.shape[1:]):
            raise ValueError(
                f"it gives {value.dtype} {value.shape[1:]}, where the file has "
                f"{tensor.dtype} {tensor.shape}"
            )
    folded = _fold(node, step)
    common: dict[str, Any] = {
        "exact": step.exact and all(each.exact for each in (*step.reads, *node.outputs)),
        "_is_sized": True,
    }
    return tuple(
        replace(each, shape=made[each].shape[1:], _folded=folded.get(each), **common)
        for each in node.outputs
    )


def is_pending(tensor: Tensor | None) -> bool:
    """It follows a node that was refused, or an input of which only a call can tell enough."""
    if tensor is None:
        return False
    return not tensor._is_sized or (tensor._is_parameter and tensor._known is None)


class Program:
    """A graph for these inputs. `graph` has the shapes that follow from theirs.

    It cannot run if it has `problems`, or if an input is pending. It then checks only the nodes
    that do not need that input.
    """

    def __init__(
        self,
        model: Stored,
        stored: Graph,
        inputs: Sequence[Tensor],
        *,
        is_one_of_several: bool = False,
    ) -> None:
        self.dialect, self.match = dialect_named(model.dialect), model.match
        self.steps: dict[Node, Step] = {}
        tensors = list(stored.tensors)

        def current(listed: Sequence[Tensor]) -> tuple[Tensor, ...]:
            return tuple(tensors[each.index] for each in listed)

        for tensor in inputs:
            tensors[tensor.index] = tensor
        self.problems: Problems = defaultdict(list)
        for original in stored.nodes:
            operands = tuple(each and tensors[each.index] for each in original.operands)
            node = replace(original, operands=operands, stored=original)
            node = replace(node, earlier=current(node.earlier), is_one_of_several=is_one_of_several)
            if any(map(is_pending, operands)) and not _lack(self.dialect, node):
                for tensor in node.outputs:
                    tensors[tensor.index] = replace(tensor, _is_sized=False, exact=False)
                continue
            try:
                step = prepare(self.dialect, node, self.match)
                node = replace(node, outputs=_worked_out(node, step))
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                self.problems[node.name, str(error)].append(node)
                continue
            self.steps[node] = step
            for tensor in node.outputs:
                tensors[tensor.index] = tensor
        is_whole = len(self.steps) == len(stored.nodes)
        self.graph = replace(
            stored,
            tensors=tuple(tensors),
            nodes=tuple(self.steps) if is_whole else stored.nodes,
            inputs=current(stored.inputs),
            outputs=current(stored.outputs),
        )
        if is_whole:
            self._check_order(model.source)

    def _check_order(self, source: str) -> None:
        """All that is read has one source, which comes first."""
        if not self.graph.inputs or not self.graph.outputs:
            raise ValueError(f"{source} has no inputs or no outputs")
        known: set[int] = set()

        def define(tensors: Sequence[Tensor]) -> None:
            for tensor in tensors:
                if tensor.index in known or tensor._flaw:
                    raise ValueError(f"{source}: {tensor} is {tensor._flaw or 'written twice'}")
                known.add(tensor.index)

        def read(tensors: Sequence[Tensor]) -> None:
            for tensor in tensors:
                if tensor.index not in known:
                    if tensor.data is None:
                        raise ValueError(f"{source}: {tensor} is read before it has a value")
                    define([tensor])

        define(self.graph.inputs)
        for node, step in self.steps.items():
            read(step.reads)
            define([*node.outputs, *step.states])
        read(self.graph.outputs)

    @functools.cached_property
    def makers(self) -> dict[Tensor, Node]:
        """The node of each tensor that is computed, in their order."""
        steps = self.steps.items()
        return {each: node for node, step in steps for each in (*node.outputs, *step.states)}

    def live_bytes(self, wanted: Sequence[Tensor]) -> int:
        """The most that one input's tensors take at once, unfused, if these are kept to the end."""
        end = len(self.steps)
        places = {node: place for place, node in enumerate(self.steps)}
        firsts = dict.fromkeys(self.graph.inputs, 0)
        made = self.makers.items()
        firsts |= {each: places[node] for each, node in made if each._known is None}
        lasts = {each: places[node] for node, step in self.steps.items() for each in step.reads}
        lasts |= dict.fromkeys(wanted, end)
        changes = [0] * (end + 2)
        for tensor, first in firsts.items():
            size = math.prod(tensor.shape) * tensor.dtype.itemsize
            changes[first] += size
            changes[lasts.get(tensor, first) + 1] -= size
        return max(itertools.accumulate(changes))

    def record(self, count: int, wanted: Sequence[Tensor]) -> Recording:
        """The graph from `count` inputs to these tensors, each joined along its first axis."""
        tracer = Tracer()
        values: dict[Tensor, Array] = {}
        for tensor in self.graph.inputs:
            joined = tracer.input(Spec(joined_shape(tensor, count), tensor.dtype))
            values[tensor] = joined.reshape(count, *tensor.shape)

        def value(tensor: Tensor) -> Array:
            if tensor in values or tensor._known is None:
                return values[tensor]
            constant = tracer.constant(tensor._known)
            return constant._viewed(np.broadcast_to(constant._geometry(), (count, *tensor.shape)))

        for node, step in self.steps.items():
            if any(each._folded is None for each in node.outputs):
                values |= by_tensor(node, step, step.run(*map(value, step.reads)))
        return tracer.finish(
            [value(each).reshape(self.result_shape(each, count)) for each in wanted]
        )

    def result_shape(self, tensor: Tensor, count: int) -> tuple[int, ...]:
        is_scalar = self.dialect.has_scalars and count == 1 and not tensor.shape
        return () if is_scalar else joined_shape(tensor, count)

    def keeps_apart(self, size: int) -> bool:
        """Whether all that it computes has a first axis of this size, along which nothing mixes."""
        rule, outputs = self.dialect.keeps_apart, self.graph.outputs
        computed = {each: node for each, node in self.makers.items() if each._known is None}
        return (
            rule is not None
            and all(each.shape[:1] == (size,) for each in (*self.graph.inputs, *computed))
            and all(each._known is None for each in outputs)
            and all(map(rule, computed.values()))
        )


def joined_shape(tensor: Tensor, count: int) -> tuple[int, ...]:
    each, *rest = tensor.shape or (1,)
    return (count * each, *rest)
