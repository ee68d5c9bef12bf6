"""Records the calls that are made on traced arrays, with shapes from the core's `check`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clquant._base import _dtypes
from clquant._base._host import host_array
from clquant._graph._recording import ASSIGN, Node, Output, Recording
from clquant._runtime._array import Array, Spec, assigned
from clquant._runtime._call import Call
from clquant._runtime._context import Context, current_context
from clquant._runtime._tracing import Storage, storage_of
from clquant._runtime._view import View


def _byte_count(view: View) -> int:
    return math.prod(view.shape) * _dtypes.named(view.dtype).itemsize


def _bare(view: View) -> View:
    return view._replace(buffer=None)


def _never_changes(array: NDArray[Any]) -> bool:
    """Whether it is a view of `bytes`, as the weights in a model's file are. So is an unpickled
    array, but NumPy lets that one write to them."""
    owner: Any = array
    while isinstance(owner, np.ndarray) and not owner.flags.writeable:
        owner = owner.base
    return type(owner) is bytes


class Traced(Array):
    """Stands for an array while a function is recorded. It has a shape and a type only."""

    __slots__ = ("_storage", "_tracer")

    def __init__(self, view: View, storage: Storage, tracer: Tracer) -> None:
        self._view = View._make((storage, *view[1:]))
        self._storage, self._tracer = storage, tracer

    @property
    def _context(self) -> Context:  # type: ignore[override]
        return self._tracer.context or current_context()

    def _is_whole(self) -> bool:
        """Whether it has all of its storage's bytes, in their own order."""
        view = self._view
        return view.offset == 0 and self._is_dense() and _byte_count(view) == self._storage.size

    def _viewed(self, geometry: NDArray[np.void]) -> Traced:
        return Traced(View._make(self._moved(geometry)), self._storage, self._tracer)

    def __deepcopy__(self, memo: dict[int, Any]) -> Traced:
        return self._tracer.copied(self._view)

    def __setitem__(self, index: Any, values: ArrayLike | Array) -> None:
        target = self[index]
        assert isinstance(target, Traced)
        self._tracer.write(target, assigned(values, target), "assignment")

    def numpy(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            "clq.capture traces the function once, before any run, so this array has a shape and a "
            "type but no values to read. Compute with clquant's operators and layers, give them "
            "parameters of the very type that they take, or move this step out of the function"
        )

    to_pyopencl = __dlpack__ = __reduce_ex__ = numpy

    def _place(self) -> str:
        return "being traced"

    def __str__(self) -> str:
        return repr(self)

    def _repr_html_(self) -> Any:
        return None


