"""Finds the first tensor on which someone's dumps leave the model, and looks for the cause."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant._base._host import host_array
from clquant._explain import Explanation
from clquant._runtime._array import Array
from clquant.tflite._graph import Tensor
from clquant.tflite._program import Program, Visit, prepare, run_step
from clquant.tflite._steps import MATCHES


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `Model.compare` found. Printing it gives the report.

    Attributes
    ----------
    tensor : int or None
        The index of the first tensor that differs.
    operator : str or None
        The name of the operator that made it.
    differing : int
        How many of its values differ.
    match : str or None
        The argument of `load` under which that operator gives the other's values, if there is one.
    explanation : Explanation or None
        What `clq.explain` says of an 8-bit convolution or fully connected layer.

    Examples
    --------
    >>> from clquant import tflite
    >>> model = tflite.load("classifier.tflite")
    >>> images = np.zeros((2, 8, 8, 3), np.int8)
    >>> comparison = model.compare(images, model.trace(images))
    >>> comparison.equal, comparison.tensor
    (True, None)
    """

    _report: str
    tensor: int | None = None
    operator: str | None = None
    differing: int = 0
    match: str | None = None
    explanation: Explanation | None = None

    @property
    def equal(self) -> bool:
        """Whether no dump differs."""
        return self.tensor is None

    def __repr__(self) -> str:
        return self._report


def _named(tensors: Sequence[Tensor], key: Any) -> Tensor:
    found = [each for each in tensors if key == (each.name if isinstance(key, str) else each.index)]
    if len(found) != 1:
        raise ValueError(
            f"compare: {key!r} is the index or name of {len(found) or 'none'} of the model's "
            "tensors. model.tensors lists them"
        )
    return found[0]


def _dump(tensor: Tensor, value: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    given = host_array(value, f"compare: the dump of {tensor}")
    if given.size != math.prod(shape):
        raise ValueError(
            f"compare: {tensor} has {math.prod(shape)} values for this input, but its dump has "
            f"shape {given.shape}"
        )
    with np.errstate(invalid="ignore", over="ignore"):
        converted = given.astype(tensor.dtype)
    if tensor.dtype.kind != "f" and not np.array_equal(converted, given):
        raise TypeError(
            f"compare: {tensor} is {tensor.dtype}, but its dump is {given.dtype} with values that "
            f"do not fit. If they are raw bytes, pass .view(np.{tensor.dtype})"
        )
    return converted.reshape(shape)


def _differs(ours: NDArray[Any], theirs: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray((ours != theirs) & ((ours == ours) | (theirs == theirs)))


class _Difference(NamedTuple):
    values: int
    summary: str


def _difference(ours: NDArray[Any], theirs: NDArray[Any]) -> _Difference | None:
    differs = _differs(ours, theirs)
    if not differs.any():
        return None
    first = tuple(np.argwhere(differs)[0].tolist())
    largest = np.abs(ours[differs].astype(np.float64) - theirs[differs]).max()
    return _Difference(
        int(differs.sum()),
        f"{differs.sum()} of {differs.size} values differ, by {largest:g} at most. The first is "
        f"{theirs[first]!s} instead of {ours[first]!s}",
    )


def _other_match(
    program: Program, visit: Visit, tensor: Tensor, theirs: NDArray[Any]
) -> str | None:
    (other,) = set(MATCHES) - {program.match}
    try:
        step = prepare(visit.node, other)
    except ValueError:
        return None
    ours = run_step(visit.node, step, visit.operands)[tensor].numpy()
    return None if _differs(ours, theirs).any() else other


def _diagnosis(
    program: Program,
    visit: Visit,
    tensor: Tensor,
    theirs: NDArray[Any],
    difference: _Difference,
    missing: set[Tensor],
) -> Comparison:
    """`missing` are the computed tensors that have no dump."""
    node, step = visit.node, program.steps[visit.node]
    match = _other_match(program, visit, tensor, theirs)
    explanation = step.explain(visit.operands[0], theirs) if step.explain else None
    lines = [f"Operator {node.index}, {node.name}, is the first to differ."]
    lines.append(f"In its {tensor}, {difference.summary}.")
    lines += [
        f"There is no dump of its input {each}, so the cause may lie in an earlier layer."
        for each in step.reads
        if each in missing
    ]
    if match:
        lines.append(f'With match="{match}" this operator gives exactly those values.')
    else:
        lines.append(
            "Neither LiteRT's reference kernel nor its default delegate gives those values."
        )
    if explanation is not None:
        lines.append(str(explanation))
    report = "\n".join(lines)
    return Comparison(report, tensor.index, node.name, difference.values, match, explanation)


def compare(program: Program, batch: list[Array], tensors: Mapping[Any, Any]) -> Comparison:
    if not isinstance(tensors, Mapping):
        raise TypeError(f"compare: tensors must map indexes or names to values: {tensors!r:.60}")
    graph = program.graph
    made = {each for node, step in program.steps.items() for each in (*node.outputs, *step.states)}
    dumps = {}
    for key, value in tensors.items():
        tensor = _named(graph.tensors, key)
        if tensor in made or tensor in graph.inputs:
            dumps[tensor] = _dump(tensor, value, (len(batch[0]), *tensor.shape))
    if not made & dumps.keys():
        raise ValueError("compare: tensors holds none of the tensors that the model computes")

    for tensor, value in zip(graph.inputs, batch, strict=True):
        if tensor in dumps and (difference := _difference(value.numpy(), dumps[tensor])):
            report = f"The other's input is not x. In {tensor}, {difference.summary}."
            return Comparison(report, tensor.index, None, difference.values)

    for visit in program.walk(program.start(batch)):
        for tensor in filter(dumps.__contains__, visit.made):
            if difference := _difference(visit.made[tensor].numpy(), dumps[tensor]):
                missing = made - dumps.keys()
                return _diagnosis(program, visit, tensor, dumps[tensor], difference, missing)
    return Comparison(f"All {len(dumps)} tensors that were compared are equal.")
