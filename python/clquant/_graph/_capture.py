"""`capture`, and the graph that it gives."""

from __future__ import annotations

import numbers
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from clquant._base import _display, _dtypes
from clquant._base._host import host_array
from clquant._graph._executable import Executable, GraphNode
from clquant._graph._recording import Recording
from clquant._graph._tracer import Traced, Tracer
from clquant._runtime._array import Array, Packed, Spec
from clquant._runtime._configured import Launch
from clquant._runtime._context import Context, current_context
from clquant._runtime._tracing import capturing


@dataclass(frozen=True)
class _Result:
    """Holds an array's place in what the function returns."""

    index: int


def _mapped(nest: Any, change: Callable[[Any], Any]) -> Any:
    """The same tuples, lists, dicts and `Encoded`s, with each leaf changed."""
    if type(nest) is dict:
        return {key: _mapped(each, change) for key, each in nest.items()}
    if type(nest) in (tuple, list):
        return type(nest)([_mapped(each, change) for each in nest])
    if isinstance(nest, tuple) and hasattr(nest, "_fields"):
        return tuple.__new__(type(nest), [_mapped(each, change) for each in nest])
    return nest._with_parts(change) if hasattr(nest, "_with_parts") else change(nest)


def _counted(count: int, one: str, many: str) -> str:
    return f"{count} {one if count == 1 else many}"


class Graph:
    """A function's calls as one plan, from `capture`.

    Call it as you would the function, with arrays of the examples' shapes and types. Threads may
    share it. It can be pickled, and is then built again in the context of its first use.

    Examples
    --------
    >>> graph = clq.capture(lambda x: clq.row_sums(x.T), clq.Spec((2, 3), np.int8))
    >>> graph(np.int8([[1, 2, 3], [4, 5, 6]])).tolist()
    [5, 7, 9]
    >>> [node.label for node in graph.nodes]
    ['row_sums']
    """

    def __init__(self, recording: Recording, form: Any) -> None:
        self._recording, self._form = recording, form
        self._executable: Executable | None = None
        self._lock = threading.Lock()

    def _built(self, arrays: Sequence[object] = ()) -> Executable:
        with self._lock:
            if self._executable is None:
                given = (each.context for each in arrays if isinstance(each, Array))
                with next(given, None) or current_context() as context:
                    self._executable = Executable(
                        self._recording, self._recording.context or context
                    )
            return self._executable

    def __call__(self, *arrays: ArrayLike | Array, out: np.ndarray | Array | None = None) -> Any:
        """Run the graph.

        Parameters
        ----------
        *arrays : array_like or Array
            One for each example, with its shape and type and any strides.
        out : ndarray or Array, optional
            Where to write the result, if the function returns one array. It may overlap an
            argument.

        Returns
        -------
        ndarray, Array or a collection of them
            What the function returns, bit for bit. It is `out` if that is given. Otherwise the
            arrays are new, and they are on the device if any argument is.

        Raises
        ------
        TypeError
            If the number of arrays or a type is not the examples', or `out` does not suit the
            result.
        ValueError
            If a shape is not the example's or the result's, or an `Array` is in another context.
        OverflowError
            If one of the function's calls would raise it for these values.

        Examples
        --------
        >>> graph = clq.capture(clq.row_sums, clq.Spec((1, 2), np.int8))
        >>> graph(clq.to_device(np.int8([[1, 2]]))).numpy().tolist()
        [3]
        """
        executable = self._executable or self._built([*arrays, out])
        if type(self._form) is _Result:
            return executable(arrays, None if out is None else [out])[0]
        if out is not None:
            raise TypeError(
                f"graph: its function returns a {type(self._form).__name__}, and out is only for "
                "one array. Assign the results instead"
            )
        results = executable(arrays)
        return _mapped(
            self._form, lambda each: results[each.index] if type(each) is _Result else each
        )

    @property
    def nodes(self) -> list[GraphNode]:
        """What a run computes, in order, after fusion."""
        return self._built().nodes

    @property
    def launches(self) -> list[Launch]:
        """The kernels that a run enqueues, in order."""
        return self._built().launches

    @property
    def nbytes(self) -> int:
        """The size of the arena, which holds the values between nodes and their workspaces."""
        return self._built().nbytes

    @property
    def context(self) -> Context:
        """The context that it runs in."""
        return self._built().context

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self._recording, self._form)

    def __copy__(self) -> Graph:
        return self  # it never changes

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        return self

    def __repr__(self) -> str:
        takes, gives = (
            ", ".join(f"{each.dtype}{list(each.shape)}" for each in specs)
            for specs in (self._recording.inputs, self._recording.outputs)
        )
        state = "not yet on a device"
        if self._executable is not None:
            state = (
                f"{_counted(len(self.nodes), 'node', 'nodes')}, "
                f"{_counted(len(self.launches), 'launch', 'launches')}, "
                f"{_display.byte_size(self.nbytes)}, on {self.context.device.name}"
            )
        return f"<clquant.Graph ({takes}) -> ({gives}), {state}>"

    def _rows(self) -> Iterator[list[object]]:
        for at, node in enumerate(self.nodes if self._executable else []):
            kernels = ", ".join(dict.fromkeys(each.kernel for each in node.launches))
            members = ", ".join(f"{n} {label}" for label, n in Counter(node.members).items())
            label = f"{node.label} of {members}" if members else node.label
            yield [at, label, node.shape, node.dtype, node.variant, len(node.launches), kernels]

    def _repr_html_(self) -> str:
        header = ["", "node", "shape", "dtype", "variant", "launches", "kernels"]
        return _display.html_table(repr(self), header, self._rows())


