"""Resource variables, in which a streaming model keeps what it needs of earlier frames.

An operator names one by a handle, and a second subgraph gives each its first value. Here a handle
becomes that value, and a read becomes a copy of whatever was assigned last.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from clquant._models._graph import Graph, Node, Tensor
from clquant._models._steps import Step
from clquant.tflite._steps import Kernels, Prepare

NAMES = ("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE")


def _handles(graph: Graph) -> dict[Tensor | None, Any]:
    """The name of each handle's variable."""
    handles = (node for node in graph.nodes if node.name == "VAR_HANDLE")
    return {
        node.output: (node.options["Container"] or b"", node.options["SharedName"] or b"")
        for node in handles
    }


def _first_values(start: Graph) -> dict[Any, Tensor] | None:
    """None if the subgraph does more than assign constants."""
    names = _handles(start)
    others = [node for node in start.nodes if node.name != "VAR_HANDLE"]
    for node in others:
        if (
            node.name != "ASSIGN_VARIABLE"
            or node.input(0) not in names
            or node.input(1).data is None
        ):
            return None
    return {names[node.input(0)]: node.input(1) for node in others}


def resolved(graph: Graph, subgraph: Callable[[int], Graph]) -> Graph:
    """What cannot be resolved stays as it is, and is refused later."""
    calls = [node for node in graph.nodes if node.name == "CALL_ONCE"]
    names = _handles(graph)
    if len(calls) != 1 or any(node.optional(0) in names for node in graph.nodes[: calls[0].index]):
        return graph
    firsts = _first_values(subgraph(calls[0].options["InitSubgraphIndex"]))
    if firsts is None or not firsts.keys() >= {*names.values()}:
        return graph
    tensors, starts = list(graph.tensors), {}
    for handle, name in names.items():
        assert handle is not None
        starts[name] = tensors[handle.index] = replace(
            firsts[name], index=handle.index, name=handle.name, _aliases=()
        )
    latest, nodes = dict(starts), []
    for node in graph.nodes:
        name = names.get(node.optional(0))
        if name and node.name == "ASSIGN_VARIABLE":
            latest[name] = node.input(1)
        elif name and node.name == "READ_VARIABLE":
            nodes.append(replace(node, operands=(latest[name],)))
        elif node.name not in ("CALL_ONCE", "VAR_HANDLE"):
            nodes.append(node)
    resources = tuple((starts[name].index, latest[name].index) for name in starts)
    return replace(graph, tensors=tuple(tensors), nodes=tuple(nodes), resources=resources)


def _read(node: Node, kernels: Kernels) -> Step:
    return Step([node.input()], lambda value: value)


OPERATORS: dict[str, Prepare] = {"READ_VARIABLE": _read}
