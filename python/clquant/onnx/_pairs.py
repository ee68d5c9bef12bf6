"""A session's rewrites of the places where floats become codes and floats again."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from clquant.onnx._draft import Call, Draft
from clquant.onnx._signatures import DEQUANTIZE, QUANTIZE

_F = np.float32
# ONNX Runtime carries a tensor's scale and zero point across these.
CARRIERS = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


class Pair(NamedTuple):
    """The one scale and zero point of a QuantizeLinear or a DequantizeLinear."""

    dtype: np.dtype[Any]
    scale: np.float32
    zero_point: int

    def limits(self) -> tuple[int, int]:
        return np.iinfo(self.dtype).min, np.iinfo(self.dtype).max


def codes_of(call: Call) -> str:
    """Those that a QuantizeLinear gives, or a DequantizeLinear takes."""
    return call.output if call.operator == QUANTIZE else call.input(0)


def pair_of(draft: Draft, call: Call) -> Pair | None:
    """None unless both are single constants, for floats of 32 bits and codes of 8 or 16."""
    dtype = draft.types[codes_of(call)]
    scale = draft.constants.get(call.input(1))
    zero_point = draft.constants.get(call.input(2)) if call.input(2) else np.zeros(())
    if scale is None or zero_point is None or (scale.size, zero_point.size) != (1, 1):
        return None
    is_plain = scale.dtype == _F and dtype.name in ("int8", "uint8", "int16", "uint16")
    return Pair(dtype, _F(scale.item()), int(zero_point.item())) if is_plain else None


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


def join_double_pairs(draft: Draft) -> bool:
    """Quantizing twice in a row becomes quantizing once, to the range that both cover."""
    return sum(_joined_with_next_pair(draft, call) for call in draft.calls(QUANTIZE)) > 0


def remove_idle_pairs(draft: Draft) -> None:
    """A DequantizeLinear and a QuantizeLinear that give the same codes again."""
    for name in [call.output for call in draft.calls(QUANTIZE)]:
        call = draft.makers[name]
        before, pair = draft.maker(call.input(0), DEQUANTIZE), pair_of(draft, call)
        if before and pair and pair_of(draft, before) == pair and name not in draft.outputs:
            draft.bypass(call, before.input(0))
    draft.prune()


def _through_codes(draft: Draft, like: Call, source: str, result: str) -> None:
    """Makes `result` of `source` by a QuantizeLinear and a DequantizeLinear."""
    dtype = draft.types[codes_of(like)]
    codes = draft.fresh(f"{result}_codes", dtype)
    draft.add(like.followed_by(QUANTIZE, (source, *like.inputs[1:]), codes))
    draft.add(like.followed_by(DEQUANTIZE, (codes, *like.inputs[1:]), result))


def carry_forward(draft: Draft) -> None:
    for name in [call.output for call in draft.calls(*CARRIERS)]:
        call = draft.makers[name]
        before = draft.maker(call.input(0), DEQUANTIZE)
        if not before or not pair_of(draft, before) or before.input(0) in draft.constants:
            continue
        if not any(each.operator == QUANTIZE for each in draft.readers(name)):
            inner = draft.fresh(f"{name}_floats", draft.types[name])
            draft.swap(call, call.writing(inner))
            _through_codes(draft, before, inner, name)


def carry_backward(draft: Draft) -> None:
    for name in reversed([call.output for call in draft.calls(*CARRIERS)]):
        call, after = draft.makers[name], draft.only_reader(name, QUANTIZE)
        source = call.input(0)
        if not after or not pair_of(draft, after) or draft.maker(source, DEQUANTIZE):
            continue
        if source not in draft.makers or draft.only_reader(source, call.operator):
            inner = draft.fresh(f"{source}_rounded", draft.types[source])
            draft.swap(call, call.reading(0, inner))
            _through_codes(draft, after, source, inner)


def _clip_bounds(draft: Draft, call: Call) -> list[Any]:
    """None for one that is not constant."""
    return [
        draft.constants.get(call.input(at)) if call.input(at) else call.attributes.get(name, usual)
        for at, name, usual in ((1, "min", -np.inf), (2, "max", np.inf))
    ]


def remove_idle_clamps(draft: Draft) -> None:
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
