"""A loaded model, and the step between a user's arrays and a batch on the device."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from clquant._runtime._array import Array, to_device
from clquant._runtime._call import one_or_all
from clquant._runtime._context import current_context
from clquant.tflite import _compare, _file
from clquant.tflite._compare import Comparison
from clquant.tflite._graph import Tensor
from clquant.tflite._program import Program
from clquant.tflite._steps import MATCHES


def load(path: str | os.PathLike[str] | bytes, *, match: str = "reference") -> Model:
    """Read a .tflite file, or its bytes, and put its weights on the current device.

    The model gives the same bits as LiteRT's reference kernels, or with `match="xnnpack"` as its
    default delegate. A ValueError lists every operator that cannot be run.
    """
    if match not in MATCHES:
        raise ValueError(f"load: match must be one of {MATCHES}, not {match!r}")
    if isinstance(path, bytes | bytearray | memoryview):
        content, source = bytes(path), "the model"
    else:
        content, source = Path(path).read_bytes(), os.fspath(path)
    return Model(Program(_file.read(content, source), match, source))


def _count(tensor: Tensor, x: Any) -> int:
    """How many inputs are joined in x."""
    types = x.dtype.name, tensor.dtype.name
    if types[0] != types[1] and types != ("float64", "float32"):
        cure = f"Convert it with .astype(np.{tensor.dtype})"
        if x.dtype.kind == "f" and tensor.scales.size == 1:
            cure = (
                f"Use clq.quantize(x, {tensor.scale!s}, {tensor.zero_point}, "
                f"dtype=np.{tensor.dtype})"
            )
        raise TypeError(f"model: the input {tensor} is {tensor.dtype}, not {x.dtype}. {cure}")
    each, *rest = tensor.shape or (1,)
    first, *given = x.shape or (1,)
    if given != rest or not each or first % each:
        raise ValueError(
            f"model: the input {tensor} has shape {tensor.shape}, not {x.shape}. Give one such "
            "input, or several joined along the first axis"
        )
    return int(first // each)


def _joined(value: Array, on_device: bool) -> Any:
    count, each, *rest = value.shape if value.ndim > 1 else (len(value), 1)
    return (value if on_device else value.numpy()).reshape(count * each, *rest)


class Model:
    """A .tflite model on a device, from `load`.

    `model(x)` takes and gives the model's own types: one array for each input, and the output or a
    tuple of them. Every call starts from a fresh state. For a batch, join inputs along their first
    axis; the results are joined likewise. If an input is a `clq.Array`, so are the results.
    """

    def __init__(self, program: Program) -> None:
        self._program, self._context = program, current_context()

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self._program.graph.inputs

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self._program.graph.outputs

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """All of them, in the order of their indexes."""
        return self._program.graph.tensors

    def _batch(self, inputs: Sequence[Any]) -> tuple[list[Array], bool]:
        """The inputs as steps take them, and whether results stay on the device."""
        if len(inputs) != len(self.inputs):
            raise TypeError(
                f"model: it takes {len(self.inputs)} inputs, but got {len(inputs)}: "
                + ", ".join(map(str, self.inputs))
            )
        resident = [x for x in inputs if isinstance(x, Array)]
        if any(x.context is not self._context for x in resident):
            raise ValueError("model: an input is in another context than the one that loaded it")
        arrays = [x if isinstance(x, Array) else np.asarray(x) for x in inputs]
        counts = list(map(_count, self.inputs, arrays))
        if len(set(counts)) > 1:
            raise ValueError(f"model: the inputs hold batches of different sizes, {counts}")
        batch = [
            to_device(x if x.dtype == tensor.dtype else np.asarray(x).astype(tensor.dtype)).reshape(
                counts[0], *tensor.shape
            )
            for tensor, x in zip(self.inputs, arrays, strict=True)
        ]
        return batch, bool(resident)

    def __call__(self, *inputs: ArrayLike | Array) -> Any:
        with self._context:
            batch, on_device = self._batch(inputs)
            values = self._program.start(batch)
            deque(self._program.walk(values), maxlen=0)
            return one_or_all([_joined(values[tensor], on_device) for tensor in self.outputs])

    def trace(self, *inputs: ArrayLike | Array) -> dict[int, Any]:
        """Each tensor's value by its index: constants, inputs, then the rest as they are made.

        A constant is the file's own read-only NumPy array, once for the whole batch. A variable
        has its last value.
        """
        with self._context:
            batch, on_device = self._batch(inputs)
            values = dict(zip(self.inputs, batch, strict=True))
            for _, _, made in self._program.walk(self._program.start(batch)):
                values.update(made)
            constants = {each.index: each.data for each in self.tensors if each.data is not None}
            return constants | {each.index: _joined(values[each], on_device) for each in values}

    def compare(self, x: Any, tensors: Mapping[Any, ArrayLike | Array]) -> Comparison:
        """Name the first layer whose output differs from another runtime's or a chip's, and why.

        `tensors` maps indexes or names to the values that the other gave for `x`, which is the
        input or a tuple of the inputs. Any subset will do, in any shape of the right size.
        """
        with self._context:
            batch, _ = self._batch(x if isinstance(x, tuple) else (x,))
            return _compare.compare(self._program, batch, tensors)

    def __repr__(self) -> str:
        return (
            f"<clquant.tflite.Model of {len(self._program.steps)} operators, "
            f"match={self._program.match!r}, on {self._context.device.name}>"
        )
