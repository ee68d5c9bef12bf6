"""Finds where a session may make a rewrite that clquant does not follow."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from clquant.onnx._draft import Call, Draft
from clquant.onnx._operators import ELEMENTWISE
from clquant.onnx._pairs import CARRIERS, Pair, pair_of
from clquant.onnx._shape_readers import fate, lasting_readers
from clquant.onnx._signatures import DEQUANTIZE, QUANTIZE
from clquant.onnx._simplifications import biased_products, is_matrix, pads_with_zeros

_PASSED_THROUGH = (DEQUANTIZE, "Cast", "Clip", "Dropout", "Identity", "Relu", "Transpose")
_FOLLOWING_BLOCKS = (*ELEMENTWISE, "BatchNormalization", "Concat", "GlobalMaxPool", "Resize")


def _follows_what_may_go(draft: Draft, last: Call, has_transposes: bool) -> bool:
    """A session removes transposes that cancel, even far apart, and then quantizes only once. It
    also moves a Transpose past a clamp, and can then fuse what is ahead."""
    call, passed = last, set()
    while maker := draft.maker(call.input(0), *_PASSED_THROUGH):
        call = maker
        passed.add(call.operator)
    if call.operator != DEQUANTIZE:
        return "Transpose" in passed and bool(passed & {"Clip", "Relu"})
    return "Transpose" in passed and has_transposes and len(_pairs_round(draft, call, last)) > 1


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


def _changes_its_pool(draft: Draft, pad: Call) -> bool:
    """It may become the pool's own padding, which no maximum sees and `ceil_mode` may cut."""
    pool = draft.only_reader(pad.output, "AveragePool", "MaxPool")
    if not pool or not pads_with_zeros(draft, pad):
        return False
    hides_zeros = pool.operator == "MaxPool" and draft.types[pad.output].kind != "u"
    return hides_zeros or bool(pool.attributes.get("ceil_mode"))


def _shares_with_a_shape(draft: Draft, call: Call) -> bool:
    """On the way to codes, it is its input's only reader once a session has removed a Shape."""
    name, ends = call.input(0), (QUANTIZE, "Clip", "Relu")
    is_carrier = call.operator in CARRIERS and not draft.maker(name, DEQUANTIZE)
    leads_to_codes = call.operator in ends or (is_carrier and draft.only_reader(call.output, *ends))
    return (
        bool(leads_to_codes)
        and len(draft.readers(name)) > 1
        and lasting_readers(draft, name, surely=True) == [call]
    )


def _may_change_nothing(draft: Draft, expand: Call) -> bool:
    """A session then removes it, and only shapes that the file does not store can tell."""
    name = expand.input(0)
    source = draft.makers[name].input(0) if draft.maker(name, DEQUANTIZE) else name
    is_told = None not in map(draft.fixed_sizes, (name, expand.output))
    is_computed = draft.types[name].kind == "f" and source not in draft.constants
    return is_computed and not is_told and draft.is_fixed(name)


def _may_become_unsigned(draft: Draft, call: Call) -> bool:
    """It is a matter of whether a Shape node goes."""
    back = draft.only_reader(call.output, DEQUANTIZE)
    if not back or draft.types[call.output] != np.int8:
        return False
    shapes = [each for each in draft.readers(back.output) if each.operator == "Shape"]
    is_unsure = any(not fate(draft, each).is_sure for each in shapes)
    return is_unsure and len(lasting_readers(draft, back.output, surely=True)) == 1


def _has_a_bias_of_mixed_scales(draft: Draft, call: Call) -> bool:
    """A session cannot fuse a float bias whose scale is a vector of one times a scalar."""
    makers = (draft.maker(name, DEQUANTIZE) for name in call.inputs[:2])
    ranks = [np.ndim(draft.constants.get(each.input(1), 0)) for each in makers if each]
    return ranks == [1, 0] and call.input(2) in draft.constants


def _may_be_rounded_from_behind(draft: Draft, call: Call) -> bool:
    """A session that carries a scale backwards can round an output of the model on its way."""
    if call.operator == DEQUANTIZE or call.output not in draft.outputs:
        return False
    carriers = [each for each in draft.readers(call.output) if each.operator in CARRIERS]
    while carriers and (later := draft.only_reader(carriers[0].output, *CARRIERS, "Clip", "Relu")):
        carriers = [later]
    return bool(carriers and draft.only_reader(carriers[0].output, QUANTIZE))


def _is_doubtful(draft: Draft, call: Call, has_transposes: bool, allows_int8: bool) -> bool:
    if _shares_with_a_shape(draft, call) or _may_be_rounded_from_behind(draft, call):
        return True
    if call.operator == "Conv":
        return _has_a_bias_of_mixed_scales(draft, call)
    if call.operator == "Expand":
        return _may_change_nothing(draft, call)
    if call.operator == QUANTIZE:
        has_unsure_type = not allows_int8 and _may_become_unsigned(draft, call)
        return has_unsure_type or _follows_what_may_go(draft, call, has_transposes)
    if call.operator == "Pad":
        return _changes_its_pool(draft, call)
    products = [each for name in call.inputs if (each := draft.maker(name, "MatMul"))]
    return call.operator == "Add" and any(
        _is_quantized_and_read(draft, name)
        for each in products
        if not is_matrix(draft, each.input(0))
        for name in (each.input(0), call.output)
    )


def _results_from(draft: Draft, is_doubtful: Callable[[Call], bool]) -> frozenset[str]:
    """Those of such nodes and of all that follow them, since fusion keeps only some."""
    names: set[str] = set()
    for call in draft.calls():
        if names.intersection(call.inputs) or is_doubtful(call):
            names.update(filter(None, call.outputs))
    return frozenset(names)


def doubtful_tensors(draft: Draft, *, allows_int8: bool) -> frozenset[str]:
    """In the graph as the file has it."""
    has_transposes = len(list(draft.calls("Transpose"))) > 1
    return _results_from(draft, lambda call: _is_doubtful(draft, call, has_transposes, allows_int8))


def after_unjoined_biases(draft: Draft) -> frozenset[str]:
    """Whether a session makes a Gemm of a product with any other addend depends on their shapes."""
    return _results_from(draft, {product for product, _ in biased_products(draft)}.__contains__)


def summed_in_blocks(draft: Draft) -> frozenset[str]:
    """A session may keep the channels of a float pool's result in blocks, whose size depends on the
    processor. Some of the nodes that follow then have other kernels. This gives their results."""
    blocked: set[str] = set()
    found = set()
    for call in draft.calls():
        follows = not blocked.isdisjoint(call.inputs)
        is_pool = (
            call.operator in ("AveragePool", "MaxPool") and draft.types[call.output].kind == "f"
        )
        if is_pool or (follows and call.operator in _FOLLOWING_BLOCKS):
            blocked.add(call.output)
        if call.operator == "GlobalAveragePool":
            differs = follows or call.input(0) in draft.inputs
        else:
            interpolates = call.operator == "Resize" and call.attributes.get("mode") == "linear"
            differs = follows and (interpolates or call.operator == "BatchNormalization")
        if differs:
            found.add(call.output)
    return frozenset(found)
