"""Works out the nodes that read only constants, at load, as ONNX Runtime does."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant.onnx import _operators
from clquant.onnx._draft import Call, Draft
from clquant.onnx._nodes import node_of, tensor_of
from clquant.onnx._signatures import DEQUANTIZE, QUANTIZE

_LONGEST_CHAIN = 32


def _evaluated(
    draft: Draft, call: Call, values: Mapping[str, NDArray[Any]]
) -> tuple[dict[str, NDArray[Any]], bool] | None:
    """Its outputs, and whether they are exact. A node at fault stays, for the refusal to list."""
    if not all(name in values for name in call.inputs if name):
        return None
    names = filter(None, (*call.inputs, *call.outputs))
    tensors = {name: tensor_of(0, name, draft.types[name], values.get(name)) for name in names}
    node = node_of(draft, call, tensors)
    if _operators.lack(node) or any(each._flaw for each in tensors.values()):
        return None
    try:
        step = _operators.step_on_host(node)
        results = zip(call.outputs, step.known or (), strict=True)
        return {name: x.astype(draft.types[name], copy=False) for name, x in results}, step.exact
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None


def _is_needed_for_fusion(draft: Draft, call: Call) -> bool:
    """A DequantizeLinear is, unless one step of one input takes its floats to codes again."""
    readers = draft.readers(call.output)
    return call.operator == DEQUANTIZE and not (
        readers
        and call.output not in draft.outputs
        and all(
            len(each.inputs) == len(each.outputs) == 1 and draft.only_reader(each.output, QUANTIZE)
            for each in readers
        )
    )


def fold_constants(draft: Draft, *, keeps_codes: bool) -> None:
    """Until fusion is over, weights must stay behind their DequantizeLinear."""
    for call in draft.calls():
        if keeps_codes and _is_needed_for_fusion(draft, call):
            continue
        values, is_exact = _evaluated(draft, call, draft.constants) or ({}, False)
        if is_exact:
            draft.remove(call)
            draft.constants |= values
    draft.prune()


def _chain_to(draft: Draft, last: Call) -> tuple[list[Call], set[str]] | None:
    """The elementwise nodes ahead of a QuantizeLinear, in order, and the codes that they read."""
    chain: dict[Call, None] = {}
    sources = set()

    def reaches_codes(call: Call, depth: int) -> bool:
        if call in chain:
            return True
        computed = [name for name in call.inputs if name and name not in draft.constants]
        constants = [draft.constants[name] for name in call.inputs if name in draft.constants]
        if depth > _LONGEST_CHAIN or any(each.size != 1 for each in constants):
            return False
        if call.operator == DEQUANTIZE:
            sources.update(computed)
        else:
            for name in computed:
                maker = draft.maker(name, DEQUANTIZE, *_operators.ELEMENTWISE)
                if not maker or not reaches_codes(maker, depth + 1):
                    return False
        chain[call] = None
        return True

    return (list(chain), sources) if reaches_codes(last, 0) else None


def _table(draft: Draft, chain: Sequence[Call], codes: str) -> Call | None:
    dtype = draft.types[codes]
    made: dict[str, NDArray[Any]] = {codes: (np.arange(256) + np.iinfo(dtype).min).astype(dtype)}
    is_exact = True
    for call in chain:
        found = _evaluated(draft, call, ChainMap(made, draft.constants))
        if not found:
            return None
        made |= found[0]
        is_exact &= found[1]
    output = chain[-1].output
    floats = [call for call in chain if call.operator not in (QUANTIZE, DEQUANTIZE)]
    ranks = [
        draft.constants[x].ndim for call in floats for x in call.inputs if x in draft.constants
    ]
    table = draft.new_constant(f"{output}_table", made[output].ravel())
    inputs = codes, *chain[-1].inputs[1:], *[""] * (3 - len(chain[-1].inputs)), table
    return (floats or chain)[-1].followed_by(
        "Table", inputs, output, exact=is_exact, rank=max(ranks, default=0)
    )


def make_tables(draft: Draft) -> None:
    """Float steps from one tensor of bytes to another have only 256 results."""
    for last in draft.calls(QUANTIZE):
        chain, sources = _chain_to(draft, last) or ([], set())
        types = {draft.types[name].name for name in (*sources, last.output)}
        is_small = len(sources) == 1 and types <= {"int8", "uint8"}
        if is_small and (table := _table(draft, chain, *sources)):
            draft.swap(last, table)
    draft.prune()
