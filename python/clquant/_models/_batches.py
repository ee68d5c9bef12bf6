"""Checks a user's arrays against a model's inputs, and runs a graph over a batch in parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from clquant._graph import Executable
from clquant._models._graph import Tensor
from clquant._models._program import Program, Programs, joined_shape
from clquant._runtime._array import Array, empty, to_device
from clquant._runtime._context import Context


class Batch(NamedTuple):
    program: Program
    size: int  # how many inputs are joined in it
    context: Context | None  # that of its Arrays, if it has any


def _cure_for_type(tensor: Tensor, given: np.dtype[Any]) -> str:
    """A plain `astype` would wrap a picture's bright pixels, and the model would not tell."""
    converted = f".astype(np.{tensor.dtype})"
    if given.kind not in "biuf":
        return "Give an array of numbers for each of model.inputs, in that order"
    if given.kind == "f" and tensor.scales.size == 1:
        coding = f"{tensor.scale!s}, {tensor.zero_point}, dtype=np.{tensor.dtype}"
        return f"Use clq.quantize(x, {coding})"
    if {given.name, tensor.dtype.name} == {"int8", "uint8"}:
        sign = "-" if given == np.uint8 else "+"
        return f"To move all 256 codes into its range, use (x.astype(int) {sign} 128){converted}"
    if tensor.dtype.kind in "iu":
        limits = np.iinfo(tensor.dtype)
        return f"If its values are from {limits.min} to {limits.max}, convert it with {converted}"
    return f"Convert it with {converted}"


def _check_type(tensor: Tensor, x: np.ndarray | Array) -> None:
    types = x.dtype.name, tensor.dtype.name
    if types[0] != types[1] and types != ("float64", "float32"):
        cure = _cure_for_type(tensor, x.dtype)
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
        cure = "Give one such input, or several joined along the first axis"
        if (1, *shape) == tensor.shape:
            cure = "Add the first axis with x[None]"
        raise ValueError(f"model: the input {tensor} has shape {stored}, not {shape}. {cure}")
    return (first // each, *tensor.shape[:1], *given)


def checked(programs: Programs, arrays: Sequence[np.ndarray | Array]) -> Batch:
    inputs = programs.graph.inputs
    if len(arrays) != len(inputs):
        wanted = f"{len(inputs)} input{'s' * (len(inputs) != 1)}"
        listed = ", ".join(map(str, inputs))
        raise TypeError(f"model: it takes {wanted}, but got {len(arrays)}: {listed}")
    contexts = [x.context for x in arrays if isinstance(x, Array)]
    if not all(each._shares_arrays_with(contexts[0]) for each in contexts):
        raise ValueError("model: an input is in another context than the one before it")
    shapes = []
    for tensor, x in zip(inputs, arrays, strict=True):
        _check_type(tensor, x)
        shapes.append(_batch_shape(tensor, x.shape))
    counts = [shape[0] for shape in shapes]
    if len(set(counts)) > 1:
        raise ValueError(f"model: the inputs hold batches of different sizes, {counts}")
    program = programs.for_shapes(tuple(shape[1:] for shape in shapes))
    return Batch(program, counts[0], contexts[0] if contexts else None)


def is_as_graphs_take(tensor: Tensor, x: np.ndarray | Array) -> bool:
    return bool(x.ndim and x.dtype == tensor.dtype)


def _converted(tensor: Tensor, x: np.ndarray | Array) -> np.ndarray | Array:
    if x.dtype != tensor.dtype:
        values = np.asarray(x).astype(tensor.dtype)
        x = to_device(values) if isinstance(x, Array) else values
    return x if x.ndim else x[None]


@dataclass(frozen=True)
class InParts:
    """Runs a batch through a graph that takes `part` of its inputs at a time."""

    batch: Batch
    wanted: Sequence[Tensor]
    graph: Executable
    part: int

    def _cut(self, arrays: Sequence[Any], start: int) -> list[Any]:
        rows = [len(x) // self.batch.size for x in arrays]
        pairs = zip(arrays, rows, strict=True)
        return [x[start * each : (start + self.part) * each] for x, each in pairs]

    def __call__(self, arrays: Sequence[np.ndarray | Array]) -> list[Any]:
        program, size, context = self.batch
        allocate: Any = empty if context else np.empty
        with self.graph.context:
            inputs = list(map(_converted, program.graph.inputs, arrays))
            if self.part == size:
                return self.graph(inputs)
            results = [allocate(joined_shape(each, size), each.dtype) for each in self.wanted]
        # The last part overlaps the one before it, so that one graph serves them all.
        for start in (*range(0, size - self.part, self.part), size - self.part):
            self.graph(self._cut(inputs, start), out=self._cut(results, start))
        return results
