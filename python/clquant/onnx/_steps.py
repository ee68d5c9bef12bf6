"""What the families of ONNX's operators share. `_models/_steps.py` says what a step is.

A step's `fold` is given only where NumPy has ONNX Runtime's bits, or the step is not exact anyway.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clquant import nn
from clquant._models._graph import BYTES, Node, Tensor, require_types
from clquant._models._steps import Step, constant_beside
from clquant._ops.general import broadcast
from clquant._runtime._array import Array
from clquant.nn import _codes

EXACT, SATURATING, ALLOWING_INT8 = "onnxruntime", "onnxruntime_avx2", "onnxruntime_int8"
Prepare: TypeAlias = Callable[[Node, str], Step]


def known(node: Node, place: int) -> NDArray[Any] | None:
    """The value of an input that may be left out, but not computed."""
    tensor = node.optional(place)
    return None if tensor is None else node.constant(place, tensor.dtype.name)


def listed(node: Node, place: int, name: str) -> list[int] | None:
    """Integers that are an input, and in older operator sets an attribute."""
    if node.optional(place) is not None:
        return node.integers(place)
    return list(node.options[name]) if name in node.options else None


def scales(node: Node, place: int) -> NDArray[np.float32]:
    return node.constant(place, node.input(place).dtype.name).astype(np.float32)


def coding(node: Node, tensor: Tensor, scale_place: int) -> _codes.Coding:
    """That of bytes with one scale, whose zero point is the next input."""
    require_types([tensor], *BYTES)
    scale, zero_point = scales(node, scale_place), known(node, scale_place + 1)
    if scale.size != 1 or (zero_point is not None and zero_point.size != 1):
        raise ValueError(f"it has several scales or zero points for {tensor}, where it takes one")
    code = 0 if zero_point is None else zero_point.item()
    return _codes.coding(tensor.dtype.name, scale.item(), code, f"{tensor}: its")


def is_made_unsigned(node: Node, place: int) -> bool:
    """Whether the file has int8 at this input, which the session has turned into uint8."""
    places = node.options.get("unsigned")
    return isinstance(places, frozenset) and place in places


def flipped(x: Array) -> Array:
    """int8 as uint8, or the other way, so that the least code stays the least."""
    other = np.dtype(np.uint8 if x.dtype == np.int8 else np.int8)
    return nn.lookup(x, (np.arange(256) + np.iinfo(other).min).astype(other))


def as_unsigned(signed: _codes.Coding) -> _codes.Coding:
    return signed._replace(dtype="uint8", zero_point=signed.zero_point + 128)


def one_at_a_time(function: Callable[..., Sequence[Array]]) -> Callable[..., list[Array]]:
    """For a step in which each input of a batch has its own scale or zero point. The function's
    operands and results have a batch of one."""

    def run(*operands: Array) -> list[Array]:
        count = len(operands[0])
        if not count:  # only the shapes are wanted
            blanks = (constant_beside(x, np.ones((), x.dtype)) for x in operands)
            ones = (
                broadcast(x, (1, *like.shape[1:])) for x, like in zip(blanks, operands, strict=True)
            )
            return [each[:0] for each in function(*ones)]
        results = [function(*(x[at : at + 1] for x in operands)) for at in range(count)]
        return [
            nn.concatenate(each) if count > 1 else each[0] for each in zip(*results, strict=True)
        ]

    return run
