"""A session's rewrites that remove a node, or make one of two."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant.onnx._draft import Call, Draft
from clquant.onnx._operators import ELEMENTWISE, OPERATORS
from clquant.onnx._signatures import DEQUANTIZE, QUANTIZE

_F = np.float32
_IDLE_IF_ALIKE = ("Cast", "Dropout", "Identity")
_NEUTRAL = {"Add": 0, "Div": 1, "Mul": 1, "Sub": 0}
_MOST_SHARED, _SHARED_TYPES = 8, ("float16", "float32", "int32", "int64")
_KEEPING_RANK = (*ELEMENTWISE, QUANTIZE, DEQUANTIZE, "Concat", "Slice", "Softmax", "Transpose")


def name_types(draft: Draft) -> None:
    for call in draft.calls("CastLike"):
        draft.swap(
            call,
            call.followed_by("Cast", call.inputs[:1], call.output, to=draft.types[call.output]),
        )


def _passed_on(draft: Draft, call: Call) -> str | None:
    """The input that a node gives unchanged."""
    first, value_of = call.input(0), draft.constants.get
    if call.operator in _NEUTRAL:
        for place in (1, 0) if call.operator in ("Add", "Mul") else (1,):
            if np.array_equal(value_of(call.input(place), []), _NEUTRAL[call.operator]):
                return None if call.output in draft.outputs else call.input(1 - place)
        return None
    if call.operator == "Expand":
        sizes = draft.fixed_sizes(first)
        return first if sizes is not None and sizes == draft.fixed_sizes(call.output) else None
    if call.operator == "Slice":
        bounds = {1: 0, 2: np.iinfo(np.int64).max} | ({4: 1} if call.input(4) else {})
        is_whole = all(np.all(value_of(call.input(at), -1) == bounds[at]) for at in bounds)
        return first if is_whole else None
    is_training = call.input(2) and np.any(value_of(call.input(2), True))
    is_masked = any(draft.readers(x) or x in draft.outputs for x in call.outputs[1:])
    is_alike = draft.types[first] == draft.types[call.output]
    return first if is_alike and not is_training and not is_masked else None


def remove_idle_nodes(draft: Draft) -> None:
    for name in [
        call.output for call in draft.calls(*_IDLE_IF_ALIKE, *_NEUTRAL, "Expand", "Slice")
    ]:
        call = draft.makers[name]
        source = _passed_on(draft, call)
        if not source:
            continue
        maker = None if draft.readers(name) else draft.makers.get(source)
        if name not in draft.outputs:
            draft.bypass(call, source)
        elif maker and maker.outputs == (source,) and draft.only_reader(source, call.operator):
            draft.remove(call)
            draft.swap(maker, maker.writing(name))
        else:
            draft.swap(call, call.followed_by("Identity", [source], name))


def _as_shared(draft: Draft, name: str) -> Hashable:
    """A session keeps one of the small constants that are equal, but only for some types."""
    value = draft.constants.get(name)
    if value is None or value.size > _MOST_SHARED or value.dtype.name not in _SHARED_TYPES:
        return name
    return value.dtype.name, value.shape, value.tobytes()


def merge_twins(draft: Draft) -> None:
    """Nodes that do the same to the same tensors become one. Each reader of a DequantizeLinear has
    been given its own, so those are never twins."""
    firsts: dict[Hashable, str] = {}
    for name in [call.output for call in draft.calls() if len(call.outputs) == 1]:
        call = draft.makers[name]
        follows_codes = any(draft.maker(each, DEQUANTIZE) for each in call.inputs)
        if call.operator == DEQUANTIZE or follows_codes or call.operator not in OPERATORS:
            continue
        attributes = repr(
            {key: np.asarray(x).tolist() for key, x in sorted(call.attributes.items())}
        )
        key = call.operator, attributes, *(_as_shared(draft, each) for each in call.inputs)
        if firsts.setdefault(key, name) != name and name not in draft.outputs:
            draft.bypass(call, firsts[key])


def join_reciprocals(draft: Draft) -> None:
    """`1 / x * y` becomes `y / x`."""
    for call in draft.calls("Div"):
        one, readers = draft.constants.get(call.input(0)), draft.readers(call.output)
        is_read_once = [each.operator for each in readers] == ["Mul"]
        if one is None or one.size != 1 or one.item() != 1:
            continue
        if is_read_once and call.output not in draft.outputs:
            [factor] = set(readers[0].inputs) - {call.output}
            draft.remove(call)
            draft.swap(readers[0], call.reading(0, factor).writing(readers[0].output))


def pads_with_zeros(draft: Draft, pad: Call) -> bool:
    value = draft.constants.get(pad.input(2), 0) if pad.input(2) else pad.attributes.get("value")
    return pad.attributes.get("mode", "constant") == "constant" and not np.any(value)


def join_pads(draft: Draft) -> None:
    """A Pad with zeros becomes the padding of the convolution that follows."""
    for pad in draft.calls("Pad"):
        reader = draft.only_reader(pad.output, "Conv")
        widths = np.asarray(draft.constants.get(pad.input(1), pad.attributes.get("pads", [])))
        is_plain = pads_with_zeros(draft, pad) and pad.input(2) not in (
            *draft.makers,
            *draft.inputs,
        )
        if not reader or not is_plain or pad.input(3) or widths.size < 6 or widths.size % 2:
            continue
        sides, attributes = widths.reshape(2, -1), reader.attributes
        if (
            sides[:, :2].any()
            or sides.min() < 0
            or attributes.get("auto_pad", "NOTSET") != "NOTSET"
        ):
            continue
        pads = (sides[:, 2:].ravel() + attributes.get("pads", 0)).tolist()
        draft.remove(pad)
        draft.swap(
            reader,
            replace(reader.reading(0, pad.input(0)), attributes={**attributes, "pads": pads}),
        )


def is_matrix(draft: Draft, name: str) -> bool:
    while name not in draft.sizes and (maker := draft.maker(name, *_KEEPING_RANK)):
        name = next((x for x in maker.inputs if x not in draft.constants), maker.input(0))
    if name in draft.constants:
        return draft.constants[name].ndim == 2
    if reshape := draft.maker(name, "Reshape"):
        return np.size(draft.constants.get(reshape.input(1), ())) == 2
    return len(draft.sizes.get(name, ())) == 2 or bool(draft.maker(name, "Flatten", "Gemm"))


def _constant_behind(draft: Draft, name: str) -> NDArray[Any] | None:
    """The constant, or the codes of one."""
    maker = draft.maker(name, DEQUANTIZE)
    return draft.constants.get(maker.input(0) if maker else name)


def _has_plain_bias(draft: Draft, product: Call, addend: str) -> bool:
    weights, bias = (_constant_behind(draft, name) for name in (product.input(1), addend))
    if weights is None or bias is None:
        return False
    return draft.types[addend] == _F and weights.ndim == 2 and bias.shape == weights.shape[1:]


def biased_products(draft: Draft) -> Iterator[tuple[Call, Call]]:
    """Each MatMul and Add that may become a Gemm. With more axes than two, sizes must be fixed."""
    for product in draft.calls("MatMul"):
        readers = draft.readers(product.output)
        is_added = [x.operator for x in readers] == ["Add"] and product.output not in draft.outputs
        if is_added and (is_matrix(draft, product.input(0)) or draft.is_fixed(product.input(0))):
            yield product, readers[0]


def join_biases(draft: Draft) -> None:
    for product, addition in biased_products(draft):
        [addend] = set(addition.inputs) - {product.output}
        if _has_plain_bias(draft, product, addend):
            inputs = (*product.inputs, addend)
            draft.remove(product)
            draft.swap(
                addition, product.followed_by("Gemm", inputs, addition.output, any_rank=True)
            )
