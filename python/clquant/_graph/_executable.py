"""A recording that is ready to run in one context."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant import _core
from clquant._base import _dtypes
from clquant._base._host import host_array
from clquant._graph._recording import Recording
from clquant._graph._tracer import Traced
from clquant._runtime import _arguments, _launchers
from clquant._runtime._array import Array, Described, Spec, copied
from clquant._runtime._configured import Launch
from clquant._runtime._context import Context


class GraphNode(NamedTuple):
    """One node of a graph.

    Attributes
    ----------
    label : str
        Its operator, or those that were fused into it. On a CPU, "chain" is a run of layers that
        one kernel takes an image through.
    shape : tuple of int
        Its first result's.
    dtype : dtype
        That result's too.
    variant : str
        The variant that it runs.
    launches : list of Launch
        Its kernels, in order.
    members : list of str
        The labels of a chain's layers, in order. Other nodes have none.

    Examples
    --------
    >>> [node] = clq.capture(clq.row_sums, clq.Spec((2, 3), np.int8)).nodes
    >>> node.label, node.shape
    ('row_sums', (2,))
    """

    label: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    variant: str
    launches: list[Launch]
    members: list[str]


def context_for_host_arrays(context: Context) -> Context:
    """The same GPU's "cuda" context, which has replays, unless the user has chosen a launcher."""
    if context._is_launcher_named or not _launchers.is_nvidia(context.device):
        return context
    try:
        return Context(context.device, launcher="cuda")
    except _core.DeviceError:  # only NVIDIA's OpenCL driver is there
        return context


def _checked_arguments(arrays: Sequence[Any], specs: Sequence[Spec]) -> list[NDArray[Any] | Array]:
    if len(arrays) != len(specs):
        wanted = f"{len(specs)} argument{'s' * (len(specs) != 1)}"
        raise TypeError(f"graph: it takes {wanted}, but was given {len(arrays)}")
    checked: list[NDArray[Any] | Array] = []
    for place, (value, spec) in enumerate(zip(arrays, specs, strict=True)):
        name = f"graph: argument {place}"
        if isinstance(value, Described) and not isinstance(value, Array):
            raise TypeError(f"{name} must be a NumPy array or a clq.Array, not {value!r}")
        array = value if isinstance(value, Array) else host_array(value, name)
        if array.shape != spec.shape:
            raise ValueError(
                f"{name} must have shape {spec.shape}, as its example had, not {array.shape}. "
                "Capture another graph for that shape"
            )
        if _dtypes.name_of(array.dtype) != spec._view.dtype:
            raise TypeError(
                f"{name} must be {spec.dtype}, as its example was, not {array.dtype}. Convert it "
                "with astype, or capture another graph"
            )
        checked.append(array)
    return checked


def _check_out(out: Any, spec: Spec) -> None:
    if isinstance(out, Described) and not isinstance(out, Array):
        raise TypeError(f"graph: out must be a NumPy array or a clq.Array, not {out!r}")
    _arguments.writable(out, "graph: out")
    if out.shape != spec.shape:
        raise ValueError(f"graph: out must have the result's shape {spec.shape}, not {out.shape}")
    if _dtypes.name_of(out.dtype) != spec._view.dtype:
        raise TypeError(f"graph: out must have the result's type {spec.dtype}, not {out.dtype}")


def _lowered(arrays: Sequence[NDArray[Any] | Array]) -> tuple[Any, ...]:
    return tuple(each._view if isinstance(each, Array) else each for each in arrays)


class Executable:
    """Making one plans and compiles each node, prepares the constants and allocates the arena."""

    def __init__(
        self,
        recording: Recording,
        context: Context,
        *,
        fuse: bool = True,
        siblings: Sequence[Executable] = (),
    ) -> None:
        """It shares those of its constants on the device that one of `siblings` has too."""
        self.recording, self.context = recording, context  # the constants may be on loan
        inputs = tuple(each._view for each in recording.inputs)
        others = tuple(each._handle for each in siblings)
        with context:  # for constants from a pickle
            self._handle: _core.ExecutableHandle = _core.build_graph(
                context._handle, recording.lowered(context), inputs, fuse, others
            )

    @property
    def nodes(self) -> list[GraphNode]:
        nodes, launches = [], iter(self.launches)
        for label, shape, dtype, variant, count, members in _core.describe_graph(self._handle)[0]:
            own = list(itertools.islice(launches, count))
            nodes.append(
                GraphNode(label, shape, _dtypes.named(dtype), variant, own, members.splitlines())
            )
        return nodes

    @property
    def launches(self) -> list[Launch]:
        return [Launch(*each) for each in _core.describe_graph(self._handle)[1]]

    @functools.cached_property
    def nbytes(self) -> int:
        return _core.describe_graph(self._handle)[2]

    def __call__(
        self, arrays: Sequence[Any], out: Sequence[NDArray[Any] | Array] | None = None
    ) -> list[Any]:
        """The results are on the device if any input is. `out` has a place for each output."""
        if out is None:
            on_device = Array in map(type, arrays)
            given = _lowered(arrays) if on_device else tuple(arrays)
            if results := _core.run_graph(self._handle, given, not on_device):
                return [Array(view, self.context) for view in results] if on_device else results
        inputs = _checked_arguments(arrays, self.recording.inputs)
        if out is not None:
            return self._run_into(inputs, out)
        return self._run(inputs, to_host=not any(isinstance(each, Array) for each in inputs))

    def _run(self, inputs: list[NDArray[Any] | Array], *, to_host: bool) -> list[Any]:
        for each in inputs:
            if isinstance(each, Traced):
                return each._tracer.inline(self.recording, inputs)
        results = _core.run_graph(self._handle, _lowered(inputs), to_host)
        if results is None:
            bindable = [self._bindable(each) for each in inputs]
            results = _core.run_graph(self._handle, _lowered(bindable), to_host)
        assert results is not None
        return results if to_host else [Array(view, self.context) for view in results]

    def _bindable(self, array: NDArray[Any] | Array) -> NDArray[Any] | Array:
        """Dense and aligned. The device reorders far faster than the host."""
        if not isinstance(array, Array):
            is_plain = array.flags.c_contiguous and array.dtype.isnative
            return array if is_plain else copied(array, self.context)
        if not self.context._shares_arrays_with(array.context):
            raise ValueError(
                "graph: an argument belongs to another context than the graph. Make it in "
                "graph.context, or pass its .numpy()"
            )
        return copy.deepcopy(array)

    def _run_into(
        self, inputs: list[NDArray[Any] | Array], out: Sequence[NDArray[Any] | Array]
    ) -> list[Any]:
        if _core.run_graph(self._handle, _lowered([*inputs, *out]), None) is None:
            for place, spec in zip(out, self.recording.outputs, strict=True):
                _check_out(place, spec)
            to_host = not any(isinstance(each, Array) for each in out)
            for place, result in zip(out, self._run(inputs, to_host=to_host), strict=True):
                place[...] = result
        return list(out)