def _spec_of(example: Any, place: int) -> Spec:
    name = f"capture: example {place}"
    if isinstance(example, Packed):
        raise TypeError(f"{name} is packed weights. Let the function close over them instead")
    array = example if isinstance(example, Array | Spec) else host_array(example, name)
    return Spec(array.shape, _dtypes.one_of(array.dtype, _dtypes.STORABLE, name))


def _traced(function: Callable[..., Any], tracer: Tracer, specs: list[Spec]) -> Graph:
    outputs: list[Traced] = []

    def set_aside(leaf: Any) -> Any:
        if isinstance(leaf, Array | np.ndarray):
            outputs.append(leaf if isinstance(leaf, Traced) else tracer.constant(leaf))
            return _Result(len(outputs) - 1)
        if leaf is None or isinstance(leaf, numbers.Number | np.generic | str):
            return leaf
        raise TypeError(
            "capture: the function must return arrays, or tuples, lists or dicts of them, not "
            f"{type(leaf).__name__}"
        )

    outer, capturing.recorder = capturing.recorder, tracer
    try:
        form = _mapped(function(*map(tracer.input, specs)), set_aside)
        if not outputs:
            raise ValueError("capture: the function returns no array. Return what it computes")
        return Graph(tracer.finish(outputs), form)
    finally:
        capturing.recorder, tracer.is_closed = outer, True


def capture(function: Callable[..., Any], *examples: ArrayLike | Array | Spec) -> Graph:
    """Record a function's calls once, to run them all as one graph.

    The function is given stand-ins that have the examples' shapes and types but no values, and
    that slice and reshape as an `Array` does. All else that it uses is a constant, whose values are
    taken now. docs/guides/graphs.md has the rules.

    Parameters
    ----------
    function : callable
        It calls clquant's operators and layers, and returns an array, or tuples, lists or dicts of
        arrays.
    *examples : array_like, Array or Spec
        One for each argument. Only their shapes and types matter.

    Returns
    -------
    Graph
        It gives the function's results, bit for bit. It lives in the context of the function's
        layers and packed weights, or else of an example, or else in the current one.

    Raises
    ------
    TypeError
        If the function reads a stand-in's values, writes to an array from outside it, or returns
        something else. Its calls also raise what `validate` would.
    ValueError
        If it changes one of its arguments, or returns no array.
    MemoryError
        If the graph does not fit the device.

    Examples
    --------
    >>> w = np.int8([[1, 2], [3, 4]])
    >>> def block(x):
    ...     y = clq.matmul(x, w, output=clq.Requantize(0.5))
    ...     return clq.matmul(y, w)
    >>> graph = clq.capture(block, clq.Spec((1, 2), np.int8))
    >>> graph(np.int8([[2, 2]])).tolist()
    [[22, 32]]
    """
    if not callable(function):
        raise TypeError(f"capture: function must be callable, not {type(function).__name__}")
    specs = [_spec_of(each, place) for place, each in enumerate(examples)]
    given = (each.context for each in examples if isinstance(each, Array))
    with next(given, None) or current_context() as context:
        graph = _traced(function, Tracer(context), specs)
        graph._built()
    return graph
