"""In which order a session keeps the axes of the floats that a ReduceMean or a ReduceSum adds up.

A session runs each QLinearConv with the channels last, between two transposes. It then moves every
transpose forwards for as long as another lies ahead that may cancel it. This follows only the cases
in which that choice is sure.
"""

from __future__ import annotations

from dataclasses import replace

from clquant.onnx._draft import Call, Draft
from clquant.onnx._signatures import DEQUANTIZE, QUANTIZE

AS_WRITTEN, CHANNELS_LAST = "as written", "channels last"

_SUMS = ("ReduceMean", "ReduceSum")
_TRANSPOSING = ("QLinearConv", "Transpose")
_PASSING = (
    *(DEQUANTIZE, QUANTIZE, "Clip", "HardSigmoid", "HardSwish", "Relu"),
    *("QLinearAdd", "QLinearLeakyRelu", "QLinearMul", "QLinearSigmoid"),
)
_BLOCKING = (
    *("Conv", "ConvInteger", "ConvTranspose", "DynamicQuantizeLinear", "Flatten", "Gemm"),
    *("MatMul", "MatMulInteger", "MatMulIntegerToFloat", "QGemm", "QLinearMatMul"),
)
_VIEWS = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


def _perhaps_passed(draft: Draft, doubtful: frozenset[str]) -> set[Call]:
    """The nodes from which some way may lead to a transpose."""
    found: set[Call] = set()
    for call in reversed(list(draft.calls())):
        if call.operator not in _BLOCKING and any(
            each in found
            or each.operator in _TRANSPOSING
            or (each.operator == "Conv" and each.output in doubtful)
            for name in call.outputs
            for each in draft.readers(name)
        ):
            found.add(call)
    return found


def _surely_passed(draft: Draft, doubtful: frozenset[str]) -> set[Call]:
    """Those from which every way leads to a QLinearConv. If only some do, releases differ."""
    found: set[Call] = set()
    for call in reversed(list(draft.calls(*_PASSING, *_SUMS))):
        keeps_axes = call.attributes.get("keepdims", 1) and call.output not in draft.outputs
        if keeps_axes and all(
            each in found or (each.operator == "QLinearConv" and each.output not in doubtful)
            for each in draft.readers(call.output)
        ):
            found.add(call)
    return found


class _Layouts:
    """None stands for one that is not known."""

    def __init__(self, draft: Draft, doubtful: frozenset[str]) -> None:
        self._draft = draft
        self._perhaps = _perhaps_passed(draft, doubtful)
        self._surely = _surely_passed(draft, doubtful)
        self._known: dict[str, str | None] = {}
        for call in draft.calls():
            self._known |= dict.fromkeys(call.outputs, self._of_result(call))

    def _can_lose_its_transpose(self, name: str) -> bool:
        takers = (*_PASSING, *_SUMS, *_TRANSPOSING)
        readers = self._draft.readers(name)
        return name not in self._draft.outputs and all(x.operator in takers for x in readers)

    def as_read(self, call: Call, name: str) -> str | None:
        """Each reader has a DequantizeLinear of its own, which keeps any transpose that is
        of no use beyond it."""
        source = self._draft.maker(name, DEQUANTIZE)
        if source and call not in self._perhaps:
            return AS_WRITTEN
        name = source.input(0) if source else name
        layout = self._known.get(name, AS_WRITTEN)
        is_sure = (not source or call in self._surely) and self._can_lose_its_transpose(name)
        return layout if layout == AS_WRITTEN or is_sure else None

    def _of_result(self, call: Call) -> str | None:
        draft = self._draft
        if call.operator == "QLinearConv":
            has_rank = self._known.get(call.input(0)) == CHANNELS_LAST or (
                draft.declared_as(call.input(0)) in draft.sizes
                or draft.maker(call.input(0), "QLinearConv")
            )
            is_plain = call.input(3) in draft.constants and not call.attributes.get("channels_last")
            return CHANNELS_LAST if has_rank and is_plain else None
        if call.operator in (*_BLOCKING, "Transpose"):
            return AS_WRITTEN if call.operator in _BLOCKING else None
        computed = [name for name in call.inputs if name and name not in draft.constants]
        layouts = {self.as_read(call, name) for name in computed}
        if layouts <= {AS_WRITTEN}:
            return AS_WRITTEN
        if call.operator in _PASSING and len(computed) == 1 and call not in self._perhaps:
            return AS_WRITTEN
        return CHANNELS_LAST if layouts == {CHANNELS_LAST} and call in self._surely else None


def _is_own_memory(draft: Draft, name: str) -> bool:
    """A sum's order depends on where its rows start, and a caller's array may start anywhere."""
    while view := draft.maker(name, *_VIEWS):
        name = view.input(0)
    return name in draft.makers


def _may_be_a_variance(draft: Draft, name: str) -> bool:
    """A session makes one normalization of the nodes round it."""
    maker = draft.maker(name, "Cast", "Mul", "Pow")
    return bool(maker and (maker.operator != "Mul" or maker.input(0) == maker.input(1)))


def mark_layouts(draft: Draft, doubtful: frozenset[str]) -> None:
    """Gives each sum whose order is known the attribute `layout`."""
    if not (sums := list(draft.calls(*_SUMS))):
        return
    layouts = _Layouts(draft, doubtful)
    for call in sums:
        name = call.input(0)
        if _is_own_memory(draft, name) and not _may_be_a_variance(draft, name):
            attributes = {**call.attributes, "layout": layouts.as_read(call, name)}
            draft.swap(call, replace(call, attributes=attributes))
