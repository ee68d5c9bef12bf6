"""Turns a Draft's names and calls into a model's tensors and nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes
from clquant._models._graph import Graph, Node, Tensor
from clquant.onnx import _signatures
from clquant.onnx._draft import Call, Draft

# The types of fewer bits than a byte, and those that hold their codes.
_NARROW = {f"{sign}int{bits}": f"{sign}int8" for sign in ("", "u") for bits in (2, 4)}


def tensor_of(index: int, name: str, dtype: np.dtype[Any], value: NDArray[Any] | None) -> Tensor:
    held = np.dtype(_NARROW.get(dtype.name, dtype))
    return Tensor(
        index,
        name,
        shape=() if value is None else value.shape,
        dtype=held,
        scales=np.empty(0, np.float32),
        zero_points=np.empty(0, np.int64),
        axis=0,
        data=None if value is None else value.astype(held, copy=False),
        _is_variable=False,
        _flaw=None if held.name in _dtypes.STORABLE else f"of the type {dtype}",
        _dialect="onnx",
        _is_sized=value is not None,
        _narrow=None if held == dtype else dtype,
    )


def node_of(draft: Draft, call: Call, tensors: Mapping[str, Tensor]) -> Node:
    return Node(
        call.place,
        call.operator,
        tuple(tensors[name] if name else None for name in call.inputs),
        tuple(tensors[name] for name in call.outputs if name),
        (),
        defaultdict(int, {"opset": draft.opset, **call.attributes}),
        label=call.name,
    )


def _as_declared(draft: Draft, tensor: Tensor) -> Tensor:
    if tensor.name not in draft.sizes:
        return tensor
    sizes = draft.sizes[tensor.name]
    shape = tuple(1 if size is None else size for size in sizes)
    open_axes = tuple(axis for axis, size in enumerate(sizes) if size is None)
    return replace(tensor, shape=shape, _dynamic_axes=open_axes, _is_sized=True)


def _with_fallback_shape(draft: Draft, tensor: Tensor) -> Tensor:
    """If its node is refused, those that follow can still be checked. All its axes count as open,
    since files often keep the shapes of an earlier input size."""
    if None in draft.sizes.get(tensor.name, (0, None))[1:]:
        return tensor
    declared = _as_declared(draft, tensor)
    return replace(declared, _dynamic_axes=tuple(range(len(declared.shape))))


def _channel_axis(call: Call) -> int:
    if call.operator in (_signatures.QUANTIZE, _signatures.DEQUANTIZE):
        return int(call.attributes.get("axis", 1))
    return 0 if call.operator == "QLinearConv" or call.attributes.get("transB") else -1


def _note_codings(draft: Draft, call: Call, tensors: dict[str, Tensor]) -> None:
    """For those who inspect the model. A step reads its own node's inputs."""
    for codes, scale in _signatures.coded(call.operator, len(call.inputs)):
        name = call.output if codes == _signatures.RESULT else call.input(codes)
        if name and call.input(scale) in draft.constants and not tensors[name].scales.size:
            scales = draft.constants[call.input(scale)].astype(np.float32).ravel()
            zero_points = draft.constants.get(call.input(scale + 1), np.zeros(1))
            tensors[name] = replace(
                tensors[name],
                scales=scales,
                zero_points=np.resize(zero_points.astype(np.int64), scales.size),
                axis=_channel_axis(call) if scales.size > 1 else 0,
            )


@np.errstate(all="ignore")
def graph_of(draft: Draft, inexact: frozenset[str]) -> Graph:
    calls = list(draft.calls())
    used = (name for call in calls for name in (*call.inputs, *call.outputs))
    names = dict.fromkeys(filter(None, (*draft.inputs, *used, *draft.outputs)))
    tensors = {
        name: tensor_of(index, name, draft.types[name], draft.constants.get(name))
        for index, name in enumerate(names)
    }
    needed = set()
    for call in calls:
        _note_codings(draft, call, tensors)
        needed |= set(map(call.input, _signatures.parameters(call.operator, len(call.inputs))))
    for name in draft.makers:
        tensor = replace(tensors[name], exact=name not in inexact)
        tensors[name] = _with_fallback_shape(draft, tensor)
    for name in draft.inputs:
        tensors[name] = replace(_as_declared(draft, tensors[name]), _is_parameter=name in needed)
    return Graph(
        tuple(tensors.values()),
        tuple(node_of(draft, call, tensors) for call in calls),
        tuple(tensors[name] for name in draft.inputs),
        tuple(tensors[name] for name in draft.outputs),
        fused_away=frozenset(draft.types.keys() - names),
    )
