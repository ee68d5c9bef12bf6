"""Puts on codes the nodes that ONNX Runtime leaves in float between codes, with the same bits."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from clquant._models._graph import BYTES
from clquant.nn._codes import RATIO_LIMIT, Coding
from clquant.onnx._draft import Call, Draft
from clquant.onnx._fusion import MOVING, interpolates, triple
from clquant.onnx._pairs import pair_of
from clquant.onnx._signatures import DEQUANTIZE, QUANTIZE

# With scales within this factor of 1, no float step overflows, and no subnormal changes a code.
_MODERATE = 2.0**30


def _coding(draft: Draft, call: Call | None) -> Coding | None:
    """That of a QuantizeLinear's or a DequantizeLinear's bytes, with one moderate scale."""
    pair = call and pair_of(draft, call)
    if not call or not pair or pair.dtype.name not in BYTES or call.attributes.get("precision"):
        return None
    floats = call.input(0) if call.operator == QUANTIZE else call.output
    if draft.types[floats] != np.float32 or not 1 / _MODERATE <= pair.scale <= _MODERATE:
        return None
    return Coding(pair.dtype.name, pair.scale, pair.zero_point)


def _round(draft: Draft, call: Call, count: int) -> dict[Call, Coding] | None:
    """What dequantizes its first `count` inputs, and then what quantizes each of its results."""
    before = [draft.maker(name, DEQUANTIZE) for name in call.inputs[:count]]
    after = [draft.only_reader(name, QUANTIZE) for name in call.outputs]
    found = {each: x for each in (*before, *after) if each and (x := _coding(draft, each))}
    return found if len(found) == count + len(after) else None


def _move(draft: Draft, call: Call) -> None:
    codings = _round(draft, call, 1)
    if codings and len(set(codings.values())) == 1 and not interpolates(call):
        before, *after = codings
        draft.remove(call, *after)
        outputs = tuple(each.output for each in after)
        draft.add(replace(call.reading(0, before.input(0)), outputs=outputs))


def _combine(draft: Draft, call: Call) -> None:
    codings = _round(draft, call, len(call.inputs))
    if not codings or len({each.dtype for each in codings.values()}) > 1:
        return
    *before, after = codings
    operands, result = [name for each in before for name in triple(each)], triple(after)[1:]
    operator, inputs = f"QDQ{call.operator}", (*operands, *result)
    if call.operator == "Concat":  # whose quantized form takes the floats' own steps
        if max(each.scale for each in codings.values()) >= RATIO_LIMIT * codings[after].scale:
            return
        operator, inputs = "QLinearConcat", (*result, *operands)
    draft.remove(call, after)
    draft.add(call.followed_by(operator, inputs, after.output, **call.attributes))


def _has_plain_weights(draft: Draft, weights: Call) -> bool:
    """They are constant bytes, with a moderate or small scale for all or for each filter."""
    codes, scales = (draft.constants.get(weights.input(at)) for at in (0, 1))
    if codes is None or scales is None or weights.attributes.get("block_size"):
        return False
    zero_points = draft.constants.get(weights.input(2)) if weights.input(2) else scales
    is_by_filter = weights.attributes.get("axis", 1) in (0, -codes.ndim)
    return (
        (codes.dtype.name in BYTES and scales.dtype == draft.types[weights.output] == np.float32)
        and (zero_points is not None and zero_points.size == scales.size)
        and (scales.size == 1 or (is_by_filter and scales.shape == codes.shape[:1]))
        and bool(np.all((scales >= 0) & (scales <= _MODERATE)))
    )


def _convolve(draft: Draft, call: Call) -> None:
    codings, weights = _round(draft, call, 1), draft.maker(call.input(1), DEQUANTIZE)
    if codings and weights and _has_plain_weights(draft, weights):
        x, after = codings
        inputs = (*triple(x), *triple(weights), *triple(after)[1:], call.input(2))
        draft.remove(call, after)
        draft.add(call.followed_by("QDQConv", inputs, after.output, **call.attributes))


_RULES = {
    "Conv": _convolve,
    **dict.fromkeys(("Add", "Concat", "Mul", "Sub"), _combine),
    **dict.fromkeys(MOVING, _move),
}


def put_on_codes(draft: Draft) -> None:
    for call in draft.calls(*_RULES):
        _RULES[call.operator](draft, call)
    draft.prune()
