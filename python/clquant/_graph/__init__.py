"""Graphs: a tracer records calls, and the core turns the recording into one plan."""

from clquant._graph._capture import Graph, capture
from clquant._graph._executable import Executable, context_for_host_arrays
from clquant._graph._recording import Recording
from clquant._graph._tracer import Traced, Tracer

__all__ = [
    "Executable",
    "Graph",
    "Recording",
    "Traced",
    "Tracer",
    "capture",
    "context_for_host_arrays",
]
