"""A session's rewrites of the constants that a node between codes reads."""

from __future__ import annotations

import numpy as np

from clquant.onnx._draft import Call, Draft
from clquant.onnx._pairs import pair_of
from clquant.onnx._signatures import DEQUANTIZE, QUANTIZE

_F = np.float32


def transpose_weights(draft: Draft) -> None:
    """Ahead of their DequantizeLinear, where exporters of trained ranges leave that after it."""
    for call in draft.calls("Transpose"):
        before = draft.maker(call.input(0), DEQUANTIZE)
        codes = draft.constants.get(before.input(0)) if before else None
        if not before or codes is None or before.attributes.get("block_size"):
            continue
        order = list(call.attributes.get("perm", []))
        if codes.ndim and sorted(order) == list(range(codes.ndim)):
            turned = draft.new_constant(f"{call.output}_codes", codes.transpose(order))
            axis = order.index(before.attributes.get("axis", 1) % codes.ndim)
            inputs = turned, *before.inputs[1:]
            draft.swap(call, call.followed_by(DEQUANTIZE, inputs, call.output, axis=axis))
    draft.prune()


def _ends_in_codes(draft: Draft, call: Call) -> bool:
    # A Gemm made of a MatMul may have a Reshape after it, and an output stops codes at that.
    reader = draft.only_reader if call.attributes.get("any_rank") else draft.only_node_reading
    while activation := reader(call.output, "Clip", "Relu"):
        call = activation
    return reader(call.output, QUANTIZE) is not None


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


def code_constants(draft: Draft) -> None:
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


def round_chosen_scalars(draft: Draft) -> None:
    """A Where between codes gets its scalar as an end of the codes times a scale."""
    for call in draft.calls("Where"):
        after = draft.only_reader(call.output, QUANTIZE)
        for place in (1, 2):
            value = draft.constants.get(call.input(place))
            before = draft.maker(call.input(3 - place), DEQUANTIZE)
            pair = before and before.input(2) and pair_of(draft, before)
            if not after or not pair or value is None or value.ndim or value.dtype != _F:
                continue
            if draft.types[after.output] == pair.dtype:
                low, high = pair.limits()
                steps = _F((high if value > 0 else low) - (0 if low else high // 2))
                rounded = draft.new_constant(f"{call.output}_scalar", value / steps * steps)
                draft.swap(call, call.reading(place, rounded))
