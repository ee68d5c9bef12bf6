"""A graph as data, in the words of csrc/graph/graph.h. It needs no device, and never changes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from clquant import _core
from clquant._runtime._array import Array, Resident, Spec
from clquant._runtime._call import NO_CHOICE, Call
from clquant._runtime._context import Context
from clquant._runtime._view import View

ASSIGN = "assign"  # see csrc/graph/assign.h
_PICKLE_VERSION = 1


class Node(NamedTuple):
    op: str
    label: str
    arguments: dict[str, Any]
    """One that views a value is a `View` with no buffer."""
    reads: dict[str, int]
    """The value that each such argument views."""
    writes: tuple[int, ...]

    def renumbered(self, number: Callable[[int], int]) -> Node:
        reads = {name: number(value) for name, value in self.reads.items()}
        return self._replace(reads=reads, writes=tuple(map(number, self.writes)))


class Output(NamedTuple):
    value: int
    view: View


def _context_of(nodes: Iterable[Node]) -> Context | None:
    constants = (each for node in nodes for each in node.arguments.values())
    return next((each._context for each in constants if isinstance(each, Resident)), None)


def _portable(node: Node) -> Node:
    """With its constants on the host. Packed weights see to that when they are pickled."""
    arguments = dict(node.arguments)
    for name, value in node.arguments.items():
        view = value._view if type(value) is Resident else value
        if isinstance(view, View) and view.buffer is not None:
            context = _context_of([node])
            assert context is not None  # a layer's bare views come with its weights
            arguments[name] = Array(view, context).numpy()
    return node._replace(arguments=arguments)


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    inputs: tuple[Spec, ...]
    sizes: tuple[int, ...]
    """Of the values, which are numbered from 1."""
    nodes: tuple[Node, ...]
    ends: tuple[Output, ...]
    has_travelled: bool = False
    """It came from a pickle, so its variants may be another device's."""

    @property
    def outputs(self) -> tuple[Spec, ...]:
        return tuple(Spec(each.view.shape, each.view.dtype) for each in self.ends)

    @property
    def context(self) -> Context | None:
        """The only one that it can run in, if it has constants on a device."""
        return _context_of(self.nodes)

    def labels(self, *, fuse: bool = True) -> list[str]:
        """Of the nodes that are left by the passes that need no device."""
        return _core.graph_labels(self.lowered(None), fuse)

    def lowered(self, context: Context | None) -> _core.GraphData:
        nodes = tuple(self._lowered(node, context) for node in self.nodes)
        return self.sizes, len(self.inputs), nodes, self.ends

    def _lowered(self, node: Node, context: Context | None) -> _core.NodeData:
        call, choice = Call(node.op, dict(node.arguments), node.label), NO_CHOICE
        if context is not None and node.op != ASSIGN:
            forced = call.arguments.get("variant")
            if self.has_travelled and forced not in _core.variants(context._handle, node.op):
                call.arguments["variant"] = None
            call.arguments["variant"], choice = call.tuned(context)
        return (*call.lowered(), node.reads, node.writes, choice)

    def __reduce__(self) -> tuple[Any, ...]:
        nodes = tuple(map(_portable, self.nodes))
        return _unpickled, (_PICKLE_VERSION, self.inputs, self.sizes, nodes, self.ends)


def _unpickled(version: int, *fields: Any) -> Recording:
    if version > _PICKLE_VERSION:
        raise ValueError(
            f"this graph was pickled in version {version} of its format, and this clquant reads "
            f"up to {_PICKLE_VERSION}. Update clquant"
        )
    return replace(Recording(*fields), has_travelled=True)
