"""Finds where a session may make a rewrite that clquant does not follow."""

from __future__ import annotations

from clquant.onnx._draft import Call, Draft
from clquant.onnx._rewrites import Pair, is_matrix, pair_of
from clquant.onnx._signatures import DEQUANTIZE, QUANTIZE

_PASSED_THROUGH = (DEQUANTIZE, "Cast", "Clip", "Dropout", "Identity", "Relu", "Transpose")


def _changes_scale_at_transpose(draft: Draft, last: Call) -> bool:
    """A session removes transposes that cancel, even far apart, and then quantizes only once."""
    call, is_transposed = last, False
    while maker := draft.maker(call.input(0), *_PASSED_THROUGH):
        call, is_transposed = maker, is_transposed or maker.operator == "Transpose"
    return (
        is_transposed and call.operator == DEQUANTIZE and len(_pairs_round(draft, call, last)) > 1
    )


def _pairs_round(draft: Draft, first: Call, last: Call) -> set[Pair | None]:
    """Theirs, and those of any quantizing straight before or after them."""
    before = draft.maker(first.input(0), QUANTIZE)
    earlier = before and draft.maker(before.input(0), DEQUANTIZE)
    back = draft.only_reader(last.output, DEQUANTIZE)
    later = back and draft.only_reader(back.output, QUANTIZE)
    return {pair_of(draft, each) for each in (earlier, first, last, later) if each}


def _is_quantized_and_read(draft: Draft, name: str) -> bool:
    readers = [each.operator for each in draft.readers(name)]
    return QUANTIZE in readers and len(readers) + (name in draft.outputs) > 1


def _is_doubtful(draft: Draft, call: Call, has_transposes: bool) -> bool:
    if call.operator == QUANTIZE:
        return has_transposes and _changes_scale_at_transpose(draft, call)
    if call.operator == "Pad":  # it becomes the pool's own padding
        return draft.only_reader(call.output, "AveragePool", "MaxPool") is not None
    products = [each for name in call.inputs if (each := draft.maker(name, "MatMul"))]
    return call.operator == "Add" and any(
        _is_quantized_and_read(draft, name)
        for each in products
        if not is_matrix(draft, each.input(0))
        for name in (each.input(0), call.output)
    )


def doubtful_tensors(draft: Draft) -> frozenset[str]:
    """The results of those nodes and of all that follow them, since fusion keeps only some."""
    names: set[str] = set()
    has_transposes = len(list(draft.calls("Transpose"))) > 1
    for call in draft.calls():
        if names.intersection(call.inputs) or _is_doubtful(draft, call, has_transposes):
            names.update(filter(None, call.outputs))
    return frozenset(names)
