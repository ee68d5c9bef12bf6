"""A loaded model: its calls, its traces and its pickles."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from clquant._core import NoDeviceError
from clquant._models import _compare
from clquant._models._batches import checked, in_order
from clquant._models._compare import Comparison
from clquant._models._dialect import Stored, dialect_named
from clquant._models._graph import FloatNode, Tensor
from clquant._models._programs import Programs
from clquant._models._runner import Runner, as_arrays
from clquant._models._streams import Streams
from clquant._runtime._array import Array
from clquant._runtime._call import one_or_all
from clquant._runtime._context import current_context
from clquant._runtime._results import NoArray

Value = TypeVar("Value")
Given: TypeAlias = ArrayLike | Array
ByName: TypeAlias = Mapping[str, Given]
OnHost: TypeAlias = np.ndarray | tuple[np.ndarray, ...]
OnDevice: TypeAlias = Array | tuple[Array, ...]

_PICKLE_VERSION = 1


class Trace(dict[int, Value]):
    """Values by their tensors' indexes. A tensor's name finds its value too."""

    def __init__(self, values: Mapping[int, Value], tensors: Sequence[Tensor]) -> None:
        super().__init__(values)
        self._indexes = {name: each.index for each in tensors for name in each._aliases}
        self._indexes |= {each.name: each.index for each in tensors}

    def __getitem__(self, key: int | str) -> Value:
        return super().__getitem__(self._indexes[key] if isinstance(key, str) else key)


def content_and_source(path: str | os.PathLike[str] | bytes) -> tuple[bytes, str]:
    if isinstance(path, bytes | bytearray | memoryview):
        return bytes(path), "the model"
    return Path(path).read_bytes(), os.fspath(path)


def loaded(stored: Stored) -> Model:
    matches = dialect_named(stored.dialect).matches
    if stored.match not in matches:
        raise ValueError(f"load: match must be one of {matches}, not {stored.match!r}")
    model = Model(stored)
    runner = model._runner
    with contextlib.suppress(NoDeviceError):
        runner.context = current_context()
    return model


class Model:
    """A model on a device. `clquant.tflite.load` and `clquant.onnx.load` make one.

    Call it to run it. `trace` gives every tensor, and `compare` finds the layer where another
    runtime differs. Threads may share it. It pickles as its file's content, and is then rebuilt on
    the device of its first call.

    Examples
    --------
    >>> from clquant import tflite
    >>> model = tflite.load("classifier.tflite")
    >>> images = np.zeros((2, 8, 8, 3), np.int8)
    >>> model(images).shape
    (2, 10)
    """

    def __init__(self, program: Stored) -> None:
        self._stored = program

    @functools.cached_property
    def _runner(self) -> Runner:
        """Made at its first use, since a scheduler unpickles a model only to pass it on."""
        return Runner(Programs(self._stored))

    @functools.cached_property
    def _streams(self) -> Streams:
        return Streams(self._stored, self._runner)

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _PICKLE_VERSION, **self._stored._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _PICKLE_VERSION:
            raise ValueError(
                f"the pickled model has version {state['version']!r}, and this clquant reads "
                f"{_PICKLE_VERSION}. Upgrade clquant"
            )
        self._stored = Stored(**{name: state[name] for name in Stored._fields if name in state})

    def __copy__(self) -> Model:
        return self  # it never changes

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        return self

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The tensors that a call takes, in order."""
        return self._runner.programs.graph.inputs

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """The tensors that a call gives, in order."""
        return self._runner.programs.graph.outputs

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """All its tensors, in the order of their indexes."""
        return self._runner.programs.graph.tensors

    @property
    def float_nodes(self) -> tuple[FloatNode, ...]:
        """The nodes of an ONNX file that ONNX Runtime leaves in float, each with the reason."""
        return self._runner.programs.graph.float_nodes

    @property
    def runtime_options(self) -> dict[str, str]:
        """The session's configuration entries under which ONNX Runtime gives this model's bits.

        If `float_nodes` has a convolution, the session must also have one thread.
        """
        return dict(self._runner.programs.graph.runtime_options)

    @overload
    def __call__(self, first: Array, /, *inputs: Given) -> OnDevice: ...
    @overload
    def __call__(self, *inputs: NoArray, **named: NoArray) -> OnHost: ...
    @overload
    def __call__(self, *inputs: Given | ByName, **named: Given) -> OnHost | OnDevice: ...
    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Run the model, from a fresh state.

        Parameters
        ----------
        *inputs : array_like or Array
            One array for each of the model's inputs, in the model's own types; float64 will do for
            float32. For a batch, join inputs along their first axis. Any other size that the file
            leaves open may vary from call to call. One mapping from names to arrays will do too.
        **named : array_like or Array
            The remaining inputs, by name.

        Returns
        -------
        ndarray, Array or tuple of them
            The output, or a tuple of several. A batch's results are joined along the first axis. If
            an input is an `Array`, so are the results.

        Raises
        ------
        TypeError
            If the number of inputs, a name or a type is wrong.
        ValueError
            If a shape does not suit the model, or an input is on another device.
        MemoryError
            If the device has no room for one input. A batch that does not fit runs in parts.
        """
        runner = self._runner
        return one_or_all(runner.run(in_order(runner.programs.graph.inputs, inputs, named)))

    def stream(self, frames: Iterable[Given | tuple[Given, ...] | ByName]) -> Iterator[Any]:
        """Run the model on one frame after another, and keep its variables in between.

        This is what repeated calls of one LiteRT interpreter give. Speech models need it.

        Parameters
        ----------
        frames : iterable
            For each frame, the input, a tuple of the inputs, or a mapping from their names. Each is
            taken only when its result is asked for. A batch in a frame is that many streams.

        Returns
        -------
        iterator
            For each frame, what a call gives.

        Raises
        ------
        TypeError, ValueError
            As for a call, when the frame is reached.

        Examples
        --------
        >>> from clquant import tflite
        >>> model = tflite.load("classifier.tflite")
        >>> frames = np.zeros((3, 1, 8, 8, 3), np.int8)
        >>> [result.shape for result in model.stream(frames)]
        [(1, 10), (1, 10), (1, 10)]
        """
        return self._streams.run(frames)

    @overload
    def trace(self, *inputs: NoArray, **named: NoArray) -> Trace[np.ndarray]: ...
    @overload
    def trace(self, *inputs: Given | ByName, **named: Given) -> Trace[np.ndarray | Array]: ...
    def trace(self, *inputs: Any, **named: Any) -> Trace[Any]:
        """Run the model unfused, and keep every tensor.

        Parameters
        ----------
        *inputs, **named : array_like or Array
            As for a call.

        Returns
        -------
        dict
            Each tensor's value by its index: constants, inputs, then the rest as they are made. A
            constant is the file's own read-only NumPy array, once for the whole batch. A variable
            has its last value. Indexing it by a tensor's name works too.

        Raises
        ------
        TypeError, ValueError
            As for a call.

        Examples
        --------
        >>> from clquant import tflite
        >>> model = tflite.load("classifier.tflite")
        >>> images = np.zeros((2, 8, 8, 3), np.int8)
        >>> model.trace(images)[3].shape
        (2, 8, 8, 3)
        """
        arrays = as_arrays(in_order(self.inputs, inputs, named))
        program = checked(self._runner.programs, arrays).program
        indexes = tuple(each.index for each in (*program.graph.inputs, *program.makers))
        constants = {each.index: each.data for each in self.tensors if each.data is not None}
        computed = dict(zip(indexes, self._runner.run(arrays, indexes), strict=True))
        return Trace(constants | computed, self.tensors)

    def compare(
        self,
        x: Given | tuple[Given, ...] | ByName,
        tensors: Mapping[Any, ArrayLike | Array],
    ) -> Comparison:
        """Name the first layer whose output differs from another runtime's or a chip's, and why.

        Parameters
        ----------
        x : array_like or Array, or a tuple or mapping of them
            The input, a tuple of the inputs, or a mapping from their names.
        tensors : mapping
            From tensors' indexes or names to the values that the other gave for `x`. Any subset
            will do, in any shape of the right size. Constants are ignored, and so are the tensors
            of an ONNX file that fusion removes.

        Returns
        -------
        Comparison
            What differs first. Print it for the report.

        Raises
        ------
        TypeError
            If `x` has a wrong type, or a dump has values that do not fit its tensor's type.
        ValueError
            If `x` or a dump has a wrong size, a key names no tensor, or no dump is of a tensor that
            the model computes.

        Examples
        --------
        >>> from clquant import tflite
        >>> model = tflite.load("classifier.tflite")
        >>> images = np.zeros((2, 8, 8, 3), np.int8)
        >>> dumps = model.trace(images)
        >>> dumps[4][0, 0, 0, 0] += 1
        >>> comparison = model.compare(images, dumps)
        >>> comparison.operator, comparison.differing
        ('ADD', 1)
        """
        arrays = as_arrays(in_order(self.inputs, x if isinstance(x, tuple) else (x,), {}))
        batch = checked(self._runner.programs, arrays)

        def evaluate(wanted: Sequence[Tensor]) -> list[np.ndarray]:
            values = self._runner.run(arrays, tuple(each.index for each in wanted))
            pairs = zip(values, wanted, strict=True)
            return [np.asarray(x, each.dtype).reshape(batch.size, *each.shape) for x, each in pairs]

        with self._runner.home(batch):
            return _compare.compare(batch.program, batch.size, evaluate, tensors)

    def __repr__(self) -> str:
        programs, context = self._runner.programs, self._runner.context
        place = f"on {context.device.name}" if context else "not yet on a device"
        return (
            f"<clquant.{self._stored.dialect}.Model of {len(programs.graph.nodes)} operators, "
            f"match={programs.match!r}, {place}>"
        )
