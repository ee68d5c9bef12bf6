"""ONNX Runtime's rules for which nodes between DequantizeLinear and QuantizeLinear run on codes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from clquant._models._graph import FloatNode
from clquant.onnx._draft import Call, Draft
from clquant.onnx._pairs import codes_of, pair_of
from clquant.onnx._shape_readers import lasting_readers
from clquant.onnx._signatures import DEQUANTIZE, QUANTIZE, QUANTIZED

_BYTES = {"int8", "uint8"}
_STAYS_SIGNED = (
    'it has int8 codes that do not become uint8, and fuses with match="onnxruntime_int8"'
)


class _DeclinedError(Exception):
    """With the reason, as `FloatNode` has it."""


def triple(call: Call) -> tuple[str, str, str]:
    return call.input(0), call.input(1), call.input(2)


def interpolates(call: Call) -> bool:
    return call.operator == "Resize" and call.attributes.get("mode", "nearest") != "nearest"


def _made_unsigned(draft: Draft) -> set[str]:
    """The int8 tensors that a session on x86 turns into uint8: those that have one reader, once
    each reader has been given a DequantizeLinear of its own."""
    found = set()
    for call in draft.calls(QUANTIZE):
        back = draft.only_reader(call.output, DEQUANTIZE)
        if back and len(lasting_readers(draft, back.output)) + (back.output in draft.outputs) == 1:
            first, second = (draft.constants.get(each.input(2)) for each in (call, back))
            if first is not None and second is not None and first.size == second.size == 1:
                is_alike = first.dtype == second.dtype == np.int8 and first.item() == second.item()
                found |= {call.output} if is_alike else set()
    return found


class _Fuser:
    def __init__(self, draft: Draft, allows_int8: bool) -> None:
        self._draft, self._allows_int8 = draft, allows_int8
        self._unsigned = set() if allows_int8 else _made_unsigned(draft)

    def _type(self, call: Call) -> str:
        """That of a QuantizeLinear's or a DequantizeLinear's codes, as the session has them."""
        codes = codes_of(call)
        return "uint8" if codes in self._unsigned else self._draft.types[codes].name

    def _has_vectors(self, call: Call) -> bool:
        """Turning int8 into uint8 makes a zero point a scalar."""
        codes = codes_of(call)
        names = call.inputs[1:2] if codes in self._unsigned else call.inputs[1:]
        return any(np.ndim(self._draft.constants.get(name, 0)) for name in names)

    def _before(self, call: Call, place: int) -> Call:
        maker = self._draft.maker(call.input(place), DEQUANTIZE)
        if not maker:
            raise _DeclinedError(f"its input {place} does not come from a DequantizeLinear")
        if maker.attributes.get("block_size") or self._draft.types[maker.output] != np.float32:
            raise _DeclinedError(f"its input {place} is quantized in blocks, or is not float32")
        return maker

    def _after(self, name: str) -> Call:
        reader = self._draft.only_reader(name, QUANTIZE)
        if not reader:
            raise _DeclinedError("its result does not go to one QuantizeLinear alone")
        return reader

    def _after_if_any(self, call: Call) -> list[Call]:
        clamp = self._draft.only_node_reading(call.output, "Clip", "Relu")
        if (
            clamp
            and len(self._draft.readers(clamp.output)) == 1
            and clamp.output not in self._draft.outputs
        ):
            raise _DeclinedError(
                f"a {clamp.operator} follows it that no QuantizeLinear makes needless"
            )
        is_coded = any(each.operator == QUANTIZE for each in self._draft.readers(call.output))
        return [self._after(call.output)] if is_coded else []

    def _require_one_type(self, *calls: Call) -> None:
        types = set(map(self._type, calls))
        if types - _BYTES:
            raise _DeclinedError(f"it has codes of {min(types - _BYTES)}")
        if len(types) > 1:
            stored = {self._draft.types[codes_of(x)] for x in calls}
            raise _DeclinedError(_STAYS_SIGNED if len(stored) == 1 else "it mixes int8 and uint8")

    def _factors(self, call: Call, after: Sequence[Call]) -> tuple[Call, Call]:
        x, weights = self._before(call, 0), self._before(call, 1)
        self._require_one_type(x, *after)
        self._require_one_type(weights)
        if self._type(x) == "int8":
            self._require_one_type(x, weights)
            if not self._allows_int8 and call.operator != "Gemm":
                raise _DeclinedError(_STAYS_SIGNED)
        return x, weights

    def _bias(self, call: Call) -> str:
        if not call.input(2):
            return ""
        bias = self._before(call, 2)
        if self._type(bias) != "int32":
            raise _DeclinedError("its bias is not int32")
        return bias.input(0)

    def _put(
        self, call: Call, operator: str, inputs: Sequence[str], after: Sequence[Call], **more: Any
    ) -> None:
        outputs = tuple(each.output for each in after) or call.outputs
        unsigned = frozenset(at for at, name in enumerate(inputs) if name in self._unsigned)
        attributes = {**call.attributes, **more, "unsigned": unsigned}
        self._draft.remove(call, *after)
        self._draft.add(
            replace(
                call,
                operator=operator,
                inputs=tuple(inputs),
                outputs=outputs,
                attributes=attributes,
            )
        )

    def convolution(self, call: Call) -> None:
        after = self._after(call.output)
        x, weights = self._factors(call, [after])
        bias = self._bias(call)
        if bias:
            names = (each.input(1) for each in (x, weights, self._before(call, 2)))
            first, second, given = (
                np.ravel(self._draft.constants.get(name, np.nan)) for name in names
            )
            fits = len({1, first.size, second.size, given.size}) <= 2
            if not fits or not np.allclose(given, first * second, rtol=1e-2, atol=1e-6):
                raise _DeclinedError("its bias's scale is not the input's times the weights'")
        inputs = (*triple(x), *triple(weights), *triple(after)[1:], bias)
        self._put(call, "QLinearConv", inputs, [after])

    def _require_scales_by_column(self, weights: Call, axis: int) -> None:
        constants = self._draft.constants
        if np.size(constants.get(weights.input(1), 0)) > 1:
            rank = np.ndim(constants.get(weights.input(0), [[]]))
            if not rank or weights.attributes.get("axis", 1) % rank != axis % rank:
                raise _DeclinedError("its weights' scales do not run along the result's columns")

    def matrix_product(self, call: Call) -> None:
        after = self._after_if_any(call)
        a, b = map(triple, factors := self._factors(call, after))
        self._require_scales_by_column(factors[1], -1)
        if after:
            self._put(call, "QLinearMatMul", (*a, *b, *triple(after[0])[1:]), after)
        else:
            self._put(call, "MatMulIntegerToFloat", (a[0], b[0], a[1], b[1], a[2], b[2]), after)

    def general_product(self, call: Call) -> None:
        after = self._after_if_any(call)
        a, b = self._factors(call, after)
        if not a.input(2) or not b.input(2):
            raise _DeclinedError("an input of it has no zero point")
        self._require_scales_by_column(b, 0 if call.attributes.get("transB") else 1)
        bias = self._bias(call)
        if bias and (call.attributes.get("alpha", 1), call.attributes.get("beta", 1)) != (1, 1):
            raise _DeclinedError("it has a bias, and an alpha or a beta other than 1")
        last = triple(after[0])[1:] if after else ()
        self._put(call, "QGemm", (*triple(a), *triple(b), bias, *last), after)

    def arithmetic(self, call: Call) -> None:
        first = int(call.operator == "Where")
        before = [self._before(call, at) for at in range(first, len(call.inputs))]
        after = self._after(call.output)
        self._require_one_type(*before, after)
        if any(np.size(self._draft.constants.get(x.input(1), 0)) > 1 for x in (*before, after)):
            raise _DeclinedError("it has a tensor with several scales")
        if call.operator in ("Add", "Mul") and any(map(self._has_vectors, (*before, after))):
            raise _DeclinedError("it has a scale or a zero point that is a vector, and no scalar")
        operands = [*call.inputs[:first], *(name for each in before for name in triple(each))]
        result = triple(after)[1:]
        inputs = (*result, *operands) if call.operator == "Concat" else (*operands, *result)
        self._put(call, f"QLinear{call.operator}", inputs, [after])

    def movement(self, call: Call) -> None:
        if interpolates(call):
            raise _DeclinedError("it interpolates")
        before = self._before(call, 0)
        is_index = call.operator == "ArgMax"
        after = [] if is_index else list(map(self._after, call.outputs))
        pair = pair_of(self._draft, before)
        if not pair or pair.scale <= 0 or any(pair_of(self._draft, x) != pair for x in after):
            raise _DeclinedError("its input and its result do not share one scale and zero point")
        if pair.dtype.itemsize == 1 or call.operator in _NEEDING_BYTES:
            self._require_one_type(before, *after)
        self._put(call, call.operator, (before.input(0), *call.inputs[1:]), after)


_NEEDING_BYTES = ("ArgMax", "MaxPool", "ReduceMax", "ReduceMin", "Resize")
MOVING = (
    *_NEEDING_BYTES,
    *("DepthToSpace", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze"),
    *("Tile", "Transpose", "Unsqueeze"),
)
_RULES: dict[str, Callable[[_Fuser, Call], None]] = {
    **dict.fromkeys(MOVING, _Fuser.movement),
    **dict.fromkeys(("Add", "Concat", "LeakyRelu", "Mul", "Sigmoid", "Where"), _Fuser.arithmetic),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "Softmax"), _Fuser.arithmetic),
    "Conv": _Fuser.convolution,
    "Gemm": _Fuser.general_product,
    "MatMul": _Fuser.matrix_product,
}


# The nodes that a session may make part of a float product next to them.
_ABSORBED = {"Conv": ("Add",), "ConvTranspose": (), "Gemm": ("Add", "Sum", "Transpose")}


def _mark_plain_products(draft: Draft) -> None:
    """ONNX Runtime sums in other orders with float weights, or with such a neighbour."""
    for call in draft.calls(*_ABSORBED):
        absorbs = any(x.operator in _ABSORBED[call.operator] for x in draft.readers(call.output))
        absorbs |= call.operator == "Gemm" and bool(draft.maker(call.input(0), "Transpose"))
        if draft.maker(call.input(1), DEQUANTIZE) and not absorbs:
            draft.swap(call, replace(call, attributes={**call.attributes, "is_plain": True}))


@np.errstate(all="ignore")
def fuse(draft: Draft, *, allows_int8: bool) -> list[FloatNode]:
    """Gives the nodes that stay in float."""
    fuser, left = _Fuser(draft, allows_int8), []
    for call in draft.calls():
        types = {draft.types[name].name for name in (call.input(0), call.output) if name}
        if call.operator in (*QUANTIZED, "Shape", "Size") or not any("float" in x for x in types):
            continue
        try:
            if call.operator not in _RULES:
                raise _DeclinedError("ONNX Runtime has no quantized form of it")
            _RULES[call.operator](fuser, call)
        except _DeclinedError as reason:
            left.append(FloatNode(call.place, call.name, call.operator, str(reason)))
    draft.prune()
    _mark_plain_products(draft)
    return left
