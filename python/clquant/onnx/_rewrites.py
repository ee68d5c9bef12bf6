"""ONNX Runtime's rewrites ahead of fusion, as far as they change bits or what fuses."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant.onnx._draft import Call, Draft
from clquant.onnx._folding import fold_constants
from clquant.onnx._operators import ELEMENTWISE
from clquant.onnx._signatures import DEQUANTIZE, QUANTIZE

_F = np.float32
# ONNX Runtime carries a tensor's scale and zero point across these.
_CARRIERS = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_KEEPING_RANK = (*ELEMENTWISE, QUANTIZE, DEQUANTIZE, "Concat", "Slice", "Softmax", "Transpose")


class Pair(NamedTuple):
    """The one scale and zero point of a QuantizeLinear or a DequantizeLinear."""

    dtype: np.dtype[Any]
    scale: np.float32
    zero_point: int

    def limits(self) -> tuple[int, int]:
        return np.iinfo(self.dtype).min, np.iinfo(self.dtype).max


def pair_of(draft: Draft, call: Call) -> Pair | None:
    """None unless both are single constants, for floats of 32 bits and codes of 8 or 16."""
    dtype = draft.types[call.output if call.operator == QUANTIZE else call.input(0)]
    scale = draft.constants.get(call.input(1))
    zero_point = draft.constants.get(call.input(2)) if call.input(2) else np.zeros(())
    if scale is None or zero_point is None or (scale.size, zero_point.size) != (1, 1):
        return None
    is_plain = scale.dtype == _F and dtype.name in ("int8", "uint8", "int16", "uint16")
    return Pair(dtype, _F(scale.item()), int(zero_point.item())) if is_plain else None


def _remove_idle_nodes(draft: Draft) -> None:
    for name in [call.output for call in draft.calls("Cast", "Dropout", "Identity")]:
        call = draft.makers[name]
        source = call.input(0)
        is_training = call.input(2) and np.any(draft.constants.get(call.input(2), True))
        is_masked = any(draft.readers(x) or x in draft.outputs for x in call.outputs[1:])
        if draft.types[source] != draft.types[name] or is_training or is_masked:
            continue
        maker = draft.makers.get(source)
        if name not in draft.outputs:
            draft.bypass(call, source)
        elif maker and maker.outputs == (source,) and draft.only_reader(source, call.operator):
            draft.remove(call)
            draft.swap(maker, maker.writing(name))
        else:
            draft.swap(call, call.followed_by("Identity", [source], name))


def _join_pads(draft: Draft) -> None:
    """A Pad with zeros becomes the padding of the convolution that follows."""
    for pad in draft.calls("Pad"):
        reader = draft.only_reader(pad.output, "Conv")
        widths = np.asarray(draft.constants.get(pad.input(1), pad.attributes.get("pads", [])))
        value = (
            draft.constants.get(pad.input(2), 1) if pad.input(2) else pad.attributes.get("value")
        )
        is_plain = pad.attributes.get("mode", "constant") == "constant" and not np.any(value)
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


def _overlap(first: Pair, second: Pair) -> Pair:
    low, high = first.limits()
    least, greatest = (
        choose(_F(code - each.zero_point) * each.scale for each in (first, second))
        for choose, code in ((max, low), (min, high))
    )
    scale = (greatest - least) / _F(high - low)
    zero_point = float(np.nan_to_num(_F(low) - least / scale))
    return Pair(
        first.dtype, scale, int(np.clip(zero_point + np.copysign(0.5, zero_point), low, high))
    )


def _joined_with_next_pair(draft: Draft, first: Call) -> bool:
    back = draft.only_reader(first.output, DEQUANTIZE)
    second = back and draft.only_reader(back.output, QUANTIZE)
    if not back or not second or second.output in draft.outputs:
        return False
    ends = draft.readers(second.output)
    outer, inner = pair_of(draft, first), pair_of(draft, second)
    if not outer or not inner or outer.dtype != inner.dtype or pair_of(draft, back) != outer:
        return False
    if any(each.operator != DEQUANTIZE or pair_of(draft, each) != inner for each in ends):
        return False
    joint = outer if outer == inner else _overlap(outer, inner)
    scale = draft.new_constant(f"{first.output}_scale", joint.scale)
    zero_point = draft.new_constant(
        f"{first.output}_zero_point", joint.dtype.type(joint.zero_point)
    )
    draft.remove(back, second)
    draft.swap(first, replace(first, inputs=(first.input(0), scale, zero_point)))
    for each in ends:
        draft.swap(each, replace(each, inputs=(first.output, scale, zero_point)))
    return True


def _join_double_pairs(draft: Draft) -> bool:
    """Quantizing twice in a row becomes quantizing once, to the range that both cover."""
    return sum(_joined_with_next_pair(draft, call) for call in draft.calls(QUANTIZE)) > 0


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


def _join_biases(draft: Draft) -> None:
    """A MatMul and an Add become a Gemm. With more than two axes, that needs fixed sizes."""
    is_fixed = all(None not in draft.sizes.get(name, [None]) for name in draft.inputs)
    for product in draft.calls("MatMul"):
        readers = draft.readers(product.output)
        if [each.operator for each in readers] != ["Add"] or product.output in draft.outputs:
            continue
        [addend] = set(readers[0].inputs) - {product.output}
        weights, bias = (_constant_behind(draft, name) for name in (product.input(1), addend))
        if weights is None or bias is None or weights.ndim != 2 or bias.shape != weights.shape[1:]:
            continue
        if draft.types[addend] == _F and (is_fixed or is_matrix(draft, product.input(0))):
            inputs = (*product.inputs, addend)
            draft.remove(product)
            draft.swap(
                readers[0], product.followed_by("Gemm", inputs, readers[0].output, any_rank=True)
            )


def _through_codes(draft: Draft, like: Call, source: str, result: str) -> None:
    """Makes `result` of `source` by a QuantizeLinear and a DequantizeLinear."""
    dtype = draft.types[like.output if like.operator == QUANTIZE else like.input(0)]
    codes = draft.fresh(f"{result}_codes", dtype)
    draft.add(like.followed_by(QUANTIZE, (source, *like.inputs[1:]), codes))
    draft.add(like.followed_by(DEQUANTIZE, (codes, *like.inputs[1:]), result))


def _carry_forward(draft: Draft) -> None:
    for name in [call.output for call in draft.calls(*_CARRIERS)]:
        call = draft.makers[name]
        before = draft.maker(call.input(0), DEQUANTIZE)
        if not before or not pair_of(draft, before) or before.input(0) in draft.constants:
            continue
        if not any(each.operator == QUANTIZE for each in draft.readers(name)):
            inner = draft.fresh(f"{name}_floats", draft.types[name])
            draft.swap(call, call.writing(inner))
            _through_codes(draft, before, inner, name)


def _carry_backward(draft: Draft) -> None:
    for name in reversed([call.output for call in draft.calls(*_CARRIERS)]):
        call, after = draft.makers[name], draft.only_reader(name, QUANTIZE)
        source = call.input(0)
        if not after or not pair_of(draft, after) or draft.maker(source, DEQUANTIZE):
            continue
        if source not in draft.makers or draft.only_reader(source, call.operator):
            inner = draft.fresh(f"{source}_rounded", draft.types[source])
            draft.swap(call, call.reading(0, inner))
            _through_codes(draft, after, source, inner)


def _ends_in_codes(draft: Draft, call: Call) -> bool:
    while activation := draft.only_reader(call.output, "Clip", "Relu"):
        call = activation
    return draft.only_reader(call.output, QUANTIZE) is not None


def _with_coded_weights(draft: Draft, call: Call) -> Call:
    name = call.input(1)
    least, greatest = draft.constants[name].min(initial=0), draft.constants[name].max(initial=0)
    scale = _F(1) if least == greatest else (greatest - least) / _F(255)
    zero_point = np.rint(np.clip(_F(-128) - least / scale, -128, 127)).astype(np.int8)
    pair = (
        draft.new_constant(f"{name}_scale", scale),
        draft.new_constant(f"{name}_zero_point", zero_point),
    )
    codes = draft.fresh(f"{name}_codes", zero_point.dtype)
    rounded = draft.fresh(f"{name}_rounded", draft.types[name])
    draft.add(call.followed_by(QUANTIZE, (name, *pair), codes))
    draft.add(call.followed_by(DEQUANTIZE, (codes, *pair), rounded))
    return draft.swap(call, call.reading(1, rounded))


def _code_bias(draft: Draft, call: Call, input_scale: np.float32) -> None:
    name, weights = call.input(2), draft.makers[call.input(1)]
    bias, scales = draft.constants[name], draft.constants.get(weights.input(1))
    if scales is None or weights.attributes.get("block_size"):
        return
    if scales.size > 1:
        axis = int(call.operator == "Gemm" and not call.attributes.get("transB"))
        rank = np.ndim(draft.constants.get(weights.input(0), [[]]))
        if scales.shape != bias.shape or weights.attributes.get("axis", 1) % rank != axis:
            return
    product = input_scale * scales
    codes = draft.new_constant(f"{name}_codes", np.rint(bias / product).astype(np.int32))
    rounded = draft.fresh(f"{name}_rounded", bias.dtype)
    inputs = codes, draft.new_constant(f"{name}_scale", product)
    draft.add(call.followed_by(DEQUANTIZE, inputs, rounded, axis=0))
    draft.swap(call, call.reading(2, rounded))


def _code_constants(draft: Draft) -> None:
    """A product between codes gets codes for its float weights and bias too."""
    for call in draft.calls("Conv", "ConvTranspose", "Gemm"):
        before = draft.maker(call.input(0), DEQUANTIZE)
        pair = before and pair_of(draft, before)
        bias = draft.constants.get(call.input(2))
        if (
            not pair
            or not _ends_in_codes(draft, call)
            or (call.input(2) and (bias is None or bias.ndim != 1))
        ):
            continue
        if call.input(1) in draft.constants and draft.types[call.input(1)] == _F:
            call = _with_coded_weights(draft, call)
        if bias is not None and draft.maker(call.input(1), DEQUANTIZE):
            _code_bias(draft, call, pair.scale)


def _clip_bounds(draft: Draft, call: Call) -> list[Any]:
    """None for one that is not constant."""
    return [
        draft.constants.get(call.input(at)) if call.input(at) else call.attributes.get(name, usual)
        for at, name, usual in ((1, "min", -np.inf), (2, "max", np.inf))
    ]


def _remove_idle_clamps(draft: Draft) -> None:
    """Those that a QuantizeLinear's own limits make needless."""
    for name in reversed([call.output for call in draft.calls("Clip", "Relu")]):
        call, after = draft.makers[name], draft.only_reader(name, QUANTIZE)
        pair = after and pair_of(draft, after)
        bounds = [0, np.inf] if call.operator == "Relu" else _clip_bounds(draft, call)
        if not pair or any(each is None or np.size(each) != 1 for each in bounds):
            continue
        low, high = (np.rint(_F(np.ravel(x)[0]) / pair.scale) + pair.zero_point for x in bounds)
        if low <= pair.limits()[0] and high >= pair.limits()[1]:
            draft.bypass(call, call.input(0))


@np.errstate(all="ignore")
def rewrite(draft: Draft) -> None:
    _remove_idle_nodes(draft)
    fold_constants(draft, keeps_codes=True)
    _join_pads(draft)
    _join_double_pairs(draft)
    _join_biases(draft)
    _carry_forward(draft)
    _carry_backward(draft)
    _code_constants(draft)
    fold_constants(draft, keeps_codes=True)
    while _join_double_pairs(draft):
        pass
    _remove_idle_clamps(draft)
