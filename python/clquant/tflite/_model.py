"""A loaded model, and the step between a user's arrays and a batch on the device."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from clquant._base._host import host_array
from clquant._runtime._array import Array, to_device
from clquant._runtime._call import one_or_all
from clquant._runtime._context import current_context
from clquant._runtime._results import NoArray
from clquant.tflite import _compare, _file
from clquant.tflite._compare import Comparison
from clquant.tflite._graph import Tensor
from clquant.tflite._program import Program, Programs
from clquant.tflite._steps import MATCHES

OnHost: TypeAlias = np.ndarray | tuple[np.ndarray, ...]
OnDevice: TypeAlias = Array | tuple[Array, ...]


def load(path: str | os.PathLike[str] | bytes, *, match: str = "reference") -> Model:
    """Read a .tflite model, and put its weights on the current device.

    Parameters
    ----------
    path : str, path-like or bytes
        The file, or its content.
    match : {"reference", "xnnpack"}, optional
        Whose bits to give: those of LiteRT's reference kernels, or of its default interpreter,
        which uses the XNNPACK delegate.

    Returns
    -------
    Model
        The model, ready to be called.

    Raises
    ------
    ValueError
        If the file is foreign or damaged, or has operators that cannot be run. The message lists
        them all.
    OSError
        If the file cannot be read.
    ImportError
        If the schema's package is missing. Install `clquant[tflite]`.

    Examples
    --------
    >>> from clquant import tflite
    >>> model = tflite.load("classifier.tflite")
    >>> model.outputs
    (<clquant.tflite.Tensor 9 't9' (1, 10) int8>,)
    """
    if match not in MATCHES:
        raise ValueError(f"load: match must be one of {MATCHES}, not {match!r}")
    if isinstance(path, bytes | bytearray | memoryview):
        content, source = bytes(path), "the model"
    else:
        content, source = Path(path).read_bytes(), os.fspath(path)
    return Model(Programs(_file.read(content, source), match, source))


def _check_type(tensor: Tensor, x: np.ndarray | Array) -> None:
    types = x.dtype.name, tensor.dtype.name
    if types[0] != types[1] and types != ("float64", "float32"):
        cure = f"Convert it with .astype(np.{tensor.dtype})"
        if x.dtype.kind == "f" and tensor.scales.size == 1:
            cure = (
                f"Use clq.quantize(x, {tensor.scale!s}, {tensor.zero_point}, "
                f"dtype=np.{tensor.dtype})"
            )
        raise TypeError(f"model: the input {tensor} is {tensor.dtype}, not {x.dtype}. {cure}")


def _batch_shape(tensor: Tensor, shape: tuple[int, ...]) -> tuple[int, ...]:
    """How many inputs are joined in an array of this shape, and then the shape of one."""
    each, *rest = tensor.shape or (1,)
    first, *given = shape or (1,)
    wanted = [-1 if axis in tensor._dynamic_axes else size for axis, size in enumerate(rest, 1)]
    fits = len(given) == len(wanted) and all(
        a in (-1, b) for a, b in zip(wanted, given, strict=True)
    )
    if not fits or not each or first % each:
        stored = tensor.shape and (each, *wanted)
        raise ValueError(
            f"model: the input {tensor} has shape {stored}, not {shape}. Give one such "
            "input, or several joined along the first axis"
        )
    return (first // each, *tensor.shape[:1], *given)


class _Batch(NamedTuple):
    program: Program
    inputs: list[Array]  # as steps take them
    on_device: bool  # whether results stay there


def _joined(value: Array, on_device: bool) -> np.ndarray | Array:
    count, each, *rest = value.shape if value.ndim > 1 else (len(value), 1)
    return (value if on_device else value.numpy()).reshape(count * each, *rest)


class Model:
    """A .tflite model on a device. `load` makes one.

    Call it to run it. `trace` gives every tensor, and `compare` finds the layer where another
    runtime differs.

    Examples
    --------
    >>> from clquant import tflite
    >>> model = tflite.load("classifier.tflite")
    >>> images = np.zeros((2, 8, 8, 3), np.int8)
    >>> model(images).shape
    (2, 10)
    """

    def __init__(self, program: Programs) -> None:
        self._programs, self._context = program, current_context()

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The tensors that a call takes, in order."""
        return self._programs.graph.inputs

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """The tensors that a call gives, in order."""
        return self._programs.graph.outputs

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """All its tensors, in the order of their indexes."""
        return self._programs.graph.tensors

    def _batch(self, inputs: Sequence[Any]) -> _Batch:
        if len(inputs) != len(self.inputs):
            raise TypeError(
                f"model: it takes {len(self.inputs)} inputs, but got {len(inputs)}: "
                + ", ".join(map(str, self.inputs))
            )
        resident = [x for x in inputs if isinstance(x, Array)]
        if any(not x.context._shares_arrays_with(self._context) for x in resident):
            raise ValueError("model: an input is in another context than the one that loaded it")
        arrays = [x if isinstance(x, Array) else host_array(x, "model: an input") for x in inputs]
        shapes = []
        for tensor, x in zip(self.inputs, arrays, strict=True):
            _check_type(tensor, x)
            shapes.append(_batch_shape(tensor, x.shape))
        counts = [shape[0] for shape in shapes]
        if len(set(counts)) > 1:
            raise ValueError(f"model: the inputs hold batches of different sizes, {counts}")
        program = self._programs.for_shapes(tuple(shape[1:] for shape in shapes))
        placed = [
            to_device(x if x.dtype == each.dtype else np.asarray(x).astype(each.dtype)).reshape(
                shape
            )
            for each, x, shape in zip(self.inputs, arrays, shapes, strict=True)
        ]
        return _Batch(program, placed, bool(resident))

    @overload
    def __call__(self, first: Array, /, *inputs: ArrayLike | Array) -> OnDevice: ...
    @overload
    def __call__(self, *inputs: NoArray) -> OnHost: ...
    @overload
    def __call__(self, *inputs: ArrayLike | Array) -> OnHost | OnDevice: ...
    def __call__(self, *inputs: Any) -> Any:
        """Run the model, from a fresh state.

        Parameters
        ----------
        *inputs : array_like or Array
            One array for each of the model's inputs, in the model's own types; float64 will do for
            float32. For a batch, join inputs along their first axis. Any other size that the file
            leaves open may vary from call to call.

        Returns
        -------
        ndarray, Array or tuple of them
            The output, or a tuple of several. A batch's results are joined along the first axis. If
            an input is an `Array`, so are the results.

        Raises
        ------
        TypeError
            If the number of inputs or a type is wrong.
        ValueError
            If a shape does not suit the model, or an input is in another context.
        """
        with self._context:
            program, batch, on_device = self._batch(inputs)
            values = program.start(batch)
            deque(program.walk(values), maxlen=0)
            return one_or_all([_joined(values[each], on_device) for each in program.graph.outputs])

    @overload
    def trace(self, *inputs: NoArray) -> dict[int, np.ndarray]: ...
    @overload
    def trace(self, *inputs: ArrayLike | Array) -> dict[int, np.ndarray | Array]: ...
    def trace(self, *inputs: Any) -> dict[int, Any]:
        """Run the model, and keep every tensor.

        Parameters
        ----------
        *inputs : array_like or Array
            As for a call.

        Returns
        -------
        dict
            Each tensor's value by its index: constants, inputs, then the rest as they are made. A
            constant is the file's own read-only NumPy array, once for the whole batch. A variable
            has its last value.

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
        with self._context:
            program, batch, on_device = self._batch(inputs)
            values = dict(zip(program.graph.inputs, batch, strict=True))
            for visit in program.walk(program.start(batch)):
                values.update(visit.made)
            constants = {each.index: each.data for each in self.tensors if each.data is not None}
            return constants | {each.index: _joined(values[each], on_device) for each in values}

    def compare(
        self,
        x: ArrayLike | Array | tuple[ArrayLike | Array, ...],
        tensors: Mapping[Any, ArrayLike | Array],
    ) -> Comparison:
        """Name the first layer whose output differs from another runtime's or a chip's, and why.

        Parameters
        ----------
        x : array_like or Array, or a tuple of them
            The input, or a tuple of the inputs.
        tensors : mapping
            From tensors' indexes or names to the values that the other gave for `x`. Any subset
            will do, in any shape of the right size. Constants are ignored.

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
        with self._context:
            program, batch, _ = self._batch(x if isinstance(x, tuple) else (x,))
            return _compare.compare(program, batch, tensors)

    def __repr__(self) -> str:
        return (
            f"<clquant.tflite.Model of {len(self._programs.graph.nodes)} operators, "
            f"match={self._programs.match!r}, on {self._context.device.name}>"
        )
