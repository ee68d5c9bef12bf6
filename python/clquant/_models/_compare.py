"""Finds the first tensor on which someone's dumps leave the model, and looks for the cause."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clquant._base._host import host_array
from clquant._explain import Explanation
from clquant._models._graph import BYTES, Tensor
from clquant._models._program import Program, by_tensor, prepare
from clquant._runtime._array import to_device

# Gives these tensors for the inputs that are compared, with the batch's axis in front.
Evaluate: TypeAlias = Callable[[Sequence[Tensor]], list[NDArray[Any]]]

_FAR_FEWER = 8  # times, which is no accident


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
    largest : float
        The greatest difference among that tensor's values.
    compared : int
        How many of the dumps are of tensors that the model takes or computes.
    place : int or None
        The index in the file of the operator that made that tensor.
    exact : bool
        Whether that tensor is exact. One that is not is named only if no exact one differs.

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
    largest: float = 0.0
    compared: int = 0
    place: int | None = None
    exact: bool = True

    @property
    def equal(self) -> bool:
        """Whether no dump differs."""
        return self.tensor is None

    def __repr__(self) -> str:
        return self._report


def _named(tensors: Sequence[Tensor], key: Any) -> Tensor:
    found = [each for each in tensors if key == (each.name if isinstance(key, str) else each.index)]
    found = found or [each for each in tensors if key in each._aliases]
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
        cure = f"If they are raw bytes, pass .view(np.{tensor.dtype})"
        if given.dtype.kind == "f" and tensor.scales.size == 1:
            coding = f"{tensor.scales[0]!s}, {tensor.zero_points[0]}, dtype=np.{tensor.dtype}"
            cure = f"If they are dequantized, pass clq.quantize(dump, {coding})"
        raise TypeError(
            f"compare: {tensor} is {tensor.dtype}, but its dump is {given.dtype} with values that "
            f"do not fit. {cure}"
        )
    return converted.reshape(shape)


def _differs(ours: NDArray[Any], theirs: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray((ours != theirs) & ((ours == ours) | (theirs == theirs)))


class _Difference(NamedTuple):
    values: int
    largest: float
    summary: str


def _other_forms(theirs: NDArray[Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    """What the dump says if it has been written in one of the other usual ways."""
    count, *shape = theirs.shape
    if len(shape) > 2:
        first, channels, *image = shape
        last = theirs.reshape(count, first, *image, channels)
        yield "its axis 1 comes last in the dump", np.moveaxis(last, -1, 2)
        ahead = theirs.reshape(count, first, shape[-1], *shape[1:-1])
        yield "its last axis comes second in the dump", np.moveaxis(ahead, 2, -1)
    if theirs.dtype.name in BYTES:
        yield (
            "the dump's codes are 128 off, as between int8 and uint8",
            (theirs.view(np.uint8) ^ 128).view(theirs.dtype),
        )


def _difference(ours: NDArray[Any], theirs: NDArray[Any]) -> _Difference | None:
    differs = _differs(ours, theirs)
    if not differs.any():
        return None
    first = tuple(np.argwhere(differs)[0].tolist())
    largest = np.abs(ours[differs].astype(np.float64) - theirs[differs]).max()
    summary = (
        f"{differs.sum()} of {differs.size} values differ, by {largest:g} at most. The first is "
        f"{theirs[first]!s} instead of {ours[first]!s}"
    )
    for form, values in _other_forms(theirs):
        if (left := _differs(ours, values).sum()) < differs.sum() // _FAR_FEWER:
            summary += f". {f'Only {left}' if left else 'None'} would differ if {form}"
    return _Difference(int(differs.sum()), float(largest), summary)


def _other_match(
    program: Program, tensor: Tensor, operands: list[NDArray[Any]], theirs: NDArray[Any]
) -> str | None:
    node = program.makers[tensor]
    for other in program.dialect.matches:
        if other == program.match:
            continue
        try:
            step = prepare(program.dialect, node, other)
        except ValueError:
            continue
        if step.known is None:
            ours = by_tensor(node, step, step.run(*map(to_device, operands)))[tensor]
            if not _differs(np.asarray(ours), theirs).any():
                return other
    return None


def _diagnosis(
    program: Program,
    evaluate: Evaluate,
    tensor: Tensor,
    dumps: Mapping[Tensor, NDArray[Any]],
    difference: _Difference,
) -> Comparison:
    node = program.makers[tensor]
    step, theirs = program.steps[node], dumps[tensor]
    operands = evaluate(step.reads) if step.reads else []
    match = _other_match(program, tensor, operands, theirs)
    explanation = step.explain(operands[0], theirs) if step.explain else None
    label = f" {node.label!r}" * bool(node.label)
    lines = [f"Operator {node.index}, {node.name}{label}, is the first to differ."]
    lines.append(f"In its {tensor}, {difference.summary}.")
    lines += [
        f"There is no dump of its input {each}, so the cause may lie in an earlier layer."
        for each in step.reads
        if each in program.makers and each not in dumps
    ]
    places = {node.index, *(program.makers[x].index for x in step.reads if x in program.makers)}
    floats = [each for each in program.graph.float_nodes if each.place in places]
    lines += [
        f"ONNX Runtime leaves {each.operator} {each.name!r} in float, since {each.reason}."
        for each in floats
    ]
    if any(each.operator in ("Conv", "Gemm", "ReduceMean", "ReduceSum") for each in floats):
        lines.append("Its sums are those of one thread. Dump with intra_op_num_threads = 1.")
    if match:
        lines.append(f'With match="{match}" this operator gives exactly those values.')
    elif tensor.exact:
        lines.append(program.dialect.no_match)
    else:
        lines.append(
            "That tensor is not exact: it follows a float step whose last bits may differ."
        )
    if explanation is not None and (explanation.matches or explanation.causes or not match):
        lines.append(str(explanation))
    report = "\n".join(lines)
    found = tensor.index, node.name, difference.values, match, explanation
    return Comparison(report, *found, difference.largest, len(dumps), node.index, tensor.exact)


def compare(
    program: Program, count: int, evaluate: Evaluate, tensors: Mapping[Any, Any]
) -> Comparison:
    if not isinstance(tensors, Mapping):
        raise TypeError(f"compare: tensors must map indexes or names to values: {tensors!r:.60}")
    graph, dumps = program.graph, {}
    for key, value in tensors.items():
        if key in graph.fused_away:
            continue
        tensor = _named(graph.tensors, key)
        if tensor in program.makers or tensor in graph.inputs:
            dumps[tensor] = _dump(tensor, value, (count, *tensor.shape))
    if not program.makers.keys() & dumps.keys():
        raise ValueError("compare: tensors holds none of the tensors that the model computes")

    in_order = [each for each in (*graph.inputs, *program.makers) if each in dumps]
    in_order.sort(key=lambda each: not each.exact)
    for tensor, ours in zip(in_order, evaluate(in_order), strict=True):
        difference = _difference(ours, dumps[tensor])
        if difference and tensor in program.makers:
            return _diagnosis(program, evaluate, tensor, dumps, difference)
        if difference:
            report = f"The other's input is not x. In {tensor}, {difference.summary}."
            return Comparison(
                report,
                tensor.index,
                None,
                difference.values,
                largest=difference.largest,
                compared=len(dumps),
            )
    if len(dumps) == 1:
        report = "The one tensor that was compared is equal."
    else:
        report = f"All {len(dumps)} tensors that were compared are equal."
    if skipped := len(graph.fused_away & tensors.keys()):
        report += f" Fusion removes {skipped} more of the dumps' tensors."
    return Comparison(report, compared=len(dumps))