class Tracer:
    """Until `finish`, inputs are numbered down from -1, and the other values up from 1."""

    def __init__(self, context: Context | None = None) -> None:
        self.context = context
        self.is_closed = False
        self._inputs: list[Spec] = []
        self._sizes: list[int] = []
        self._nodes: list[Node] = []
        self._contents: dict[bytes, bytes] = {}

    def input(self, spec: Spec) -> Traced:
        self._inputs.append(spec)
        storage = Storage(self, -len(self._inputs), _byte_count(spec._view), is_input=True)
        return Traced(spec._view, storage, self)

    def constant(self, values: ArrayLike | Array) -> Traced:
        """Calls on it are recorded too, and run once when the graph is built."""
        array = values if isinstance(values, Array) else host_array(values)
        return self.record("copy", "constant", {"x": array})[0]

    def empty(self, view: View) -> Traced:
        self._sizes.append(_byte_count(view))
        return Traced(view, Storage(self, len(self._sizes), self._sizes[-1]), self)

    def copied(self, view: View) -> Traced:
        """A value never changes, so a copy of all of one is only another name for it."""
        source = Traced(view, self._own(view, "copy"), self)
        if not source._is_whole():
            return self.record("copy", "copy", {"x": source})[0]
        return Traced(view, Storage(self, source._storage.value, source._storage.size), self)

    def record(self, op: str, label: str, arguments: dict[str, Any]) -> list[Traced]:
        out = arguments.get("out")
        if out is not None and not isinstance(out, Traced):
            raise TypeError(
                f"{label}: a captured function cannot write to an array from outside it. Return "
                "the result, or make the array in the function with clq.empty"
            )
        checked = Call(op, arguments, label).check()
        specs = checked if isinstance(checked, tuple) else (checked,)
        results = [self.empty(spec._view) for spec in specs]
        self._add(
            op, label, {name: each for name, each in arguments.items() if name != "out"}, results
        )
        if out is None:
            return results
        self.write(out, results[0], label)
        return [out]

    def write(self, target: Traced, source: NDArray[Any] | Array, label: str) -> None:
        """`source` has the target's shape and type."""
        storage = self._own(target._view, label)
        if storage.is_input:
            raise ValueError(
                f"{label}: a captured function cannot change its own argument. Work on a "
                "copy.deepcopy of it, and return that"
            )
        if 0 in target.shape:
            return
        if target._is_whole():
            new = self.copied(source._view) if isinstance(source, Traced) else self.constant(source)
        else:
            all_bytes = Spec(storage.size, np.uint8)._view
            arguments = {"bytes": Traced(all_bytes, storage, self), "part": _bare(target._view)}
            new = self.empty(all_bytes)
            self._add(ASSIGN, "assignment", {**arguments, "x": source}, [new])
        storage.value = new._storage.value

    def inline(self, recording: Recording, inputs: Sequence[Array | NDArray[Any]]) -> list[Traced]:
        """Adds another graph's nodes, on arrays that have its inputs' shapes and types."""
        whole = [
            self.copied(x._view) if isinstance(x, Traced) else self.constant(x) for x in inputs
        ]
        sizes = recording.sizes[len(inputs) :]
        numbers = [0, *(each._storage.value for each in whole)]
        numbers += range(len(self._sizes) + 1, len(self._sizes) + len(sizes) + 1)
        self._sizes += sizes
        self._nodes += [node.renumbered(numbers.__getitem__) for node in recording.nodes]
        ends = [
            (view, numbers[value], recording.sizes[value - 1]) for value, view in recording.ends
        ]
        views = [Traced(view, Storage(self, value, size), self) for view, value, size in ends]
        return [self.copied(each._view) for each in views]

    def finish(self, outputs: Sequence[Array]) -> Recording:
        """The graph so far, with these outputs."""

        def number(value: int) -> int:
            return -value if value < 0 else value + len(self._inputs)

        traced = [each if isinstance(each, Traced) else self.constant(each) for each in outputs]
        values = [self._own(each._view, "capture").value for each in traced]
        return Recording(
            tuple(self._inputs),
            (*(_byte_count(each._view) for each in self._inputs), *self._sizes),
            tuple(node.renumbered(number) for node in self._nodes),
            tuple(Output(number(v), _bare(x._view)) for v, x in zip(values, traced, strict=True)),
        )

    def _own(self, view: View, label: str) -> Storage:
        storage = storage_of(view)
        if storage is None or storage.recorder is not self or self.is_closed:
            raise TypeError(
                f"{label}: an array that clq.capture traces has no values, and serves only in its "
                "own function while that is captured. Return it, and take it from the graph's call"
            )
        return storage

    def _add(self, op: str, label: str, arguments: dict[str, Any], results: list[Traced]) -> None:
        kept: dict[str, Any] = {}
        reads = {}
        for name, value in arguments.items():
            if isinstance(value, Traced):
                kept[name], reads[name] = _bare(value._view), self._own(value._view, label).value
            elif isinstance(value, Array | np.ndarray):
                kept[name] = self._frozen(value)
            elif isinstance(value, Spec):
                raise TypeError(f"{label}: {name} is a Spec, which holds no data. Pass an array")
            elif value is not None:
                kept[name] = value
        writes = tuple(each._storage.value for each in results)
        self._nodes.append(Node(op, label, kept, reads, writes))

    def _frozen(self, array: NDArray[Any] | Array) -> NDArray[Any]:
        """A copy of the values as they are now, in the order that they lie in memory and with
        broadcast ones once. Equal constants share it, and so their memory on the device."""
        if math.prod(array.shape) <= 1:
            return np.array(array)
        if isinstance(array, np.ndarray) and _never_changes(array):
            return array
        strides = array._view.strides if isinstance(array, Array) else array.strides
        once = array[tuple(slice(None if stride else 1) for stride in strides)]
        order = np.argsort([-abs(stride) for stride in strides], kind="stable")
        if isinstance(once, Array):
            walk = once._viewed(once._geometry().transpose(order)).numpy()
        else:
            walk = once.transpose(order)
        contents = walk.tobytes()
        flat = np.frombuffer(self._contents.setdefault(contents, contents), array.dtype)
        return np.broadcast_to(flat.reshape(walk.shape).transpose(np.argsort(order)), array.shape)
