"""Checks a user's arrays against a model's inputs, and runs a graph over a batch in parts."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from clquant._graph import Executable
from clquant._models._graph import Tensor
from clquant._models._program import Program
from clquant._models._programs import Programs
from clquant._runtime._array import Array, empty, to_device
from clquant._runtime._context import Context


class Batch(NamedTuple):
    program: Program
    size: int  # how many inputs are joined in it
    context: Context | None  # that of its Arrays, if it has any


def in_order(
    tensors: Sequence[Tensor], inputs: Sequence[Any], named: Mapping[str, Any]
) -> Sequence[Any]:
    """A call's inputs, of which the last may be named, or all be in one mapping."""
    if len(inputs) == 1 and type(inputs[0]) is not np.ndarray and isinstance(inputs[0], Mapping):
        pairs = [*inputs[0].items(), *named.items()]
        inputs = ()
    elif named:
        pairs = list(named.items())
    else:
        return inputs
    places = {each.name: place for place, each in enumerate(tensors)}
    places |= {name: place for place, each in enumerate(tensors) for name in each._aliases}
    found = dict(enumerate(inputs))
    for name, value in pairs:
        if name not in places:
            raise TypeError(f"model: it has no input named {name!r}. The names are {list(places)}")
        if places[name] in found:
            raise TypeError(f"model: the input {tensors[places[name]]} is given twice")
        found[places[name]] = value
    if missing := [str(each) for place, each in enumerate(tensors) if place not in found]:
        raise TypeError(f"model: no value is given for the input {', '.join(missing)}")
    return [found[place] for place in sorted(found)]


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
    is_narrow = tensor._narrow is not None and x.dtype == tensor._narrow
    if types[0] != types[1] and types != ("float64", "float32") and not is_narrow:
        cure = _cure_for_type(tensor, x.dtype)
        raise TypeError(f"model: the input {tensor} is {tensor.dtype}, not {x.dtype}. {cure}")


def _whole_shape(tensor: Tensor, shape: tuple[int, ...]) -> tuple[int, ...]:
    """As `_batch_shape`, for an array that is one input whatever its first size."""
    sizes = enumerate(tensor.shape)
    wanted = tuple(-1 if axis in tensor._dynamic_axes else size for axis, size in sizes)
    if tensor._is_sized and not _fits(wanted, shape):
        cure = ". Add the first axis with x[None]" * _fits(wanted, (1, *shape))
        raise ValueError(f"model: the input {tensor} has shape {wanted}, not {shape}{cure}")
    return (1, *shape)


def _fits(wanted: Sequence[int], given: Sequence[int]) -> bool:
    pairs = zip(wanted, given, strict=True)
    return len(given) == len(wanted) and all(a in (-1, b) for a, b in pairs)


def _batch_shape(tensor: Tensor, shape: tuple[int, ...]) -> tuple[int, ...]:
    """How many inputs are joined in an array of this shape, and then the shape of one."""
    each, *rest = tensor.shape or (1,)
    first, *given = shape or (1,)
    wanted = [-1 if axis in tensor._dynamic_axes else size for axis, size in enumerate(rest, 1)]
    if not _fits(wanted, given) or not each or first % each:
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
        is_open = programs.dialect.keeps_apart is not None and 0 in tensor._dynamic_axes
        is_whole = is_open or tensor._is_parameter or not tensor._is_sized
        shapes.append((_whole_shape if is_whole else _batch_shape)(tensor, x.shape))
    counts = [shape[0] for shape in shapes]
    if len(set(counts)) > 1:
        raise ValueError(f"model: the inputs hold batches of different sizes, {counts}")
    pairs = zip(inputs, arrays, strict=True)
    parameters = [
        np.asarray(x).astype(each.dtype).tobytes() for each, x in pairs if each._is_parameter
    ]
    program = programs.for_shapes(tuple(shape[1:] for shape in shapes), tuple(parameters))
    return Batch(program, counts[0], contexts[0] if contexts else None)


def separated(programs: Programs, batch: Batch) -> Batch:
    """One input with an open first axis as many inputs, if that gives the same results. It can
    then run in parts."""
    whole, inputs = batch.program, batch.program.graph.inputs
    size = inputs[0].shape[0] if inputs[0].shape else 1
    are_open = all(0 in each._dynamic_axes and not each._is_parameter for each in inputs)
    if batch.size != 1 or size < 2 or not are_open or not whole.keeps_apart(size):
        return batch
    with contextlib.suppress(ValueError):
        single = programs.for_one_of_several(tuple(each.shape for each in inputs))
        pairs = zip(whole.graph.tensors, single.graph.tensors, strict=True)
        if single.keeps_apart(1) and all(a.shape[1:] == b.shape[1:] for a, b in pairs):
            return Batch(single, size, batch.context)
    return batch


def is_as_graphs_take(tensor: Tensor, x: np.ndarray | Array) -> bool:
    return bool(x.ndim and x.dtype == tensor.dtype)


def _converted(tensor: Tensor, x: np.ndarray | Array) -> np.ndarray | Array:
    if x.dtype != tensor.dtype:
        values = np.asarray(x).astype(tensor.dtype)
        x = to_device(values) if isinstance(x, Array) else values
    return x if x.ndim else x[None]


def _in_file_type(tensor: Tensor, x: np.ndarray | Array) -> np.ndarray | Array:
    """A device has no type of fewer bits than a byte."""
    return x if tensor._narrow is None or isinstance(x, Array) else x.astype(tensor._narrow)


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
        return list(map(_in_file_type, self.wanted, self._results(arrays)))

    def _results(self, arrays: Sequence[np.ndarray | Array]) -> list[Any]:
        program, size, context = self.batch
        allocate: Any = empty if context else np.empty
        with self.graph.context:
            inputs = list(map(_converted, program.graph.inputs, arrays))
            if self.part == size:
                return self.graph(inputs)
            results = [
                allocate(program.result_shape(each, size), each.dtype) for each in self.wanted
            ]
        # The last part overlaps the one before it, so that one graph serves them all.
        for start in (*range(0, size - self.part, self.part), size - self.part):
            places = zip(self._cut(results, start), self.graph.recording.outputs, strict=True)
            out = [place.reshape(spec.shape) for place, spec in places]
            self.graph(self._cut(inputs, start), out=out)
        return results
